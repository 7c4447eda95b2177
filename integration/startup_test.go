package integration

import (
	"net/http"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/sluice-scheduler/sluice/client"
	"github.com/sluice-scheduler/sluice/framework/standalone"
)

// unresolvable has an empty label, so the resolver refuses it without asking any server.
const unresolvable = "no..such:5050"

func TestLeasesOutliveEveryPhaseOfAnAgentsStart(t *testing.T) {
	needStandalone(t)
	t.Parallel()
	c := startCluster(t)
	app := c.open()
	lease, pid, node := c.busyNode(app)
	// On a slow machine the node may sleep through a phase, and then the agent restarts again.
	eventually(t, func() string {
		check(t, c.mesos.RestartAgent(defaultAgent.Hostname, 2*time.Second))
		c.acquire(app, size(2000, 64), 1)[0].Release()
		refused := c.mesos.StartupRefusals()
		return unless(refused[http.StatusNotFound] > 0 && refused[http.StatusServiceUnavailable] > 0, "the agent has refused only %v", refused)
	})
	if !running(pid) || lease.Ending() != nil || c.nodes()[0].GetId() != node.GetId() {
		t.Errorf("the lease ended with %v, and the nodes are %v", lease.Ending(), c.nodes())
	}
}

func TestServeWaitsForAMasterWithNoRoutesAndSaysWhy(t *testing.T) {
	needStandalone(t)
	t.Parallel()
	c := startCluster(t)
	c.serve.stop(syscall.SIGTERM)
	c.mesos.FailNextCalls(1_000_000, http.StatusNotFound)
	c.start()
	const advice = "--master names some other server"
	c.serve.awaitLog(t, advice)
	job := must(c.Submit(c.ctx, client.Job{Size: size(100, 64), Command: client.Command{Args: []string{"true"}}}))(t)
	for _, args := range [][]string{{"status"}, {"why", job.GetId()}} {
		eventually(t, func() string {
			output := string(must(c.cli(c.login, args...).Output())(t))
			return unless(strings.Contains(output, "404") && strings.Contains(output, advice), "%v printed:\n%s", args, output)
		})
	}
	c.mesos.FailNextCalls(0, 0)
	c.acquire(c.open(), size(100, 64), 1)
}

func TestServeOutlastsAMastersNameThatDoesNotResolve(t *testing.T) {
	needStandalone(t)
	t.Parallel()
	waiting := startProcess(t, nil, "serve", "--dir", t.TempDir(), "--master", unresolvable)
	waiting.awaitLog(t, "lookup no..such")
	waiting.stop(syscall.SIGTERM)
	if !waiting.ProcessState.Success() {
		t.Errorf("serve ended with %v", waiting.ProcessState)
	}

	m := startMesos(t, standalone.Config{})
	m.masters = unresolvable + "," + m.addr
	startClusterOn(t, m).serve.awaitLog(t, "lookup no..such")
}
