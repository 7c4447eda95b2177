package integration

import (
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/sluice-scheduler/sluice/api"
	"github.com/sluice-scheduler/sluice/client"
	"github.com/sluice-scheduler/sluice/framework/standalone"
)

func (c *cluster) awaitMetrics(lines ...string) (page string) {
	c.t.Helper()
	eventually(c.t, func() string {
		_, page = c.get("/metrics", c.login.Token)
		missing := slices.DeleteFunc(slices.Clone(lines), func(line string) bool { return strings.Contains(page, "\nsluice_"+line+"\n") })
		return unless(len(missing) == 0, "%q are not in %s", missing, page)
	})
	return page
}

func promtool(t *testing.T, input string, args ...string) {
	t.Helper()
	command := exec.Command("promtool", args...)
	need(t, command.Err == nil, "promtool")
	command.Stdin = strings.NewReader(input)
	if output, err := command.CombinedOutput(); err != nil {
		t.Errorf("promtool %v: %v: %s", args, err, output)
	}
}

func TestMetricsFollowTheBooksAndServeTheRulesAndPanels(t *testing.T) {
	c := startCluster(t, "--queues", queueFile(t, `<queue name="small"><maxResources>1024 mb, 1 vcores</maxResources></queue>`))
	if status, _ := c.get("/metrics", ""); status != http.StatusUnauthorized {
		t.Errorf("without a token the status is %d", status)
	}
	app := c.openIn(c.Client, "small")
	leases := c.acquire(app, size(500, 64), 2)
	c.sh(leases[0], "true")
	app.Ask(client.Request{Size: size(500, 64), Count: 3})
	c.awaitMetrics(`leading 1`, `mesos_connected 1`, `leases 2`, `cpus{kind="leased"} 1`, `cpus{kind="held"} 1`, `nodes{state="ready"} 1`,
		`queue_memory_bytes{kind="leased",queue="root.small"} 1.34217728e+08`, `leases_waiting{reason="queue_maximum"} 3`,
		`leases_waiting{reason="unexamined"} 0`, `step_seconds_count{step="growth"} 2`)
	check(t, app.Close(c.ctx))
	page := c.awaitMetrics(`cpus{kind="held"} 0`, `leases_granted_total 2`, `leases_ended_total{cause="released"} 2`, `step_seconds_count{step="placement"} 2`)
	c.acquire(c.open(), size(500, 64), 1) // The node's report of the block brings the time of the start.
	c.awaitMetrics(`step_seconds_count{step="start"} 1`)

	rules, panels := must(os.ReadFile("../monitoring/alerts.yml"))(t), must(os.ReadFile("../monitoring/grafana.json"))(t)
	for _, name := range regexp.MustCompile(`sluice_\w+`).FindAllString(string(rules)+string(panels), -1) {
		if !regexp.MustCompile(`\n` + name + `[ {]`).MatchString(page) {
			t.Errorf("there is no metric %s", name)
		}
	}
	promtool(t, page, "check", "metrics")
	promtool(t, "", "test", "rules", "../monitoring/alerts_test.yml")
}

func TestOnlyAdministratorsTakeProfiles(t *testing.T) {
	parallel(t)
	c := startCluster(t)
	user, _, err := c.IssueToken(c.ctx, client.TokenSpec{User: "nobody"})
	check(t, err)
	for token, want := range map[string]int{"": http.StatusUnauthorized, user.Token: http.StatusForbidden, c.login.Token: http.StatusOK} {
		for _, name := range []string{"heap", "profile?seconds=1"} {
			if status, _ := c.get("/debug/pprof/"+name, token); status != want {
				t.Errorf("%s gives %d; want %d", name, status, want)
			}
		}
	}
	eventually(t, func() string {
		audit := string(must(os.ReadFile(filepath.Join(c.dir, "audit.log")))(t))
		return unless(strings.Count(audit, `"outcome":"permission_denied"`) == 2 && !strings.Contains(audit, "invalid_argument"), "the audit log is %s", audit)
	})
}

func TestAManagerWithoutMesosIsHealthyAndNotReady(t *testing.T) {
	needStandalone(t)
	c := startClusterOn(t, startMesos(t, standalone.Config{}))
	await := func(path string, want int) {
		t.Helper()
		eventually(t, func() string {
			status, body := c.get(path, "")
			return unless(status == want, "%s gives %d: %s", path, status, body)
		})
	}
	await("/readyz", http.StatusOK)
	check(t, c.mesos.Close())
	await("/readyz", http.StatusServiceUnavailable)
	await("/healthz", http.StatusOK)
	c.awaitMetrics("mesos_connected 0")
}

func TestEventsAreFollowedThroughARestartAndKeepAnEndingsWordsForItsOwner(t *testing.T) {
	c := startCluster(t)
	events := make(chan *api.Event, 100)
	go func() {
		for batch := range c.as("nobody").Events(c.ctx, true) {
			for _, e := range batch.GetEvents() {
				events <- e
			}
		}
	}()
	await := func(kind api.Event_Kind) (e *api.Event) {
		t.Helper()
		for e.GetKind() != kind {
			select {
			case e = <-events:
			case <-c.ctx.Done():
				t.Fatalf("no %v came", kind)
			}
		}
		return e
	}
	await(forOuterManager(api.Event_MESOS_CONNECTED, api.Event_KUBERNETES_CONNECTED))
	lease := c.acquire(c.open(), size(500, 64), 1)[0]
	await(api.Event_NODE_JOINED)
	if e := await(api.Event_LEASE_GRANTED); e.GetId() != lease.ID() || e.GetSize().GetMilliCpu() != 500 {
		t.Errorf("got %v", e)
	}
	c.sh(lease, "true") // A grant that has not reached its node is lost with the manager.
	c.serve.stop(syscall.SIGKILL)
	c.start()
	await(api.Event_NODE_JOINED)
	check(t, c.Kill(c.ctx, lease.ID()))
	if e := await(api.Event_LEASE_ENDED); e.GetOutcome() != "KILLED" || e.GetMessage() != "" {
		t.Errorf("another user got %v", e)
	}
}
