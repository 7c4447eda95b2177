package standalone

import (
	"fmt"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/google/uuid"
	mesos "github.com/mesos/mesos-go/api/v1/lib"
	"github.com/mesos/mesos-go/api/v1/lib/executor"

	"github.com/sluice-scheduler/sluice/nm/cgroup"
)

func startIsolated(t *testing.T) (*testCluster, *testScheduler) {
	t.Helper()
	own, err := cgroup.Own()
	if err != nil && os.Getenv("CI") != "true" {
		t.Skip("cgroups are not available:", err)
	}
	check(t, err)
	parent, err := own.Child("standalone-test-" + uuid.NewString())
	check(t, err)
	t.Cleanup(func() { check(t, parent.Destroy()) })
	tc := startCluster(t, Config{Cgroups: parent, Agents: []Agent{{Hostname: "a", Resources: "cpus:200;mem:1024"}}})
	return tc, tc.join("p", frameworkInfo("r"))
}

// control returns the path of a file in an executor's container, in whichever hierarchy has it.
func (tc *testCluster) control(e *testExecutor, file string) string {
	for _, dir := range tc.cfg.Cgroups.Dirs() {
		path := filepath.Join(dir, filepath.Base(e.env["MESOS_SANDBOX"]), file)
		if _, err := os.Stat(path); err == nil {
			return path
		}
	}
	return ""
}

func (tc *testCluster) controlWords(e *testExecutor, file string) []string {
	tc.t.Helper()
	data, err := os.ReadFile(tc.control(e, file))
	check(tc.t, err)
	return strings.Fields(string(data))
}

// expectLimits takes a negative quota for none.
func (tc *testCluster) expectLimits(e *testExecutor, cpus, quota float64, mib int) {
	tc.t.Helper()
	want := map[string]int{"cpu.shares": int(cpus * 1024), "cpu.cfs_quota_us": int(max(quota*1e5, -1)), "memory.limit_in_bytes": mib << 20}
	if tc.cfg.Cgroups.Version() == 2 {
		want = map[string]int{"cpu.weight": int(cpus * 100), "cpu.max": want["cpu.cfs_quota_us"], "memory.max": mib << 20}
	}
	for file, value := range want {
		equal(tc.t, file, strings.Replace(tc.controlWords(e, file)[0], "max", "-1", 1), fmt.Sprint(value))
	}
}

func TestContainerFollowsItsTasks(t *testing.T) {
	tc, s := startIsolated(t)
	e, pid := s.run(placeholder("first", "cpus:0.15"))
	members := map[int]string{1: "cgroup.procs", 2: "leaf/cgroup.procs"}[tc.cfg.Cgroups.Version()]
	equal(t, "executor is in "+members, slices.Contains(tc.controlWords(e, members), fmt.Sprint(pid)), true)
	tc.expectLimits(e, 0.25, 0.25, 64)

	add := func(id, resources string, limits map[string]mesos.Value_Scalar) {
		task := placeholder(id, resources)
		task.Limits = limits
		s.launch(s.revive(), task)
		e.next(executor.Event_LAUNCH)
	}
	finish := func(id string) {
		e.report(id, mesos.TASK_FINISHED)
		s.update(id, mesos.TASK_FINISHED)
	}
	add("plain", "cpus:0.25;mem:100", nil)
	tc.expectLimits(e, 0.5, 0.5, 164)
	finish("plain")
	tc.expectLimits(e, 0.25, 0.25, 164)
	add("burst", "cpus:0.25;mem:32", map[string]mesos.Value_Scalar{"cpus": {Value: 0.5}, "mem": {Value: 200}})
	tc.expectLimits(e, 0.5, 0.75, 264)
	add("anchor", "cpus:0.25", map[string]mesos.Value_Scalar{"cpus": {Value: math.Inf(1)}})
	tc.expectLimits(e, 0.75, -1, 264)
	finish("anchor")
	tc.expectLimits(e, 0.5, 0.75, 264)

	check(t, tc.Close())
	equal(t, "executor alive", alive(pid), false)
	equal(t, "cgroup left", tc.control(e, "."), "")
}

func TestContainerOutOfMemory(t *testing.T) {
	_, s := startIsolated(t)
	task := placeholder("t", "cpus:1")
	task.Executor.Command.Value = new("head -c 200M /dev/zero | tail >/dev/null; exec sleep 600") // the executor itself survives the kernel
	s.launch(s.offer(), task)
	s.lostExecutor("t", mesos.TASK_FAILED, mesos.REASON_CONTAINER_LIMITATION_MEMORY)
}

func TestChildOutOfMemoryIsFatalOnlyOnV2(t *testing.T) {
	tc, s := startIsolated(t)
	task := placeholder("t", "cpus:1;mem:256")
	task.Executor.Command.Value = new(`env >env.tmp && mv env.tmp env; until [ -e child ]; do sleep 0.01; done
		sh -c 'echo $$ >child/cgroup.procs && head -c 100M /dev/zero | tail >/dev/null'; touch survived; exec sleep 600`)
	e, _ := s.run(task)
	limit := map[int]string{1: "memory.limit_in_bytes", 2: "memory.max"}[tc.cfg.Cgroups.Version()]
	child := filepath.Join(filepath.Dir(tc.control(e, limit)), "child")
	check(t, os.Mkdir(child, 0o755))
	check(t, os.WriteFile(filepath.Join(child, limit), []byte("16M"), 0o644))
	check(t, os.Symlink(child, filepath.Join(e.env["MESOS_SANDBOX"], "child")))
	if tc.cfg.Cgroups.Version() == 2 {
		s.lostExecutor("t", mesos.TASK_FAILED, mesos.REASON_CONTAINER_LIMITATION_MEMORY)
		return
	}
	takeFile(t, tc.cfg.Dir, "survived")
	e.report("t", mesos.TASK_FINISHED)
	s.update("t", mesos.TASK_FINISHED)
	s.quiet()
}

func TestFailedResizeDestroysTheContainer(t *testing.T) {
	tc, s := startIsolated(t)
	e, _ := s.run(placeholder("t", "cpus:0.5"))
	if tc.cfg.Cgroups.Version() == 2 {
		s.launch(s.revive(), placeholder("past-100-cpus", "cpus:100"))
		s.lostExecutor("past-100-cpus", mesos.TASK_GONE, mesos.REASON_CONTAINER_UPDATE_FAILED)
		s.update("t", mesos.TASK_GONE)
		return
	}
	// v1 refuses a quota below a child's.
	s.launch(s.revive(), placeholder("small", "cpus:0.1"))
	e.next(executor.Event_LAUNCH)
	child := filepath.Join(filepath.Dir(tc.control(e, "cpu.shares")), "child")
	check(t, os.Mkdir(child, 0o755))
	check(t, os.WriteFile(filepath.Join(child, "cpu.cfs_quota_us"), []byte("50000"), 0o644))
	e.report("t", mesos.TASK_FINISHED)
	s.update("t", mesos.TASK_FINISHED)
	s.lostExecutor("small", mesos.TASK_GONE, mesos.REASON_CONTAINER_UPDATE_FAILED)
}
