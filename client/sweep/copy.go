package sweep

import (
	"context"
	"errors"
	"fmt"
	"io"
	"path/filepath"
	"slices"
	"strconv"
	"time"

	"connectrpc.com/connect"

	"github.com/sluice-scheduler/sluice/api"
	"github.com/sluice-scheduler/sluice/client"
	"github.com/sluice-scheduler/sluice/client/console"
)

// verdictTimeout bounds the wait for the manager to hear what became of a lease.
const verdictTimeout = 2 * time.Second

// outcome is how one try ended. A Status of zero is success.
type outcome struct {
	Failure
	// retried counts the copy's retries before this try.
	retried int
	// resumable says that it was preempted, and can simply run again.
	resumable bool
}

func (s *sweep) runCopy(lease *client.Lease, index, retried int) outcome {
	defer lease.Release()
	ending, fed, err := s.executeWithInput(lease, index)
	if _, ours := errors.AsType[*console.WriteError](err); ours {
		s.relay.abort(err)
	}
	// A failure is on the manager's record before the user, who may go and look, hears of it.
	// And when the node is lost, the manager knows more than a broken stream does.
	if _, nodeFailed := errors.AsType[*connect.Error](err); nodeFailed || err == nil && failureOf(ending).Status != 0 {
		select {
		case <-lease.Done():
		case <-s.relay.alive.Done():
		case <-time.After(verdictTimeout):
		}
		// A drained node may stop before it hears why its leases end.
		if nodeFailed || ending.GetCause() == api.Ending_LOST && lease.Ending().GetCause() == api.Ending_PREEMPTED {
			ending = lease.Ending()
		}
	}

	ended := outcome{retried: retried, resumable: ending.GetCause() == api.Ending_PREEMPTED && !s.job.Gang && !fed}
	if ending != nil {
		ended.Failure = failureOf(ending)
	} else {
		ended.Failure = Failure{Status: StatusOf(err), Reason: err.Error()}
	}
	ended.Index, ended.Lease = index, lease.ID()
	if s.Output != "" && err == nil && ending.GetCause() != api.Ending_START_FAILED && !s.willRetry(ended) {
		ended.noteResults(lease.Results(s.relay.alive, resultsDir(s.Output, index, s.job.Copies)))
	}
	return ended
}

func (s *sweep) executeWithInput(lease *client.Lease, index int) (ending *api.Ending, fed bool, err error) {
	if s.input == nil {
		ending, err = s.execute(lease, index, nil)
		return ending, false, err
	}
	feed := s.input.newFeed()
	ending, err = s.execute(lease, index, feed)
	return ending, feed.stop(), err
}

func (s *sweep) execute(lease *client.Lease, index int, stdin io.Reader) (*api.Ending, error) {
	welcome, err := s.app.Welcome(s.relay.alive)
	if err != nil {
		return nil, err
	}
	command, err := adaptToDev(s.job.Command, welcome, s.Output != "")
	if err != nil {
		return nil, err
	}
	command.EndsLease, command.Stdin = true, stdin
	command.Env = slices.Concat(command.Env, []string{
		"SLUICE_INDEX=" + strconv.Itoa(index), "SLUICE_COUNT=" + strconv.Itoa(s.job.Copies),
	})

	var format LineFormat
	if s.job.Copies > 1 {
		format = Prefixed
	}
	var flush func() error
	command.Stdout, command.Stderr, flush = outputs(s.Console, format, Source{Lease: lease.ID(), Index: &index})
	ending, err := s.relay.run(command, lease.Start)
	if flushErr := flush(); flushErr != nil && err == nil {
		return nil, flushErr
	}
	return ending, err
}

// Exec runs a command in a lease that lives on after it, and passes on its output and the signals.
func Exec(ctx context.Context, c *client.Client, lease string, command client.Command, options Options) (Report, error) {
	forWorker := false
	if len(command.Args) == 0 {
		info, err := c.GetLease(ctx, lease)
		if err != nil {
			return Report{}, err
		}
		forWorker = info.GetWorker() != nil
	}
	if err := checkCommand(command, forWorker); err != nil {
		return Report{}, err
	}
	command, err := askAndAdaptToDev(ctx, c, command)
	if err != nil {
		return Report{}, err
	}
	command.Stdout, command.Stderr = options.Console.Stdout(), options.Console.Stderr()
	relay := newRelay(ctx, options.Signals)
	defer relay.abort(nil)
	go newAnnouncer(options.Console).poll(relay.alive, c, lease)
	ending, err := relay.run(command, func(ctx context.Context, command client.Command) (*client.Process, error) {
		return c.Start(ctx, lease, command)
	})
	if err != nil {
		return Report{}, err
	}
	failure := failureOf(ending)
	failure.Lease = lease
	return newReport(1, []Failure{failure}), nil
}

func resultsDir(output string, index, copies int) string {
	if copies == 1 {
		return output
	}
	return filepath.Join(output, strconv.Itoa(index))
}

// noteResults makes a copy fail if its results could not be fetched.
func (f *Failure) noteResults(err error) {
	if err == nil {
		return
	}
	if f.Status == 0 {
		f.Status = StatusSluiceFailed
	}
	f.Reason, f.plainExit = fmt.Sprintf("%s; its results could not be fetched: %v", f.Reason, err), false
}
