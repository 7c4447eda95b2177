// Package integration tests real processes over real sockets.
//
// With SLUICE_TEST_MESOS_MASTER=host:port the tests run on that Mesos, and not on the standalone one.
// Under `.ci/with-kubernetes --no-node` they run on its control plane, but for those that are about Mesos itself.
// docs/project/testing.md lists the other settings.
package integration

import (
	"cmp"
	"fmt"
	"iter"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"slices"
	"syscall"
	"testing"
	"time"

	"github.com/sluice-scheduler/sluice/nm/cgroup"
)

var (
	realMaster     = os.Getenv("SLUICE_TEST_MESOS_MASTER")
	realCredential = os.Getenv("SLUICE_TEST_MESOS_CREDENTIAL_FILE")
	binary         = os.Getenv("SLUICE_TEST_BINARY")

	// ownCgroup is nil if the standalone Mesos cannot make containers.
	ownCgroup *cgroup.Group
	enforcing bool
)

// patience only bounds a test that is failing. An emulated machine needs more than the default.
var patience, _ = time.ParseDuration(cmp.Or(os.Getenv("SLUICE_TEST_PATIENCE"), "1m"))

func TestMain(m *testing.M) { os.Exit(runAll(m)) }

func runAll(m *testing.M) int {
	defer removeRelease()
	if binary == "" {
		dir, err := os.MkdirTemp("", "sluice-bin-")
		if err == nil {
			defer os.RemoveAll(dir)
			err = os.Chmod(dir, 0o755)
		}
		binary = filepath.Join(dir, "sluice")
		build := exec.Command("go", append(append([]string{"build"}, buildFlags...), "-o", binary, "../cmd/sluice")...)
		if output, buildErr := build.CombinedOutput(); err != nil || buildErr != nil {
			fmt.Fprintf(os.Stderr, "building sluice: %v %v\n%s", err, buildErr, output)
			return 1
		}
	}
	if realMaster == "" {
		ownCgroup, _ = cgroup.Own()
		enforcing = ownCgroup != nil
	} else {
		enforcing = os.Getenv("SLUICE_TEST_ENFORCE") != "false"
	}
	// Under nohup, `sluice run` would inherit an ignored SIGHUP and rightly not pass it on. A caught one is not inherited.
	if signal.Ignored(syscall.SIGHUP) {
		signal.Notify(make(chan os.Signal, 1), syscall.SIGHUP)
	}
	return m.Run()
}

// need skips a test that this machine cannot run, except in CI, where everything must.
func need(t *testing.T, available bool, what string) {
	t.Helper()
	if available {
		return
	}
	if os.Getenv("CI") == "true" && realMaster == "" {
		t.Fatalf("this test needs %s", what)
	}
	t.Skipf("this test needs %s", what)
}

func needRoot(t *testing.T)    { t.Helper(); need(t, os.Geteuid() == 0, "root") }
func needCgroups(t *testing.T) { t.Helper(); need(t, enforcing, "cgroups") }

func needPrograms(t *testing.T, programs ...string) {
	t.Helper()
	for _, program := range programs {
		_, err := exec.LookPath(program)
		need(t, err == nil, program)
	}
}

// needOwnAgents is for a test that chooses its agents, as it can on the standalone Mesos and on Kubernetes.
func needOwnAgents(t *testing.T) {
	t.Helper()
	if realMaster != "" {
		t.Skip("this test sets up or breaks its agents")
	}
}

// needMesos gives the only reason for a skip that .ci/test-kubernetes accepts.
func needMesos(t *testing.T) {
	t.Helper()
	if onKubernetes {
		t.Skip("this test is about Mesos itself")
	}
}

func needStandalone(t *testing.T) {
	t.Helper()
	needMesos(t)
	needOwnAgents(t)
}

// eventually repeats check until it returns no complaint.
func eventually(t *testing.T, check func() (complaint string)) {
	t.Helper()
	within(t, patience, 20*time.Millisecond, check)
}

func within(t *testing.T, patience, gap time.Duration, check func() (complaint string)) {
	t.Helper()
	for deadline := time.Now().Add(patience); ; time.Sleep(gap) {
		complaint := check()
		if complaint == "" {
			return
		}
		if time.Now().After(deadline) {
			t.Fatalf("after %v: %s", patience, complaint)
		}
	}
}

func unless(ok bool, format string, args ...any) string {
	if ok {
		return ""
	}
	return fmt.Sprintf(format, args...)
}

// must returns value, and fails the test that it is then given if there was an error.
func must[T any](value T, err error) func(*testing.T) T {
	return func(t *testing.T) T {
		t.Helper()
		check(t, err)
		return value
	}
}

// listed returns all of a list that comes in pages.
func listed[T any](t *testing.T, list iter.Seq2[T, error]) (all []T) {
	t.Helper()
	for item, err := range list {
		all = append(all, must(item, err)(t))
	}
	return all
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// sharedDir returns a directory through which other users can pass.
func sharedDir(t *testing.T) string {
	dir := must(os.MkdirTemp("", "sluice-test-"))(t)
	t.Cleanup(func() { check(t, os.RemoveAll(dir)) })
	check(t, os.Chmod(dir, 0o755))
	return dir
}

// example builds one of the examples, unless it lies beside the binary under test.
func example(t *testing.T, name string) string {
	program := filepath.Join(filepath.Dir(binary), name)
	if _, err := os.Stat(program); err != nil {
		program = filepath.Join(sharedDir(t), name)
		build := exec.Command("go", slices.Concat([]string{"build"}, buildFlags, []string{"-o", program, "../examples/" + name})...)
		if output, err := build.CombinedOutput(); err != nil {
			t.Fatalf("building the example: %v\n%s", err, output)
		}
	}
	return program
}
