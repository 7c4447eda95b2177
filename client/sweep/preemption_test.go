package sweep_test

import (
	"io"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/sluice-scheduler/sluice/api"
	"github.com/sluice-scheduler/sluice/client/internal/fake"
)

func preempted() *api.Ending { return &api.Ending{Cause: api.Ending_PREEMPTED, Message: "preempted"} }

func TestPreemptionUsesUpNoRetry(t *testing.T) {
	r := newRig(1, 1)
	r.job.Retries = 1
	var tries atomic.Int64
	status := r.run(t, func(*fake.Run) *api.Ending {
		return []*api.Ending{preempted(), fake.Exit(2), preempted(), fake.Exit(3)}[tries.Add(1)-1]
	})
	r.want(t, status, 3, "", strings.Repeat("sluice: preempted; it will run again\n", 2)+"sluice: it exited; retry 1 of 1\n")
}

func TestACopyRunsAgainIfItsDrainedNodeStopsBeforeHearingWhy(t *testing.T) {
	r := newRig(1, 1)
	var tries atomic.Int64
	status := r.run(t, func(run *fake.Run) *api.Ending {
		if tries.Add(1) > 1 {
			return fake.Exit(0)
		}
		r.manager.End(run.Lease, preempted())
		return &api.Ending{Cause: api.Ending_LOST, Message: "the node stopped"}
	})
	r.want(t, status, 0, "", "sluice: preempted; it will run again\n")
}

func TestAPreemptedGangFails(t *testing.T) {
	r := newRig(2, 2)
	r.job.Gang = true
	status := r.run(t, func(*fake.Run) *api.Ending { return preempted() })
	r.want(t, status, 137, "", "sluice: 2 of 2 copies failed\nsluice: copies 0-1: preempted\n")
}

func TestNoCopyOfAGangStartsBeforeAllAreGranted(t *testing.T) {
	r := newRig(1, 2)
	r.job.Gang, r.options.Wait = true, 100*time.Millisecond
	status := r.run(t, func(run *fake.Run) *api.Ending {
		run.Print("started\n", "")
		return fake.Exit(0)
	})
	if status != 125 || r.stdout.Len() > 0 {
		t.Errorf("got %d, %q, %q", status, &r.stdout, &r.stderr)
	}
}

func TestAPreemptedCommandThatTookInputFails(t *testing.T) {
	r := newRig(1, 1)
	r.job.Command.Stdin = strings.NewReader("gone")
	status := r.run(t, func(run *fake.Run) *api.Ending {
		run.CopyInput(io.Discard)
		return preempted()
	})
	r.want(t, status, 137, "", "sluice: preempted\n")
}

func TestInputThatComesAfterAPreemptionGoesToTheNextTry(t *testing.T) {
	r := newRig(1, 1)
	stdin, keyboard := io.Pipe()
	r.job.Command.Stdin = stdin
	var tries atomic.Int64
	status := r.run(t, func(run *fake.Run) *api.Ending {
		if tries.Add(1) == 1 {
			return preempted()
		}
		_, _ = io.WriteString(keyboard, "typed")
		_ = keyboard.Close()
		var input strings.Builder
		run.CopyInput(&input)
		run.Print(input.String(), "")
		return fake.Exit(0)
	})
	r.want(t, status, 0, "typed", "sluice: preempted; it will run again\n")
}
