package standalone

import (
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"net/http"
	"strings"
	"testing"

	mesos "github.com/mesos/mesos-go/api/v1/lib"
	"github.com/mesos/mesos-go/api/v1/lib/executor"
	"github.com/mesos/mesos-go/api/v1/lib/master"
	"github.com/mesos/mesos-go/api/v1/lib/scheduler"
)

// slaves sends no credential.
func (tc *testCluster) slaves() []map[string]any {
	response, err := http.Get("http://" + tc.Addr() + "/slaves")
	check(tc.t, err)
	var body struct{ Slaves []map[string]any }
	check(tc.t, errors.Join(json.NewDecoder(response.Body).Decode(&body), response.Body.Close()))
	return body.Slaves
}

func (tc *testCluster) operator(media mediaType, call master.Call_Type) *master.Response {
	body := []byte(tc.masterPeer("operator", "/api/v1", media).send(&master.Call{Type: call}, http.StatusOK))
	var response master.Response
	if media == mediaJSON {
		check(tc.t, json.Unmarshal(body, &response)) // as mesos-go's client would
	} else {
		check(tc.t, response.Unmarshal(body))
	}
	return &response
}

func TestMasterDemandsCredentialsFirst(t *testing.T) {
	tc := startCluster(t, Config{})
	principal, secret := tc.Credential()
	for _, path := range []string{"/api/v1/scheduler", "/api/v1", "/slaves", "/state"} {
		for _, given := range [][2]string{{"", ""}, {principal, ""}, {principal, "wrong"}, {"stranger", secret}, {"stranger", ""}} {
			p := newPeer(t, "http://"+tc.Addr()+path, "text/plain")
			if given[0] != "" {
				(&http.Request{Header: p.header}).SetBasicAuth(given[0], given[1])
			}
			status, _ := p.post([]byte("garbage"))
			equal(t, fmt.Sprint(path, given), status, http.StatusUnauthorized)
		}
	}
	equal(t, "calls counted", len(tc.Calls()), 0)
}

func TestFrameworkBelongsToItsPrincipal(t *testing.T) {
	tc := startCluster(t, Config{})
	claimed := frameworkInfo("r")
	claimed.Principal = new("alice")
	tc.masterPeer("bob", "/api/v1/scheduler", mediaProtobuf).send(subscribeCall(claimed), http.StatusBadRequest)

	alice := tc.join("alice", frameworkInfo("r"), "r")
	bob := tc.masterPeer("bob", "/api/v1/scheduler", mediaProtobuf)
	bob.header.Set(streamIDHeader, alice.header.Get(streamIDHeader))
	bob.send(&scheduler.Call{Type: scheduler.Call_TEARDOWN, FrameworkID: alice.info.ID}, http.StatusBadRequest)
	equal(t, "takeover", tc.dial("bob", alice.info).next(scheduler.Event_ERROR).Error.Message, "Changing framework's principal is not allowed.")
	alice.quiet()
}

func TestExecutorNeedsItsOwnToken(t *testing.T) {
	tc := startCluster(t, Config{})
	s := tc.join("p", frameworkInfo("r"))
	first, _ := s.run(placeholder("t1", "cpus:1"))
	task := placeholder("t2", "cpus:1")
	task.Executor.ExecutorID.Value = "second"
	s.launch(s.revive(), task)
	second := tc.awaitExecutor(mediaProtobuf)
	second.call(updateCall("t2", mesos.TASK_RUNNING), http.StatusForbidden) // not yet subscribed

	for token, status := range map[string]int{
		"": http.StatusUnauthorized, "Bearer wrong": http.StatusUnauthorized, second.header.Get("Authorization"): http.StatusForbidden,
	} {
		first.header.Set("Authorization", token)
		first.call(updateCall("t1", mesos.TASK_FINISHED), status)
	}
	s.quiet()
}

func TestMalformedRequests(t *testing.T) {
	tc := startCluster(t, Config{})
	const subscribe = `{"type":"SUBSCRIBE","subscribe":{"framework_info":{"user":"u","name":"n"}}}`
	for _, test := range []struct {
		header, value, body string
		want                int
	}{
		{"Content-Type", "", subscribe, 400},
		{"Content-Type", "application/json; charset=utf-8", subscribe, 415},
		{"Content-Type", "application/x-protobuf", subscribe, 400},
		{"Accept", "text/html", subscribe, 406},
		{streamIDHeader, "any", subscribe, 400},
		{"Accept", "*/*", `{`, 400},
		{"Accept", "*/*", `{}`, 400},
		{"Accept", "*/*", `{"type":"SUBSCRIBE"}`, 400},
		{"Accept", "*/*", `{"type":"SUBSCRIBE","framework_id":{"value":"x"},"subscribe":{"framework_info":{"user":"u","name":"n"}}}`, 400},
		{"Accept", "*/*", `{"type":"REVIVE"}`, 400},
		{"Accept", "*/*", `{"type":"REVIVE","framework_id":{"value":"unknown"}}`, 400},
		{"Accept", "*/*", subscribe, 200},
	} {
		p := tc.masterPeer("p", "/api/v1/scheduler", mediaJSON)
		p.header.Set(test.header, test.value)
		status, _ := p.post([]byte(test.body))
		equal(t, fmt.Sprint(test), status, test.want)
	}

	e, _ := startCluster(t, Config{}).join("p", frameworkInfo("r")).run(placeholder("t", "cpus:1"))
	for _, spoil := range []func(*mesos.TaskStatus){
		func(s *mesos.TaskStatus) { s.UUID = s.UUID[1:] },
		func(s *mesos.TaskStatus) { s.Source = nil },
		func(s *mesos.TaskStatus) { s.State = mesos.TASK_STAGING.Enum() },
	} {
		call := updateCall("t", mesos.TASK_FINISHED)
		spoil(&call.Update.Status)
		e.call(call, http.StatusBadRequest)
	}
}

func TestInvalidTasks(t *testing.T) {
	s := startCluster(t, Config{}).join("p", frameworkInfo("r"), "r")
	limit := func(name string, value float64) func(*mesos.TaskInfo) {
		return func(task *mesos.TaskInfo) { task.Limits = map[string]mesos.Value_Scalar{name: {Value: value}} }
	}
	for cause, spoil := range map[string]func(*mesos.TaskInfo){
		"Only cpus and mem":           limit("disk", 1),
		"a mem request must also":     limit("mem", 64),
		"greater than or equal":       limit("cpus", 0.5),
		"not both":                    func(task *mesos.TaskInfo) { task.Command = task.Executor.Command },
		"'ExecutorInfo.command' must": func(task *mesos.TaskInfo) { task.Executor.Command = nil },
		"'..' is disallowed":          func(task *mesos.TaskInfo) { task.Executor.ExecutorID.Value = ".." },
		"is negative":                 func(task *mesos.TaskInfo) { task.Resources[0].Scalar.Value = -1 },
		"allocated to 'other'":        func(task *mesos.TaskInfo) { task.Resources[0].Allocate("other") },
		"does not match its type":     func(task *mesos.TaskInfo) { task.Resources[0].Type = mesos.RANGES.Enum() },
		"4.1": func(task *mesos.TaskInfo) {
			task.Resources, task.Executor.Resources = mustParse("cpus:4"), mustParse("cpus:0.1")
		},
		"31010": func(task *mesos.TaskInfo) { task.Resources = mustParse("ports:[31009-31010]") },
		"by task and its executor": func(task *mesos.TaskInfo) {
			task.Resources, task.Executor.Resources = mustParse("ports:[31000-31000]"), mustParse("ports:[31000-31000]")
		},
	} {
		task := placeholder("t", "cpus:1")
		spoil(&task)
		s.launch(s.revive(), task)
		if status := s.update("t", mesos.TASK_ERROR); !strings.Contains(status.GetMessage(), cause) {
			t.Errorf("got %q, want it to contain %q", status.GetMessage(), cause)
		}
	}
}

func TestLimitsNeedIsolators(t *testing.T) {
	s := startCluster(t, Config{}).join("p", frameworkInfo("r"))
	limited := placeholder("limited", "mem:32")
	limited.Limits = map[string]mesos.Value_Scalar{"mem": {Value: 64}}
	s.launch(s.offer(), limited, placeholder("sibling", "cpus:1"))
	for _, want := range []mesos.TaskStatus_Reason{mesos.REASON_GC_ERROR, mesos.REASON_EXECUTOR_TERMINATED} {
		status := s.next(scheduler.Event_UPDATE).Update.Status
		equal(t, "state", status.GetState(), mesos.TASK_DROPPED)
		equal(t, "reason", status.GetReason(), want)
	}
}

func TestInfiniteLimitSurvivesJSON(t *testing.T) {
	tc, s := startIsolated(t)
	task := placeholder("t", "cpus:1")
	task.Limits = map[string]mesos.Value_Scalar{"cpus": {Value: math.Inf(1)}}
	offer := s.offer()
	s.header.Set("Content-Type", string(mediaJSON))
	s.launch(offer, task)
	e := tc.awaitExecutor(mediaJSON)
	e.subscribe()
	e.next(executor.Event_SUBSCRIBED)
	equal(t, "limit", e.next(executor.Event_LAUNCH).Launch.Task.Limits["cpus"].Value, math.Inf(1))
}

func TestOperatorSeesUsageUntilTasksAreAcknowledged(t *testing.T) {
	tc := startCluster(t, Config{})
	s := tc.join("p", frameworkInfo("r"))
	e, _ := s.run(placeholder("t", "cpus:1;ports:[31000-31000]"))
	s.revive()
	slave := tc.slaves()[0]
	equal(t, "used", fmt.Sprint(slave["used_resources"]), "map[cpus:1.1 disk:0 gpus:0 mem:64 ports:[31000-31000]]")
	equal(t, "offered", fmt.Sprint(slave["offered_resources"]), "map[cpus:2.9 disk:0 gpus:0 mem:960 ports:[31001-31009]]")
	for _, media := range []mediaType{mediaJSON, mediaProtobuf} {
		agent := tc.operator(media, master.Call_GET_AGENTS).GetAgents.Agents[0]
		equal(t, "id", any(agent.AgentInfo.ID.Value), slave["id"])
		equal(t, "total", brief(agent.TotalResources), "cpus:4;mem:1024;ports:[31000-31009]")
		equal(t, "allocated", brief(agent.AllocatedResources), "cpus:1.1;mem:64;ports:[31000-31000]")
		task := tc.operator(media, master.Call_GET_TASKS).GetTasks.Tasks[0]
		equal(t, "task", task.TaskID.Value+" "+task.GetState().String(), "t TASK_RUNNING")
	}

	e.report("t", mesos.TASK_FINISHED)
	equal(t, "used", fmt.Sprint(tc.slaves()[0]["used_resources"]), "map[cpus:0.1 disk:0 gpus:0 mem:64]")
	equal(t, "tasks before the acknowledgement", len(tc.operator(mediaJSON, master.Call_GET_TASKS).GetTasks.Tasks), 1)
	s.update("t", mesos.TASK_FINISHED)
	equal(t, "tasks after it", len(tc.operator(mediaJSON, master.Call_GET_TASKS).GetTasks.Tasks), 0)
}
