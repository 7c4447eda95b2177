package integration

import (
	"bytes"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/sluice-scheduler/sluice/api"
	"github.com/sluice-scheduler/sluice/client"
)

var workerSize = size(250, 64)

// shellPool is a pool of the sh worker in the manual, which runs each job as a command.
func shellPool(t *testing.T, least int) client.PoolSpec {
	needPrograms(t, "jq")
	_, rest, _ := strings.Cut(string(must(os.ReadFile("../docs/frameworks/pools.md"))(t)), "```sh\n")
	script, _, _ := strings.Cut(rest, "```")
	if lines := strings.Count(script, "\n"); lines == 0 || lines > 10 {
		t.Fatalf("the manual's worker has %d lines", lines)
	}
	return client.PoolSpec{Name: "sh", Size: workerSize, Min: least, Command: client.Command{Args: []string{"sh", "-c", script}}}
}

// awaitPool waits until the only pool's workers for a user are as wanted. An empty user stands for the owner.
func (c *cluster) awaitPool(user string, wanted func(*api.PoolUser) bool) {
	c.t.Helper()
	eventually(c.t, func() string {
		pools, err := c.Pools(c.ctx)
		for _, pool := range pools {
			for _, workers := range pool.GetUsers() {
				if (workers.GetUser() == user || user == "" && workers.GetUser() == pool.GetOwner()) && wanted(workers) {
					return ""
				}
			}
		}
		return fmt.Sprint("the pools are ", pools, err)
	})
}

func hasReady(count uint32) func(*api.PoolUser) bool {
	return func(workers *api.PoolUser) bool { return workers.GetReady() == count }
}

func (c *cluster) takeWorker(app *client.App, extra client.Resources, want api.LeaseWorker_State) *client.Lease {
	c.t.Helper()
	lease := must(app.Acquire(c.ctx, client.Request{Pool: "sh", Size: extra}))(c.t)[0]
	if got := lease.Info().GetWorker().GetState(); got != want {
		c.t.Fatalf("the worker is %v; want %v", got, want)
	}
	return lease
}

// runJob runs a script as the job that ends a lease, and returns the worker's pid.
func (c *cluster) runJob(lease *client.Lease, script, want string) int {
	c.t.Helper()
	var output bytes.Buffer
	p := must(lease.Start(c.ctx, client.Command{Args: []string{"sh", "-c", script}, Stdout: &output, Stderr: &output, EndsLease: true}))(c.t)
	ending := must(p.Wait())(c.t)
	if got := strings.TrimSpace(output.String()); got != want || ending.GetExitCode() != 0 {
		c.t.Fatalf("the job printed %q and ended with %v; want %q", got, ending, want)
	}
	return p.Pid()
}

func (c *cluster) awaitBill(queue string, want client.Resources) {
	c.t.Helper()
	eventually(c.t, func() string {
		used := c.billed(queue)
		return unless(used.Only(want) == want, "%s uses %v; want %v", queue, used, want)
	})
}

func TestPoolsWorkerMovesToTheAppsBillAndIsReplaced(t *testing.T) {
	parallel(t)
	c := startClusterOn(t, oneAgent(t))
	spec := shellPool(t, 2)
	spec.Queue = "idle"
	must(c.CreatePool(c.ctx, spec))(t)
	c.awaitPool("", hasReady(2))
	c.awaitBill("root.idle", size(500, 128))

	lease := c.takeWorker(c.openIn(c.Client, "busy"), size(250, 192), api.LeaseWorker_WARM)
	c.awaitBill("root.busy", size(500, 256))
	c.awaitPool("", func(workers *api.PoolUser) bool { return workers.GetReady() == 2 && workers.GetBusy() == 1 })
	c.awaitBill("root.idle", size(500, 128))
	pid := c.runJob(lease, "dd if=/dev/zero of=/dev/null bs=100M count=1 status=none && echo $SLUICE_LEASE $SLUICE_MEM", lease.ID()+" 256")
	c.awaitEnding(lease, api.Ending_EXITED)
	awaitDeath(t, pid)
	c.awaitBill("root.busy", size(0, 0))

	check(t, c.DeletePool(c.ctx, "sh"))
	c.awaitUse(overhead)
}

func TestEmptyPoolStartsColdAndGrows(t *testing.T) {
	parallel(t)
	c := startCluster(t)
	spec := shellPool(t, 0)
	spec.Max = 1
	must(c.CreatePool(c.ctx, spec))(t)
	app := c.open()
	c.runJob(c.takeWorker(app, size(0, 0), api.LeaseWorker_COLD), "echo cold", "cold")
	c.awaitPool("", hasReady(1))
	c.runJob(c.takeWorker(app, size(0, 0), api.LeaseWorker_WARM), "echo warm", "warm")
	c.awaitPool("", func(workers *api.PoolUser) bool { return workers.GetHits() == 1 && workers.GetMisses() == 1 })
}

func TestPoolShowsWhyItsWorkerCrashesAndRecovers(t *testing.T) {
	parallel(t)
	c := startCluster(t)
	spec, cure := shellPool(t, 1), filepath.Join(sharedDir(t), "cure")
	spec.Command.Args[2] = "[ -e " + cure + " ] || { echo no such module >&2; exit 1; }\n" + spec.Command.Args[2]
	must(c.CreatePool(c.ctx, spec))(t)
	c.awaitPool("", func(workers *api.PoolUser) bool { return strings.Contains(workers.GetProblem(), "no such module") })
	_, err := c.takeWorker(c.open(), size(0, 0), api.LeaseWorker_COLD).Start(c.ctx, client.Command{})
	wantError(t, err, "status 1", "no such module")

	check(t, os.WriteFile(cure, nil, 0o644))
	c.awaitPool("", func(workers *api.PoolUser) bool { return workers.GetReady() == 1 && workers.GetProblem() == "" })
}

func TestReusedWorkerServesJobAfterJob(t *testing.T) {
	parallel(t)
	c := startCluster(t)
	spec := shellPool(t, 1)
	spec.Reuse = true
	must(c.CreatePool(c.ctx, spec))(t)
	app, pids := c.open(), map[int]bool{}
	var leases []*client.Lease
	for i := range 5 {
		c.awaitPool("", hasReady(1))
		leases = append(leases, c.takeWorker(app, size(0, 16), api.LeaseWorker_WARM))
		pids[c.runJob(leases[i], fmt.Sprintf("ls; echo %d | tee out", i), fmt.Sprint(i))] = true
		c.awaitEnding(leases[i], api.Ending_EXITED)
	}
	if len(pids) != 1 {
		t.Errorf("the jobs ran in %v", pids)
	}
	for i, lease := range leases {
		dir := t.TempDir()
		check(t, lease.Results(c.ctx, dir))
		if got := string(must(os.ReadFile(filepath.Join(dir, "out")))(t)); got != fmt.Sprintln(i) {
			t.Errorf("job %d left %q", i, got)
		}
	}
}

func TestSharedPoolRunsWorkersAsEachUser(t *testing.T) {
	parallel(t)
	needRoot(t)
	c := startCluster(t)
	spec := shellPool(t, 1)
	spec.Shared, spec.Queue, spec.Command.Args[2] = true, "shared", "id -u >started-as\n"+spec.Command.Args[2]
	must(c.CreatePool(c.ctx, spec))(t)
	c.awaitPool("", hasReady(1))
	for user, uid := range map[string]string{"nobody": "65534", "daemon": daemonUID} {
		app := c.openAs(c.as(user))
		c.runJob(c.takeWorker(app, size(0, 0), api.LeaseWorker_COLD), "cat started-as", uid)
		c.awaitPool(user, hasReady(1))
		lease := c.takeWorker(app, size(0, 0), api.LeaseWorker_WARM)
		var output bytes.Buffer
		command := client.Command{Args: []string{"cat", "started-as", "/proc/self/fd/0"}, Stdin: strings.NewReader("input"), Stdout: &output, EndsLease: true}
		must(must(lease.Start(c.ctx, command))(t).Wait())(t)
		if output.String() != uid+"\ninput" {
			t.Errorf("the job of %s printed %q", user, &output)
		}
	}
}

func TestIdleWorkersYieldToRealDemand(t *testing.T) {
	parallel(t)
	c := startClusterOn(t, oneAgent(t))
	spec := shellPool(t, 4)
	spec.Size = c.quarter()
	must(c.CreatePool(c.ctx, spec))(t)
	c.awaitPool("", hasReady(4))
	leases := c.acquire(c.open(), spec.Size, 3)
	c.awaitPool("", hasReady(1))
	for _, lease := range leases {
		lease.Release()
	}
	c.awaitPool("", hasReady(4))
}

func TestRestartedManagerKeepsIdleAndTakenWorkers(t *testing.T) {
	parallel(t)
	c := startClusterOn(t, oneAgent(t))
	spec, starts := shellPool(t, 2), filepath.Join(sharedDir(t), "starts")
	spec.Command.Args[2] = "echo $$ >>" + starts + "\n" + spec.Command.Args[2]
	must(c.CreatePool(c.ctx, spec))(t)
	c.awaitPool("", hasReady(2))
	app := c.open()
	taken := c.takeWorker(app, size(0, 0), api.LeaseWorker_WARM)
	c.awaitPool("", hasReady(2))
	before := string(must(os.ReadFile(starts))(t))

	c.serve.stop(syscall.SIGKILL)
	c.start()
	c.awaitPool("", func(workers *api.PoolUser) bool { return workers.GetReady() == 2 && workers.GetBusy() == 1 })
	for _, lease := range []*client.Lease{taken, c.takeWorker(app, size(0, 0), api.LeaseWorker_WARM)} {
		if pid := c.runJob(lease, "echo ran", "ran"); !strings.Contains(before, fmt.Sprintln(pid)) {
			t.Errorf("the job ran in %d, and the workers were %q", pid, before)
		}
	}
	c.awaitPool("", func(workers *api.PoolUser) bool { return workers.GetReady() == 2 && workers.GetBusy() == 0 })
	c.awaitUse(overhead.Add(size(500, 128)))
}

func TestDetachedJobRunsOnAPool(t *testing.T) {
	parallel(t)
	c := startCluster(t)
	spec := shellPool(t, 1)
	spec.Reuse, spec.Command.Env = true, []string{"FROM=pool"}
	must(c.CreatePool(c.ctx, spec))(t)
	c.awaitPool("", hasReady(1))
	job := must(c.Submit(c.ctx, client.Job{
		Pool: "sh", Copies: 4, Parallel: 2, Command: client.Command{Args: []string{"sh", "-c", "echo $FROM $SLUICE_INDEX"}},
	}))(t)
	if ended := must(c.Wait(c.ctx, job.GetId()))(t).GetApp(); ended.GetJob().GetSucceeded() != 4 {
		t.Errorf("the job is %v", ended)
	}
	var logs strings.Builder
	check(t, c.Logs(c.ctx, job.GetId()+".1.0", client.LogOptions{Stdout: &logs}))
	if logs.String() != "pool 0\n" {
		t.Errorf("the first copy's log is %q", logs.String())
	}
}

func TestPythonPoolExample(t *testing.T) {
	parallel(t)
	need(t, exec.Command("/usr/bin/python3", "-c", "import sympy").Run() == nil, "python3-sympy")
	c := startCluster(t)
	example := exec.CommandContext(c.ctx, "../examples/pool/run.sh")
	example.Env = []string{"PATH=" + filepath.Dir(binary) + ":/usr/bin:/bin", "SLUICE_TOKEN_FILE=" + filepath.Join(c.dir, "admin.json")}
	var stderr bytes.Buffer
	example.Stderr = &stderr
	output, err := example.Output()
	if readme := must(os.ReadFile("../examples/pool/README.md"))(t); err != nil || !bytes.Contains(readme, fmt.Appendf(nil, "```\n%s```", output)) {
		t.Errorf("the example ended with %v, and printed what its README does not:\n%s%s", err, output, &stderr)
	}
}
