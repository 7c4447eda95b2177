package framework

import (
	"context"
	"errors"

	"github.com/mesos/mesos-go/api/v1/lib/scheduler"
)

var errTornDown = errors.New("the framework was torn down")

// Teardown removes the framework from Mesos, with every node and lease, and forgets its id.
// If it fails, the scheduler goes on as before.
func (s *Scheduler) Teardown(ctx context.Context) error {
	s.identity.Lock()
	defer s.identity.Unlock()
	if s.tornDown {
		return nil
	}
	if current := s.subscription(); current.frameworkID != "" {
		if current.master == "" {
			return errors.New("there has been no connection to a master")
		}
		if err := s.sendTeardown(ctx, current); err != nil {
			return err
		}
	}
	s.tornDown = true
	// Only the leader of the moment knows that the id is dead. A later one would take it, and mix two frameworks' tasks.
	if err := s.config.SaveID(ctx, ""); err != nil {
		s.config.Log.Error("the framework was torn down, but its id is still stored", "error", err)
	}
	return nil
}

func (s *Scheduler) sendTeardown(ctx context.Context, to subscription) error {
	return s.send(ctx, to, call{message: &scheduler.Call{Type: scheduler.Call_TEARDOWN}})
}

// isTornDown waits for a Teardown that is under way, since Mesos may end the stream before it answers.
func (s *Scheduler) isTornDown() bool {
	s.identity.Lock()
	defer s.identity.Unlock()
	return s.tornDown
}

// adopt makes a new subscription the current one, once its framework id is stored.
func (s *Scheduler) adopt(ctx context.Context, next subscription) error {
	s.identity.Lock()
	defer s.identity.Unlock()
	if s.tornDown {
		// The teardown came while there was no framework yet.
		return errors.Join(errTornDown, s.sendTeardown(ctx, next))
	}
	if next.frameworkID != s.subscription().frameworkID {
		if err := s.config.SaveID(ctx, next.frameworkID); err != nil {
			return err
		}
	}
	s.setSubscription(next)
	return nil
}
