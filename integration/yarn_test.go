package integration

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"google.golang.org/protobuf/proto"

	"github.com/sluice-scheduler/sluice/client"
	"github.com/sluice-scheduler/sluice/yarn/hadoop"
	"github.com/sluice-scheduler/sluice/yarn/ipc"
	"github.com/sluice-scheduler/sluice/yarn/token"
)

func TestYarnCountsAreAbsoluteAndAnswersAreReplayed(t *testing.T) {
	parallel(t)
	y := startYarn(t)
	m := y.unmanaged("default", "")
	first := m.obtain(2, row("*", 2, true))
	request := &hadoop.AllocateRequestProto{Release: []*hadoop.ContainerIdProto{first[0].GetId()}}
	answer := must(m.try(y.ctx, request))(t)
	if again := call[hadoop.AllocateResponseProto](y, m.port, "allocate", request); !proto.Equal(answer, again) {
		t.Fatalf("a retry got %v, and not %v", again, answer)
	}
	m.awaitExit(first[0], hadoop.ExitAborted)
	wantException(t, m.port.Call(y.ctx, "allocate", &hadoop.AllocateRequestProto{ResponseId: new(m.last + 5)}, answer), ipc.InvalidMasterRequest)

	// Two more fit. The rest wait until a count of zero withdraws them.
	m.obtain(2, row("*", 50, true))
	must(m.try(y.ctx, &hadoop.AllocateRequestProto{Ask: []*hadoop.ResourceRequestProto{row("*", 0, true)}}))(t)
	eventually(t, func() string { return unless(y.status().GetWaiting() == 0, "%d wait", y.status().GetWaiting()) })

	huge := row("*", 1, true)
	huge.Capability = container(1, 1<<30)
	_, err := m.try(y.ctx, &hadoop.AllocateRequestProto{Ask: []*hadoop.ResourceRequestProto{huge}})
	wantException(t, err, ipc.InvalidResourceRequest, "the largest container has")
	call[hadoop.FinishApplicationMasterResponseProto](y, m.port, "finishApplicationMaster",
		&hadoop.FinishApplicationMasterRequestProto{FinalApplicationStatus: hadoop.FinalApplicationStatusProto_APP_SUCCEEDED.Enum()})
	if report := y.awaitState(m.id, hadoop.YarnApplicationStateProto_FINISHED); !strings.HasPrefix(report.GetQueue(), "root.") || report.GetQueue() == "root.default" {
		t.Errorf("it ran in %s, and not its user's queue", report.GetQueue())
	}
	eventually(t, func() string { return unless(y.status().GetApps()+y.status().GetLeases() == 0, "%v", y.status()) })
}

func TestYarnLocalityAndBlacklistsChooseTheAgents(t *testing.T) {
	parallel(t)
	y := startYarnOn(t, severalAgents(t, 3))
	m := y.unmanaged("", "")
	hosts := func() (names []string) {
		for _, lease := range y.liveLeases() {
			names = append(names, lease.GetHost())
		}
		return slices.Sorted(slices.Values(names))
	}
	m.obtain(2, row("agent2", 1, true), row("agent3", 1, true), row("/default-rack", 2, false), row("*", 2, false))
	m.obtain(1, row("/r1", 1, true), row("*", 1, false))
	if got := hosts(); !slices.Equal(got, []string{"agent2", "agent2", "agent3"}) {
		t.Fatalf("the containers are on %v", got)
	}
	must(m.try(y.ctx, &hadoop.AllocateRequestProto{BlacklistRequest: &hadoop.ResourceBlacklistRequestProto{BlacklistAdditions: []string{"agent3"}}}))(t)
	m.obtain(2, row("/r1", 0, true), row("*", 3, true))
	if got := hosts(); !slices.Equal(got, []string{"agent1", "agent1", "agent2", "agent2", "agent3"}) {
		t.Fatalf("with agent3 on the blacklist, the containers are on %v", got)
	}
	m.until(&hadoop.AllocateRequestProto{BlacklistRequest: &hadoop.ResourceBlacklistRequestProto{BlacklistRemovals: []string{"agent3"}}},
		func(*hadoop.AllocateResponseProto) bool { return len(m.granted) == 6 })
}

func TestYarnContainersAreResizedStoppedAndPreempted(t *testing.T) {
	parallel(t)
	y := startYarnOn(t, oneAgent(t), "--preemption-notice", "2s", "--queues",
		queueFile(t, `<defaultFairSharePreemptionTimeout>1</defaultFairSharePreemptionTimeout><defaultFairSharePreemptionThreshold>1</defaultFairSharePreemptionThreshold>`))
	m := y.unmanaged("a", "")
	containers := m.obtain(2, row("*", 2, true))
	m.launch(containers[0], "sleep 600")
	grow := &hadoop.UpdateContainerRequestProto{
		ContainerId: containers[0].GetId(), ContainerVersion: new(int32(0)), UpdateType: hadoop.ContainerUpdateTypeProto_INCREASE_RESOURCE.Enum(), Capability: container(2, 256),
	}
	update := &hadoop.AllocateRequestProto{UpdateRequests: []*hadoop.UpdateContainerRequestProto{grow}}
	grown := m.until(update, func(r *hadoop.AllocateResponseProto) bool { return len(r.GetUpdatedContainers()) > 0 }).GetUpdatedContainers()[0].GetContainer()
	y.awaitBill("root.a", size(3000, 384))
	if failures := must(m.try(y.ctx, update))(t).GetUpdateErrors(); grown.GetVersion() != 1 || len(failures) != 1 || failures[0].GetReason() != "INCORRECT_CONTAINER_VERSION_ERROR" {
		t.Fatalf("the container is %v, and a stale update got %v", grown, failures)
	}
	call[hadoop.StopContainersResponseProto](y, m.nodeOf(grown), "stopContainers", &hadoop.StopContainersRequestProto{ContainerId: []*hadoop.ContainerIdProto{grown.GetId()}})
	m.awaitExit(grown, hadoop.ExitStoppedByAM)
	m.launch(containers[1], "exit 7")
	m.awaitExit(containers[1], 7)

	containers = m.obtain(3, row("*", 3, true))
	y.openIn(y.Client, "b").Ask(client.Request{Size: size(1500, 64)})
	wanted := m.until(&hadoop.AllocateRequestProto{}, func(r *hadoop.AllocateResponseProto) bool { return r.GetPreempt() != nil }).GetPreempt().GetContract().GetContainer()
	m.awaitExit(containers[slices.IndexFunc(containers, func(c *hadoop.ContainerProto) bool { return proto.Equal(c.GetId(), wanted[0].GetId()) })], hadoop.ExitPreempted)
}

func TestAYarnMasterResyncsAfterARestartAndHearsWhatItMissed(t *testing.T) {
	parallel(t)
	y := startYarn(t)
	m, gate := y.unmanaged("", ""), filepath.Join(sharedDir(t), "gate")
	before := m.obtain(2, row("*", 2, true))
	m.launch(before[0], "sleep 600")
	m.launch(before[1], fmt.Sprintf("until test -e %s; do sleep 0.1; done; exit 3", gate))
	y.serve.stop(syscall.SIGKILL)
	check(t, os.WriteFile(gate, nil, 0o644))
	y.start()
	_, err := m.try(y.ctx, &hadoop.AllocateRequestProto{})
	wantException(t, err, ipc.MasterNotRegistered)
	m.register("")
	m.awaitExit(before[1], 3)
	if after := m.obtain(1, row("*", 1, true))[0].GetId().Text(); !strings.HasPrefix(after, "container_e01_") {
		t.Errorf("the next container is %s", after)
	}
	eventually(t, func() string {
		usage := y.report(m.id).GetAppResource_Usage()
		return unless(usage.GetNumUsedContainers() == 2, "the application has %v", usage)
	})
	check(t, y.Kill(y.ctx, y.liveLeases()[0].GetApp()))
	y.awaitState(m.id, hadoop.YarnApplicationStateProto_KILLED)
	_, err = m.try(y.ctx, &hadoop.AllocateRequestProto{})
	wantException(t, err, ipc.AttemptNotFound)
	y.serve.stop(syscall.SIGTERM)
	y.start()
	y.awaitState(m.id, hadoop.YarnApplicationStateProto_KILLED)
}

func TestAFailedYarnMasterHasFurtherAttemptsThatKeepItsContainers(t *testing.T) {
	parallel(t)
	y, dir := startYarn(t), sharedDir(t)
	check(t, os.Chmod(dir, 0o777))
	// Each master hands its token to the test, and fails when told to.
	script := fmt.Sprintf(`cp $HADOOP_TOKEN_FILE_LOCATION %[1]s/new && mv %[1]s/new %[1]s/token; until rm %[1]s/fail 2>/dev/null; do sleep 0.1; done; echo boom; exit 9`, dir)
	id := y.submit(&hadoop.ApplicationSubmissionContextProto{
		Resource: container(1, 128), KeepContainersAcrossApplicationAttempts: new(true), AmContainerSpec: &hadoop.ContainerLaunchContextProto{Command: []string{script}},
	})
	next := func() *appMaster {
		var data []byte
		eventually(t, func() string {
			data, _ = os.ReadFile(filepath.Join(dir, "token"))
			return unless(data != nil, "the application is %v", y.report(id))
		})
		check(t, os.Remove(filepath.Join(dir, "token")))
		return y.masterWith(id, must(token.ReadCredentials(data))(t).GetTokens()[0].GetToken())
	}
	first := next()
	first.register("")
	kept := first.obtain(1, row("*", 1, true))[0]
	first.launch(kept, "sleep 600")
	check(t, os.WriteFile(filepath.Join(dir, "fail"), nil, 0o666))
	if inherited := next().register("").GetContainersFromPreviousAttempts(); len(inherited) != 1 || !proto.Equal(inherited[0].GetId(), kept.GetId()) {
		t.Fatalf("the second master inherited %v", inherited)
	}
	_, err := first.try(y.ctx, &hadoop.AllocateRequestProto{})
	wantException(t, err, ipc.AttemptNotFound, "status 9")
	check(t, os.WriteFile(filepath.Join(dir, "fail"), nil, 0o666))
	if why := y.awaitState(id, hadoop.YarnApplicationStateProto_FAILED).GetDiagnostics(); !strings.Contains(why, "after 2 attempts") || !strings.Contains(why, "sluice logs ") {
		t.Errorf("it failed with %q", why)
	}
	eventually(t, func() string { return unless(len(y.liveLeases()) == 0, "%v are left", y.liveLeases()) })
}

func TestYarnsPortsAreClosedToAllButTheRightTokens(t *testing.T) {
	parallel(t)
	y := startYarn(t)
	m, bob := y.unmanaged("", ""), y.as("bob")
	metrics := func(port ipc.Endpoint) error {
		return port.Call(y.ctx, "getClusterMetrics", &hadoop.GetClusterMetricsRequestProto{}, &hadoop.GetClusterMetricsResponseProto{})
	}
	port := y.clientPort(bob)
	check(t, metrics(port))
	wantException(t, port.Call(y.ctx, "getNewReservation", &hadoop.GetNewReservationRequestProto{}, &hadoop.GetNewReservationResponseProto{}), ipc.NoSuchMethod)
	wantException(t, port.Call(y.ctx, "forceKillApplication", &hadoop.KillApplicationRequestProto{ApplicationId: m.id}, &hadoop.KillApplicationResponseProto{}), ipc.AccessDenied)
	seen := call[hadoop.GetApplicationReportResponseProto](y, port, "getApplicationReport", &hadoop.GetApplicationReportRequestProto{ApplicationId: m.id}).GetApplicationReport()
	if seen.GetAmRmToken() != nil || strings.Contains(seen.GetTrackingUrl(), "?") {
		t.Errorf("bob was shown %v", seen)
	}
	wantException(t, metrics(ipc.Endpoint{Address: port.Address, Protocol: port.Protocol, Token: m.port.Token}), ipc.InvalidToken, "sluice yarn env")
	wantException(t, metrics(ipc.Endpoint{Address: m.port.Address, Protocol: port.Protocol, Token: port.Token}), ipc.InvalidToken)

	second := port
	second.Token = call[hadoop.GetDelegationTokenResponseProto](y, port, "getDelegationToken", &hadoop.GetDelegationTokenRequestProto{Renewer: new("bob")}).GetToken()
	call[hadoop.RenewDelegationTokenResponseProto](y, second, "renewDelegationToken", &hadoop.RenewDelegationTokenRequestProto{Token: second.Token})
	call[hadoop.CancelDelegationTokenResponseProto](y, port, "cancelDelegationToken", &hadoop.CancelDelegationTokenRequestProto{Token: second.Token})
	wantException(t, metrics(second), ipc.InvalidToken, "cancelled")
	for _, issued := range must(y.Tokens(y.ctx))(t) {
		if issued.GetUser() == "bob" {
			check(t, y.RevokeToken(y.ctx, issued.GetId()))
		}
	}
	wantException(t, metrics(port), ipc.InvalidToken, "revoked")
}

func TestYarnClientsLearnTheirQueuesAndRights(t *testing.T) {
	parallel(t)
	y := startYarn(t, "--queues", queueFile(t, `<queue name="root"><aclSubmitApps> </aclSubmitApps><queue name="closed"/>
		<queue name="b_dot_ob"><aclSubmitApps>b.ob</aclSubmitApps></queue><queue name="ops"><aclAdministerApps>b.ob</aclAdministerApps></queue></queue>`))
	port, rights := y.clientPort(y.as("b.ob")), map[string][]hadoop.QueueACLProto{}
	for _, q := range call[hadoop.GetQueueUserAclsInfoResponseProto](y, port, "getQueueUserAcls", &hadoop.GetQueueUserAclsInfoRequestProto{}).GetQueueUserAcls() {
		rights[q.GetQueueName()] = q.GetUserAcls()
	}
	const want = "map[root:[] root.b_dot_ob:[QACL_SUBMIT_APPLICATIONS] root.closed:[] root.ops:[QACL_SUBMIT_APPLICATIONS QACL_ADMINISTER_QUEUE]]"
	if fmt.Sprint(rights) != want {
		t.Errorf("got %v; want %s", rights, want)
	}
	own := call[hadoop.GetQueueInfoResponseProto](y, port, "getQueueInfo", &hadoop.GetQueueInfoRequestProto{QueueName: new("default")})
	if name := own.GetQueueInfo().GetQueueName(); name != "root.b_dot_ob" {
		t.Errorf("the default queue is %s", name)
	}
}

func TestYarnIsOffUnlessItIsAskedFor(t *testing.T) {
	parallel(t)
	c := startCluster(t)
	_, err := c.YarnAccess(c.ctx)
	wantError(t, err, "--yarn")
}

func TestYarnsRESTAndProxyServeOnlyThoseWhoMay(t *testing.T) {
	parallel(t)
	pages := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/" {
			http.Redirect(w, r, "/jobs/", http.StatusFound)
			return
		}
		fmt.Fprintf(w, "page %s, given %q", r.URL, r.Header.Get("Authorization")+r.Header.Get("Cookie"))
	}))
	defer pages.Close()
	y := startYarn(t)
	m := y.unmanaged("etl", pages.URL)
	m.obtain(1, row("*", 1, true))
	tracking, rest := y.report(m.id).GetTrackingUrl(), y.login.Addr+"/ws/v1/cluster"
	keyless, _, _ := strings.Cut(tracking, "?")
	for _, c := range []struct {
		method, url, token, body string
		status                   int
		want                     string
	}{
		{"GET", tracking, y.login.Token, "", 200, `page /jobs/, given ""`},
		{"GET", keyless, "", "", 403, "tracking URL"},
		{"GET", rest, "", "", 401, "token"},
		{"GET", rest + "/info", y.login.Token, "", 200, `"state":"STARTED"`},
		{"GET", rest + "/metrics", y.login.Token, "", 200, `"appsRunning":1`},
		{"GET", rest + "/nodes", y.login.Token, "", 200, `"usedMemoryMB":128`},
		{"GET", rest + "/scheduler", y.login.Token, "", 200, `"queueName":"root.etl"`},
		{"GET", rest + "/apps?states=running&queue=etl", y.login.Token, "", 200, m.id.Text()},
		{"GET", rest + "/apps?states=FAILED", y.login.Token, "", 200, `"app":[]`},
		{"GET", rest + "/apps?limit=x", y.login.Token, "", 400, "whole number"},
		{"GET", rest + "/apps/application_1_0001", y.login.Token, "", 404, "doesn't exist"},
		{"GET", rest + "/apps/" + m.id.Text() + "/appattempts", y.login.Token, "", 200, `"appAttemptState":"RUNNING"`},
		{"PUT", rest + "/apps/" + m.id.Text() + "/state", y.login.Token, `{"state": "KILLED"}`, 200, `"state":"KILLED"`},
	} {
		if status, body := y.fetch(c.method, c.url, c.token, c.body); status != c.status || !strings.Contains(body, c.want) {
			t.Errorf("%s %s: %d %s; want %d with %s", c.method, c.url, status, body, c.status, c.want)
		}
	}
	if strings.HasPrefix(tracking, y.login.Addr) {
		t.Errorf("%s shares the manager's origin", tracking)
	}
}
