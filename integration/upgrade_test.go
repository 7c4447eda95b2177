package integration

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/sluice-scheduler/sluice/api"
	"github.com/sluice-scheduler/sluice/client"
	"github.com/sluice-scheduler/sluice/rm/store"
)

// upgrade restarts the manager as today's build.
func (c *cluster) upgrade(flags ...string) {
	c.serve.stop(syscall.SIGTERM)
	c.program = binary
	c.flags = slices.Concat(c.flags, flags)
	c.start()
}

func (c *cluster) nodeNamed(id string) *api.NodeInfo {
	for _, node := range c.nodes() {
		if node.GetId() == id {
			return node
		}
	}
	return nil
}

func (c *cluster) wantTodaysBuild(id string) {
	c.t.Helper()
	size := must(os.Stat(binary))(c.t).Size()
	node := c.nodeNamed(id)
	if got := must(os.Stat(fmt.Sprintf("/proc/%d/exe", node.GetPid())))(c.t).Size(); got != size || node.GetOutdated() {
		c.t.Errorf("the node %v runs a program of %d bytes; want the new one, of %d", node, got, size)
	}
}

func TestOldNodesWorkOnAndAreReplacedOnceIdle(t *testing.T) {
	needMesos(t)
	release := needRelease(t)
	parallel(t)
	c := startProgramCluster(t, release, severalAgents(t, 2))
	app := c.open()
	on := func(host string) *client.Lease {
		return must(app.Acquire(c.ctx, client.Request{Size: size(500, 64), Node: host}))(t)[0]
	}
	busy, idle := on("agent1"), on("agent2")
	daemon, old := c.sleeper(busy), c.nodes()
	idle.Release()
	c.awaitEnding(idle, api.Ending_RELEASED)

	c.upgrade()
	awaitDeath(t, int(old[1].GetPid()))
	c.wantTodaysBuild(on("agent2").Info().GetNode())
	if output := c.commandLine(release).run(withSmallSize("run", "--on", "agent2", "echo", "hello")...); output != "hello" {
		t.Errorf("the released client got %q from a new node", output)
	}
	grown := on("agent1")
	if output, _ := c.sh(grown, "echo $SLUICE_NODE"); output != old[0].GetId() || !running(daemon) || !c.nodeNamed(output).GetOutdated() {
		t.Errorf("a command ran on %q, the daemon runs: %v, and the nodes are %v", output, running(daemon), c.nodes())
	}

	busy.Release()
	grown.Release()
	awaitDeath(t, int(old[0].GetPid()))
	c.wantTodaysBuild(on("agent1").Info().GetNode())
}

func TestBusyOldNodeIsDrainedInTheEnd(t *testing.T) {
	needStandalone(t)
	release := needRelease(t)
	parallel(t)
	const replaceWithin, drainTime = 2 * time.Second, time.Second
	c, ledger := startProgramCluster(t, release, oneAgent(t)), newLedger(t)
	lease := c.acquire(c.open(), size(500, 64), 1)[0]
	daemon, notice, job := c.sleeper(lease), lease.Notice(), must(c.Submit(c.ctx, ledger.job("work", untilGo, 0)))(t)
	ledger.awaitRun("work", 0)

	start := time.Now()
	c.upgrade("--replace-within", replaceWithin.String(), "--drain-time", drainTime.String())
	ending := c.awaitEnding(lease, api.Ending_PREEMPTED)
	if lived := ending.GetAt().AsTime().Sub(start); lived < replaceWithin+drainTime || !strings.Contains(ending.GetMessage(), "another version") {
		t.Errorf("the lease ended after %v with %v", lived, ending)
	}
	select {
	case <-notice:
	default:
		t.Error("the owner had no notice")
	}
	awaitDeath(t, daemon)
	c.wantTodaysBuild(ledger.awaitRun("work", 1).node)
	ledger.touch("go")
	c.wantTries(job, api.App_FINISHED, api.Ending_PREEMPTED, api.Ending_EXITED)
}

func TestTheReleasesWorkSurvivesAnUpgrade(t *testing.T) {
	needMesos(t)
	release := needRelease(t)
	parallel(t)
	t.Run("with the store in a file", func(t *testing.T) {
		c := startProgramCluster(t, release, oneAgent(t))
		c.upgradeUnderWork(store.InDir(c.dir), "--dir", c.dir)
	})
	t.Run("with the store in ZooKeeper", func(t *testing.T) {
		s := startSharedStore(t)
		c := startProgramCluster(t, release, oneAgent(t), s.flags()...)
		c.upgradeUnderWork(must(store.InZooKeeper(s.address, s.keyFile, 0))(t), s.flags()...)
	})
}

// withSmallSize returns a command line with the flags of a small lease after its first words.
func withSmallSize(command string, args ...string) []string {
	return slices.Concat(strings.Fields(command), []string{"--cpu", "0.1", "--mem", "32M"}, args)
}

// upgradeUnderWork starts every kind of work with the released command line, and upgrades the manager beneath it.
// placeFlags name the store's place to `sluice backup`.
func (c *cluster) upgradeUnderWork(place store.Place, placeFlags ...string) {
	t, ledger := c.t, newLedger(c.t)
	old := c.commandLine(c.program)
	gated := func(name string, flags ...string) []string {
		return withSmallSize("run", slices.Concat(flags, []string{"--cwd", ledger.dir, "sh", "-c", ledgerScript, name, "echo before; " + untilGo + "; echo after"})...)
	}

	ended := old.run(withSmallSize("run", "--detach", "echo", "kept")...)
	old.run("wait", ended)
	attached := startProgram(t, old.program, old.env(), gated("attached")...)
	detached := old.run(gated("detached", "--detach", "-n", "2", "--parallel", "1")...)
	withTTL := old.run(withSmallSize("lease acquire", "--ttl", "1h")...)
	daemon := must(strconv.Atoi(old.run("lease", "exec", withTTL, "--", "sh", "-c", "setsid sleep 600 </dev/null >/dev/null 2>&1 & echo $!")))(t)
	old.run(withSmallSize("pool create sh", append([]string{"--size", "1", "--"}, shellPool(t, 1).Command.Args...)...)...)
	c.awaitPool("", hasReady(1))
	ledger.awaitRun("attached", 0)
	ledger.awaitRun("detached", 0)
	before := c.liveLeases()

	c.underWork(func() {
		c.serve.stop(syscall.SIGTERM)
		// The release's own backup says what its store holds.
		backup := filepath.Join(t.TempDir(), "backup")
		old.run(slices.Concat([]string{"backup"}, placeFlags, []string{backup})...)
		want := must(store.ReadBackup(bytes.NewReader(must(os.ReadFile(backup))(t))))(t)
		if got := must(place.Read(c.ctx))(t); len(want.Records) == 0 || !reflect.DeepEqual(got.Records, want.Records) {
			t.Errorf("today's build reads %d records from the store, which differ from the release's %d", len(got.Records), len(want.Records))
		}
		c.upgrade()
	})

	after := c.liveLeases()
	for _, lease := range before {
		same := func(l *api.Lease) bool { return l.GetId() == lease.GetId() && l.GetNode() == lease.GetNode() }
		if !slices.ContainsFunc(after, same) {
			t.Errorf("%v is not among the live leases %v", lease, after)
		}
	}
	old.run("lease", "renew", withTTL)
	if !running(daemon) {
		t.Error("the daemon in the lease with a ttl has ended")
	}
	old.run("lease", "release", withTTL)
	awaitDeath(t, daemon)

	ledger.touch("go")
	attached.awaitLog(t, "after")
	<-attached.exited
	if output := attached.log(t); !attached.ProcessState.Success() || strings.Count(output, "before") != 1 {
		t.Errorf("the attached run ended with %v after printing %q", attached.ProcessState, output)
	}
	old.run("wait", detached)
	if runs := ledger.runs(); len(runs["attached"]) != 1 || len(runs["detached"]) != 2 {
		t.Errorf("the attached command ran %d times, and the job's two copies %d times", len(runs["attached"]), len(runs["detached"]))
	}

	// Today's command line uses the login file that the release wrote.
	today := old
	today.program = binary
	for _, user := range []commandLine{old, today} {
		if output := user.run("logs", ended); output != "kept" {
			t.Errorf("%s shows the log %q", user.program, output)
		}
		for _, command := range [][]string{withSmallSize("run", "echo", "hello"), {"run", "--pool", "sh", "echo", "hello"}} {
			if output := user.run(command...); output != "hello" {
				t.Errorf("%s %q printed %q", user.program, command, output)
			}
		}
		for _, command := range []string{"status", "apps", "nodes", "queues", "usage", "events", "lease list", "pool list", "token list", "why " + ended} {
			user.run(strings.Fields(command)...)
		}
	}
}

func TestTheReleasesBackupRestoresWhole(t *testing.T) {
	needMesos(t)
	release := needRelease(t)
	parallel(t)
	c := startProgramCluster(t, release, oneAgent(t))
	old, alice, framework := c.commandLine(release), c.as("alice"), c.status().GetFrameworkId()
	ended := old.run(withSmallSize("run", "--detach", "echo", "kept")...)
	old.run("wait", ended)
	must(c.CreatePool(c.ctx, shellPool(t, 1)))(t)
	c.awaitPool("", hasReady(1))
	job, backup := c.submitGated(), filepath.Join(t.TempDir(), "backup")
	old.run("backup", backup)

	c.serve.stop(syscall.SIGKILL)
	check(t, os.Remove(store.InDir(c.dir).String()))
	check(t, c.operate("restore", "--dir", c.dir, "--jobs=resume", "--keep-tokens", backup))
	c.upgrade()

	c.awaitAnswer(alice)
	job.finish(api.App_FINISHED)
	c.runJob(c.takeWorker(c.open(), client.Resources{}, api.LeaseWorker_WARM), "echo hello", "hello")
	if output := old.run("logs", ended); output != "kept" || c.status().GetFrameworkId() != framework {
		t.Errorf("the ended job's log is %q, and the status is %v", output, c.status())
	}
}
