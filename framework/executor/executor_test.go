//go:build linux

package executor

import (
	"errors"
	"math"
	"net/http"
	"strconv"
	"strings"
	"testing"
	"time"

	mesos "github.com/mesos/mesos-go/api/v1/lib"
	v1 "github.com/mesos/mesos-go/api/v1/lib/executor"

	"github.com/sluice-scheduler/sluice/internal/resource"
)

func scalar(name string, value float64) mesos.Resource {
	return mesos.Resource{Name: name, Type: mesos.SCALAR.Enum(), Scalar: &mesos.Value_Scalar{Value: value}}
}

func TestTasksBecomeBlocks(t *testing.T) {
	r := newRig(t, nil).run()
	r.launch("early", nil, scalar("cpus", 0.1), scalar("cpus", 1.001), scalar("mem", 10.5), scalar("mem", 21.5),
		scalar("gpus", 2), mesos.Resource{Name: "ports", Type: mesos.RANGES.Enum()})
	n := r.launchAnchor()
	if c := n.config; c.Node != "n1" || c.Agent != "a1" || c.Host != "host1" || c.IP != "127.0.0.1" ||
		c.Container != "c1" || c.Sandbox != "/sandbox" || c.Bootstrap.GetPort() != 31000 {
		t.Errorf("the node got %+v", c)
	}
	if got, want := receive(t, n.added), (resource.Vector{MilliCPU: 1101, MemMiB: 32}).Add(resource.Of("gpus", 2)); got != want {
		t.Errorf("the block is %v, want %v", got, want)
	}
	r.expect("early", mesos.TASK_RUNNING, "")
	n.outer.BlockRetired("early")
	n.outer.BlockHeld("early")
	r.expect("early", mesos.TASK_FINISHED, "")

	r.kill("unknown")
	r.launch("impostor", []byte("data"))
	r.expect("impostor", mesos.TASK_FAILED, "n1.anchor")
	r.launch("b", nil)
	r.kill("b")
	r.expect("b", mesos.TASK_RUNNING, "")
	r.expect("b", mesos.TASK_KILLED, "")
}

func TestEndings(t *testing.T) {
	for reason, c := range map[string]struct {
		cause func(*rig, *fakeNode)
		state mesos.TaskState
	}{
		"killed its anchor": {func(r *rig, _ *fakeNode) { r.kill("n1.anchor") }, mesos.TASK_KILLED},
		"shut it down":      {func(r *rig, _ *fakeNode) { r.events <- &v1.Event{Type: v1.Event_SHUTDOWN} }, mesos.TASK_KILLED},
		"told to terminate": {func(r *rig, _ *fakeNode) { r.terminate() }, mesos.TASK_KILLED},
		"refused":           {func(_ *rig, n *fakeNode) { n.Stop(errors.New("refused")) }, mesos.TASK_FAILED},
	} {
		t.Run(reason, func(t *testing.T) {
			r := newRig(t, nil).run()
			n := r.launchAnchor()
			r.launch("z", nil)
			r.expect("z", mesos.TASK_RUNNING, "")
			c.cause(r, n)
			r.expect("z", c.state, reason)
			r.expect("n1.anchor", c.state, reason)
			if err := receive(t, r.result); (err != nil) != (c.state == mesos.TASK_FAILED) {
				t.Errorf("the executor returned %v", err)
			}
		})
	}
}

func TestNoAnchor(t *testing.T) {
	r := newRig(t, nil)
	r.executor.anchorPatience = time.Second
	r.launch("stray", nil)
	r.run().expect("stray", mesos.TASK_FAILED, "no anchor")
	if err := receive(t, r.result); err == nil {
		t.Error("the executor did not fail")
	}
}

func TestBadAnchor(t *testing.T) {
	r := newRig(t, nil).run()
	r.launch("n1.anchor", []byte{0xff})
	r.expect("n1.anchor", mesos.TASK_FAILED, "anchor task's data")
}

func TestAgentRestart(t *testing.T) {
	r := newRig(t, nil).run()
	n := r.launchAnchor()
	r.launch("b", nil)
	unacknowledged := receive(t, r.updates)
	r.recovering.Store(2)
	r.events <- nil
	again := receive(t, r.subscriptions)
	if tasks, updates := again.UnacknowledgedTasks, again.UnacknowledgedUpdates; len(tasks) != 1 ||
		tasks[0].TaskID.Value != "b" || len(updates) != 1 || !updates[0].Status.Equal(unacknowledged) {
		t.Errorf("subscribed again with %v", again)
	}
	// A recovering agent takes subscriptions before it takes updates.
	r.recovering.Store(1)
	n.outer.BlockRetired("b")
	r.expect("b", mesos.TASK_FINISHED, "")
	r.events <- nil
	if again := receive(t, r.subscriptions); len(again.UnacknowledgedTasks)+len(again.UnacknowledgedUpdates) > 0 {
		t.Errorf("subscribed again with %v", again)
	}
}

func TestAStartingAgentsRefusalsAreWaitedOut(t *testing.T) {
	r := newRig(t, nil)
	starting := func() {
		for _, status := range []int{http.StatusNotFound, http.StatusNotFound, http.StatusServiceUnavailable} {
			r.refusals <- status
		}
	}
	starting()
	n := r.run().launchAnchor()
	r.launch("b", nil)
	r.expect("b", mesos.TASK_RUNNING, "")

	starting()
	r.events <- nil
	receive(t, r.subscriptions)
	starting()
	n.outer.BlockRetired("b")
	r.expect("b", mesos.TASK_FINISHED, "")
}

func TestAnAgentThatDisownsTheNodeEndsIt(t *testing.T) {
	for _, status := range []int{http.StatusBadRequest, http.StatusUnauthorized, http.StatusForbidden} {
		r := newRig(t, nil).run()
		r.launchAnchor()
		r.refusals <- status
		r.events <- nil
		if err := receive(t, r.result); err == nil || !strings.Contains(err.Error(), "refused its subscription: "+strconv.Itoa(status)) {
			t.Errorf("after %d the executor returned %v", status, err)
		}
	}
}

func TestAgentLostForGood(t *testing.T) {
	for reason, option := range map[string]func(*rig, *Environment){
		"does not checkpoint": func(_ *rig, env *Environment) { env.Checkpoint = false },
		"did not come back":   func(_ *rig, env *Environment) { env.RecoveryTimeout = time.Millisecond },
	} {
		r := newRig(t, option).run()
		r.launchAnchor()
		r.recovering.Store(math.MaxInt32)
		r.events <- nil
		if err := receive(t, r.result); err == nil || !strings.Contains(err.Error(), reason) {
			t.Errorf("got %v, want %q", err, reason)
		}
	}
}

func TestTokenAndSocket(t *testing.T) {
	for _, required := range []string{"", "token"} {
		r := newRig(t, func(r *rig, env *Environment) { r.requiredToken, env.Token, env.DomainSocket = required, "token", "s" })
		if got := r.run().launchAnchor().config.AgentAuthenticates; got != (required != "") {
			t.Errorf("where the agent requires %q, AgentAuthenticates is %v", required, got)
		}
	}
}
