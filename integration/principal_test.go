package integration

import (
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/sluice-scheduler/sluice/api"
	"github.com/sluice-scheduler/sluice/client"
	"github.com/sluice-scheduler/sluice/framework/standalone"
	"github.com/sluice-scheduler/sluice/internal/resource"
)

// startAnonymousCluster starts Sluice with no principal, on a Mesos that asks for none.
func startAnonymousCluster(t *testing.T) *cluster {
	needStandalone(t)
	t.Parallel()
	m := startMesos(t, standalone.Config{})
	m.Authenticate(false)
	return startClusterOn(t, m, "--mesos-credential-file=")
}

// followTheAdvice turns authentication on and gives Sluice a credential, which Mesos refuses for its framework.
func (c *cluster) followTheAdvice() {
	c.t.Helper()
	before := c.status()
	if !strings.Contains(strings.Join(before.GetWarnings(), "\n"), "Changing the principal") {
		c.t.Errorf("the advice does not mention the principal: %q", before.GetWarnings())
	}
	c.serve.stop(syscall.SIGTERM)
	c.mesos.Authenticate(true)
	c.flags = slices.DeleteFunc(c.flags, func(flag string) bool { return flag == "--mesos-credential-file=" })
	c.start()
	way := "--replace-framework " + before.GetFrameworkId()
	c.serve.awaitLog(c.t, way)
	eventually(c.t, func() string {
		warnings := strings.Join(c.status().GetWarnings(), "\n")
		return unless(strings.Contains(warnings, way) && strings.Contains(warnings, "docs/operating/mesos.md"), "the warnings are %q", warnings)
	})
}

func TestReplacingTheFrameworkKeepsWhatIsStoredAndLeavesNothingInMesos(t *testing.T) {
	c := startAnonymousCluster(t)
	old, alice := c.status().GetFrameworkId(), c.as("alice")
	lease, pid, _ := c.busyNode(c.open())
	done := must(c.Submit(c.ctx, client.Job{Size: size(100, 64), Command: client.Command{Args: []string{"echo", "kept"}}}))(t)
	c.wantTries(done, api.App_FINISHED, api.Ending_EXITED)
	service := must(c.Submit(c.ctx, client.Job{Size: size(100, 64), Restart: true, Command: client.Command{Args: []string{"sleep", "600"}}}))(t)
	eventually(t, func() string { return unless(len(c.liveLeases()) == 2, "the leases are %v", c.liveLeases()) })
	c.followTheAdvice()

	c.serve.stop(syscall.SIGTERM)
	c.flags = append(c.flags, "--replace-framework", old)
	c.start()
	awaitDeath(t, pid)
	c.awaitEnding(lease, api.Ending_LOST)
	eventually(t, func() string {
		tries := c.tries(service.GetId())
		return unless(len(tries) > 1 && tries[len(tries)-1].GetEnding() == nil, "the service's tries are %v", tries)
	})
	replacement := must(alice.Status(c.ctx))(t).GetFrameworkId()
	c.expectLogs(c.tries(done.GetId())[0].GetId(), "kept\n", "")

	// The setting names the old framework, so it is harmless if it stays.
	c.serve.stop(syscall.SIGTERM)
	c.start()
	c.serve.awaitLog(t, "subscribed to Mesos")
	c.acquire(c.open(), size(2000, 64), 1)
	c.expectLogs(c.tries(done.GetId())[0].GetId(), "kept\n", "")
	if id := c.status().GetFrameworkId(); id != replacement || id == old {
		t.Errorf("the framework was %s, then %s, and is now %s", old, replacement, id)
	}
	check(t, c.Teardown(c.ctx))
	c.awaitUse(resource.Vector{})
}

func TestLeasesOutliveANewPrincipalIfSluiceReachesANewLeaderBeforeTheAgents(t *testing.T) {
	c := startAnonymousCluster(t)
	c.underWork(func() {
		c.followTheAdvice()
		check(t, c.mesos.RestartAgent(defaultAgent.Hostname, time.Hour))
		c.mesos.FailOverMaster(0, 0)
		c.serve.awaitLog(t, "subscribed to Mesos")
		check(t, c.mesos.RestartAgent(defaultAgent.Hostname, 0))
	})
}
