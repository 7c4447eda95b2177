package standalone

import (
	"crypto/tls"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/gogo/protobuf/types"
	mesos "github.com/mesos/mesos-go/api/v1/lib"
	operator "github.com/mesos/mesos-go/api/v1/lib/agent"
	"github.com/mesos/mesos-go/api/v1/lib/executor"
	"github.com/mesos/mesos-go/api/v1/lib/master"
	"github.com/mesos/mesos-go/api/v1/lib/scheduler"
)

func (s *testScheduler) reconcile(id string, agent mesos.AgentID) {
	s.t.Helper()
	s.call(&scheduler.Call{Type: scheduler.Call_RECONCILE, Reconcile: &scheduler.Call_Reconcile{
		Tasks: []scheduler.Call_Reconcile_Task{{TaskID: mesos.TaskID{Value: id}, AgentID: &agent}},
	}})
}

func TestDrainShortensOnlyALongerGrace(t *testing.T) {
	tc := startCluster(t, Config{})
	s, task := tc.join("p", frameworkInfo("r")), placeholder("t", "cpus:1")
	task.KillPolicy = &mesos.KillPolicy{GracePeriod: &mesos.DurationInfo{Nanoseconds: int64(time.Minute)}}
	e, _ := s.run(task)
	admin, id := tc.masterPeer("p", "/api/v1", mediaProtobuf), *tc.agents[0].info.ID
	for most, want := range map[int64]time.Duration{600: 0, 5: 5 * time.Second} {
		admin.send(&master.Call{Type: master.Call_DRAIN_AGENT,
			DrainAgent: &master.Call_DrainAgent{AgentID: id, MaxGracePeriod: &types.Duration{Seconds: most}}}, http.StatusOK)
		equal(t, "the KILL's grace", e.next(executor.Event_KILL).Kill.KillPolicy.GetGracePeriod().GetNanoseconds(), int64(want))
	}
	reactivate := &master.Call{Type: master.Call_REACTIVATE_AGENT, ReactivateAgent: &master.Call_ReactivateAgent{AgentID: id}}
	equal(t, "refusal", admin.send(reactivate, http.StatusBadRequest), "Agent is still in the DRAINING state")
	e.report("t", mesos.TASK_KILLED)
	s.update("t", mesos.TASK_KILLED)
	admin.send(reactivate, http.StatusOK)
}

func TestAgentLeavesReturnsAndIsReplaced(t *testing.T) {
	tc := startCluster(t, Config{})
	s := tc.join("p", frameworkInfo("r"))
	e, pid := s.run(placeholder("t", "cpus:1"))
	id := *tc.agents[0].info.ID

	check(t, tc.PartitionAgent("a"))
	s.update("t", mesos.TASK_UNREACHABLE)
	s.next(scheduler.Event_FAILURE)
	e.report("t", mesos.TASK_RUNNING)
	s.reconcile("t", id)
	s.update("t", mesos.TASK_UNREACHABLE)
	check(t, tc.HealAgent("a"))
	equal(t, "reason", *s.update("t", mesos.TASK_RUNNING).Reason, mesos.REASON_AGENT_REREGISTERED)
	equal(t, "the held update's source", *s.update("t", mesos.TASK_RUNNING).Source, mesos.SOURCE_EXECUTOR)

	check(t, tc.RemoveAgent("a"))
	s.update("t", mesos.TASK_GONE_BY_OPERATOR)
	s.next(scheduler.Event_FAILURE)
	eventually(t, "the executor dies", func() bool { return !alive(pid) })
	s.reconcile("t", id)
	s.update("t", mesos.TASK_GONE_BY_OPERATOR)
	check(t, tc.AddAgent(Agent{Hostname: "a", Resources: "cpus:1;mem:64"}))
	equal(t, "the successor has the same id", s.revive().AgentID == id, false)
}

func TestSandboxIsReadableAfterItsExecutor(t *testing.T) {
	tc := startCluster(t, Config{})
	s := tc.join("p", frameworkInfo("r"))
	e, _ := s.run(placeholder("t", "cpus:1"))
	page := os.Getpagesize()
	check(t, os.WriteFile(filepath.Join(e.env["MESOS_SANDBOX"], "big"), make([]byte, 17*page), 0o600))
	tc.KillExecutors()
	s.lostExecutor("t", mesos.TASK_FAILED, mesos.REASON_EXECUTOR_TERMINATED)

	p, latest := tc.masterPeer("p", "", mediaProtobuf), "/frameworks/"+s.info.ID.Value+"/executors/e/runs/latest"
	p.url = "http://" + e.env["MESOS_AGENT_ENDPOINT"] + "/api/v1"
	var answer operator.Response
	check(t, answer.Unmarshal([]byte(p.send(&operator.Call{Type: operator.Call_LIST_FILES, ListFiles: &operator.Call_ListFiles{Path: latest}}, http.StatusOK))))
	equal(t, "files, with stdout and stderr", len(answer.ListFiles.FileInfos), 3)
	read := &operator.Call{Type: operator.Call_READ_FILE, ReadFile: &operator.Call_ReadFile{Path: latest + "/big", Offset: 1}}
	body, err := read.Marshal()
	check(t, err)
	status, text := p.post(body)
	check(t, answer.Unmarshal([]byte(text)))
	equal(t, "status, bytes and size", [3]int{status, len(answer.ReadFile.Data), int(answer.ReadFile.Size_)}, [3]int{http.StatusOK, 16 * page, 17 * page})
	check(t, tc.CollectSandboxes("a"))
	p.send(read, http.StatusNotFound)
}

func TestHTTPS(t *testing.T) {
	donor := httptest.NewTLSServer(nil)
	defer donor.Close()
	tc := startCluster(t, Config{TLS: &tls.Config{Certificates: donor.TLS.Certificates}})
	for url, want := range map[string]int{
		"https://" + tc.Addr() + "/slaves":                    http.StatusOK,
		"http://" + tc.Addr() + "/slaves":                     http.StatusBadRequest,
		"https://" + address(tc.agents[0].port()) + "/api/v1": http.StatusUnauthorized,
	} {
		response, err := donor.Client().Get(url)
		check(t, err)
		check(t, response.Body.Close())
		equal(t, url, response.StatusCode, want)
	}
}
