package integration

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/sluice-scheduler/sluice/api"
	"github.com/sluice-scheduler/sluice/client"
)

// upgrade restarts the manager as another program: the same, with one more byte. It returns that program's size.
func (c *cluster) upgrade(flags ...string) int64 {
	program := filepath.Join(c.t.TempDir(), "sluice")
	// A file that this process had open for writing could be inherited by another test's child, and then not be run.
	must(exec.Command("sh", "-c", `cp "$0" "$1" && echo >>"$1"`, binary, program).Output())(c.t)
	c.serve.stop(syscall.SIGTERM)
	c.serve = startProgram(c.t, program, nil, slices.Concat(c.flags, flags)...)
	c.serve.awaitLog(c.t, "msg=serving")
	return must(os.Stat(program))(c.t).Size()
}

func (c *cluster) nodeNamed(id string) *api.NodeInfo {
	for _, node := range c.nodes() {
		if node.GetId() == id {
			return node
		}
	}
	return nil
}

func (c *cluster) wantProgram(id string, size int64) {
	c.t.Helper()
	node := c.nodeNamed(id)
	if got := must(os.Stat(fmt.Sprintf("/proc/%d/exe", node.GetPid())))(c.t).Size(); got != size || node.GetOutdated() {
		c.t.Errorf("the node %v runs a program of %d bytes; want the new one, of %d", node, got, size)
	}
}

func TestOldNodesWorkOnAndAreReplacedOnceIdle(t *testing.T) {
	parallel(t)
	c := startClusterOn(t, severalAgents(t, 2))
	app := c.open()
	on := func(host string) *client.Lease {
		return must(app.Acquire(c.ctx, client.Request{Size: size(500, 64), Node: host}))(t)[0]
	}
	busy, idle := on("agent1"), on("agent2")
	daemon, old := c.sleeper(busy), c.nodes()
	idle.Release()
	c.awaitEnding(idle, api.Ending_RELEASED)

	program := c.upgrade()
	awaitDeath(t, int(old[1].GetPid()))
	c.wantProgram(on("agent2").Info().GetNode(), program)
	grown := on("agent1")
	if output, _ := c.sh(grown, "echo $SLUICE_NODE"); output != old[0].GetId() || !running(daemon) || !c.nodeNamed(output).GetOutdated() {
		t.Errorf("a command ran on %q, the daemon runs: %v, and the nodes are %v", output, running(daemon), c.nodes())
	}

	busy.Release()
	grown.Release()
	awaitDeath(t, int(old[0].GetPid()))
	c.wantProgram(on("agent1").Info().GetNode(), program)
}

func TestBusyOldNodeIsDrainedInTheEnd(t *testing.T) {
	parallel(t)
	needStandalone(t)
	const replaceWithin, drainTime = 2 * time.Second, time.Second
	c, ledger := startCluster(t), newLedger(t)
	lease := c.acquire(c.open(), size(500, 64), 1)[0]
	daemon, notice, job := c.sleeper(lease), lease.Notice(), must(c.Submit(c.ctx, ledger.job("work", untilGo, 0)))(t)
	ledger.awaitRun("work", 0)

	start := time.Now()
	program := c.upgrade("--replace-within", replaceWithin.String(), "--drain-time", drainTime.String())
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
	c.wantProgram(ledger.awaitRun("work", 1).node, program)
	ledger.touch("go")
	c.wantTries(job, api.App_FINISHED, api.Ending_PREEMPTED, api.Ending_EXITED)
}
