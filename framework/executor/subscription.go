//go:build linux

package executor

import (
	"context"
	"fmt"
	"net/http"
	"time"

	v1 "github.com/mesos/mesos-go/api/v1/lib/executor"
	"github.com/mesos/mesos-go/api/v1/lib/executor/calls"
	"github.com/mesos/mesos-go/api/v1/lib/recordio"

	"github.com/sluice-scheduler/sluice/framework/internal/protohttp"
	"github.com/sluice-scheduler/sluice/internal/pause"
)

// retryPause gives ten tries in the two seconds that a restarted agent waits.
const retryPause = 200 * time.Millisecond

// staySubscribed passes on the agent's events until ctx ends or the agent is lost for good.
func (e *executor) staySubscribed(ctx context.Context, events chan<- *v1.Event) error {
	for lostAt := time.Now(); ; {
		subscribed, err := e.subscribe(ctx, events)
		if ctx.Err() != nil {
			return ctx.Err()
		}
		if subscribed {
			lostAt = time.Now()
			e.log.Warn("lost the agent", "error", err)
		}
		switch {
		case protohttp.IsFinal(err):
			return fmt.Errorf("the agent refused its subscription: %w", err)
		case !e.env.Checkpoint:
			return fmt.Errorf("it lost its agent, and the framework does not checkpoint: %w", err)
		case time.Since(lostAt) >= e.env.RecoveryTimeout:
			return fmt.Errorf("its agent did not come back within %v: %w", e.env.RecoveryTimeout, err)
		}
		pause.For(ctx, retryPause)
	}
}

// subscribe runs one subscription, and returns why it ended.
func (e *executor) subscribe(ctx context.Context, events chan<- *v1.Event) (subscribed bool, err error) {
	call, carried := e.tasks.subscription()
	body, err := e.agent.open(ctx, call, e.env.Token)
	if err != nil {
		return false, err
	}
	defer body.Close()
	defer e.tasks.disconnected()
	for records := recordio.NewReader(body); ; {
		record, err := records.ReadFrame()
		if err != nil {
			return subscribed, err
		}
		event := new(v1.Event)
		if err := event.Unmarshal(record); err != nil {
			return subscribed, fmt.Errorf("decoding the agent's event: %w", err)
		}
		// The record of tasks is kept here, so that it is complete before the next subscription is composed.
		switch event.GetType() {
		case v1.Event_SUBSCRIBED:
			subscribed = true
			e.tasks.connected(carried)
		case v1.Event_LAUNCH:
			if !e.tasks.add(event.GetLaunch().GetTask()) {
				continue
			}
		case v1.Event_ACKNOWLEDGED:
			e.tasks.acknowledge(event.GetAcknowledged())
			continue
		case v1.Event_ERROR:
			return subscribed, fmt.Errorf("the agent reported: %s", event.GetError().GetMessage())
		}
		select {
		case events <- event:
		case <-ctx.Done():
			return subscribed, ctx.Err()
		}
	}
}

// sendUpdates sends one update at a time, which keeps them in order.
func (e *executor) sendUpdates(ctx context.Context) {
	for ctx.Err() == nil {
		u := e.tasks.takeUnsent()
		if u == nil {
			select {
			case <-e.tasks.sendable:
			case <-ctx.Done():
			}
			continue
		}
		err := e.agent.send(ctx, calls.Update(u.status), e.env.Token)
		switch {
		case protohttp.StatusOf(err) == http.StatusBadRequest:
			// It would never be taken, and would spoil every subscription that carried it.
			e.log.Error("the agent rejected an update", "task", u.status.TaskID.Value, "error", err)
			e.tasks.acknowledge(&v1.Event_Acknowledged{TaskID: u.status.TaskID, UUID: u.status.UUID})
		case err != nil:
			e.tasks.putBack(u)
			pause.For(ctx, retryPause)
		}
	}
}
