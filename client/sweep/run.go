// Package sweep runs copies of a command in leases and follows them to their end, as `sluice run` does.
package sweep

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sluice-scheduler/sluice/client"
	"github.com/sluice-scheduler/sluice/client/console"
)

const progressInterval = 100 * time.Millisecond

// Options is what an attached run has beyond its job.
type Options struct {
	Console *console.Console
	// Signals are passed on to the copies that run. After the first, no more start; a second SIGINT kills.
	Signals <-chan os.Signal
	// Wait, if set, is how long a copy may wait for its lease once it has been asked for.
	Wait time.Duration
	// Output, if set, is the directory that gets the results: in a subdirectory for each copy, if there are several.
	Output string
}

// sweep's fields belong to the goroutine in loop, except the atomic ones.
type sweep struct {
	job client.Job
	Options
	app       *client.App
	relay     *relay
	grants    chan grant
	outcomes  chan outcome
	explainer *explainer
	input     *input // Nil unless the command is given some.

	fresh    int       // The lowest index that has not started.
	retries  []outcome // Failed tries that will be followed by another.
	asked    int       // Leases asked for and not yet granted.
	failures []Failure

	running, succeeded, failed atomic.Int64
}

// grant is a lease, or the number of leases that will not come.
type grant struct {
	lease   *client.Lease
	missing int
}

// Run runs a job's copies as room appears, each try in a lease of its own, and passes on their output.
// Only a single copy without retries is given the command's Stdin. A copy that fails is in the report, not an error.
// One that is preempted runs again without using up a retry, unless it is in a gang or has been given input.
func Run(ctx context.Context, c *client.Client, job client.Job, options Options) (Report, error) {
	if err := check(job); err != nil {
		return Report{}, err
	}
	if options.Output != "" {
		if err := os.MkdirAll(options.Output, 0o777); err != nil {
			return Report{}, fmt.Errorf("cannot make the directory for results: %w", err)
		}
	}
	job.Copies = max(job.Copies, 1)
	if job.Parallel = min(cmp.Or(job.Parallel, job.Copies), client.MaxUnfinishedAsks); job.Gang {
		job.Parallel = job.Copies
	}

	s := &sweep{
		job: job, Options: options,
		app:    c.OpenAsync(job.App),
		relay:  newRelay(ctx, options.Signals),
		grants: make(chan grant), outcomes: make(chan outcome),
	}
	defer leave(s.app)
	defer s.relay.abort(nil)
	s.explainer = newExplainer(s.Console)
	if job.Command.Stdin != nil && job.Copies == 1 && job.Retries == 0 {
		s.input = newInput(job.Command.Stdin)
	}
	go newAnnouncer(s.Console).listen(s.relay.alive, s.app)
	if job.Copies > 1 {
		defer s.showProgress()()
	}
	if err := s.loop(); err != nil {
		return Report{}, err
	}
	return s.report()
}

func (s *sweep) loop() error {
	for {
		s.askForMore()
		if s.asked == 0 && s.running.Load() == 0 {
			return nil
		}
		select {
		case granted := <-s.grants:
			if granted.lease != nil && s.fresh == 0 {
				NoteQueue(s.Console, s.job.App.Queue, granted.lease.Info().GetQueue())
			}
			s.use(granted)
		case ended := <-s.outcomes:
			s.record(ended)
		case <-s.relay.alive.Done():
			return context.Cause(s.relay.alive)
		}
	}
}

func (s *sweep) askForMore() {
	unstarted := s.job.Copies - s.fresh + len(s.retries)
	count := min(unstarted, s.job.Parallel-int(s.running.Load())) - s.asked
	if count <= 0 || s.relay.starting.Err() != nil {
		return
	}
	s.asked += count
	request := client.Request{
		Size: s.job.Size, Count: count, Wait: s.Wait, Gang: s.job.Gang, Placement: s.job.Placement, Pool: s.job.Pool, Duration: s.job.Duration,
	}
	go s.receive(s.app.Ask(request), count)
}

func (s *sweep) receive(ask *client.Ask, count int) {
	defer s.explainer.watch(s.relay.starting, aboutAsk(s.app, ask))()
	for count > 0 {
		leases, err := s.nextToStart(ask)
		if err != nil {
			ask.Withdraw()
			s.relay.stopStarting(err)
			deliver(s.relay.alive, s.grants, grant{missing: count})
			return
		}
		for _, lease := range leases {
			deliver(s.relay.alive, s.grants, grant{lease: lease})
			count--
		}
	}
}

// nextToStart waits for one lease or for the whole gang, whose grants may arrive in several messages.
func (s *sweep) nextToStart(ask *client.Ask) ([]*client.Lease, error) {
	if s.job.Gang {
		return ask.All(s.relay.starting)
	}
	lease, err := ask.Next(s.relay.starting)
	return []*client.Lease{lease}, err
}

func deliver[T any](ctx context.Context, to chan<- T, event T) {
	select {
	case to <- event:
	case <-ctx.Done():
	}
}

func (s *sweep) use(granted grant) {
	if granted.lease == nil {
		s.asked -= granted.missing
		return
	}
	s.asked--
	if s.relay.starting.Err() != nil {
		granted.lease.Release()
		return
	}
	index, retried := s.fresh, 0
	if len(s.retries) > 0 {
		index, retried = s.retries[0].Index, s.retries[0].retried
		s.retries = s.retries[1:]
	} else {
		s.fresh++
	}
	s.running.Add(1)
	go func() { deliver(s.relay.alive, s.outcomes, s.runCopy(granted.lease, index, retried)) }()
}

func (s *sweep) record(ended outcome) {
	s.running.Add(-1)
	switch {
	case ended.Status == 0:
		s.succeeded.Add(1)
	case s.willRetry(ended):
		next := "it will run again"
		if !ended.resumable {
			ended.retried++
			next = fmt.Sprintf("retry %d of %d", ended.retried, s.job.Retries)
		}
		s.Console.Sayf("%s%s; %s", s.naming(ended.Index), ended.Reason, next)
		s.retries = append(s.retries, ended)
	default:
		s.failed.Add(1)
		s.failures = append(s.failures, ended.Failure)
	}
}

func (s *sweep) willRetry(ended outcome) bool {
	return ended.Status != 0 && (ended.resumable || ended.retried < s.job.Retries) && s.relay.starting.Err() == nil
}

func (s *sweep) naming(index int) string {
	if s.job.Copies == 1 {
		return ""
	}
	return fmt.Sprintf("copy %d: ", index)
}

func (s *sweep) report() (Report, error) {
	if cause := context.Cause(s.relay.alive); cause != nil {
		return Report{}, cause
	}
	cause := context.Cause(s.relay.starting)
	if s.fresh == 0 {
		return Report{}, cause
	}
	for _, last := range s.retries {
		s.failures = append(s.failures, last.Failure)
	}
	if s.fresh < s.job.Copies {
		unstarted := Failure{Status: StatusOf(cause), Reason: "not started: " + cause.Error()}
		for unstarted.Index = s.fresh; unstarted.Index < s.job.Copies; unstarted.Index++ {
			s.failures = append(s.failures, unstarted)
		}
	}
	return newReport(s.job.Copies, s.failures), nil
}

func (s *sweep) showProgress() (stop func()) {
	stopping := make(chan struct{})
	var shower sync.WaitGroup
	shower.Go(func() {
		defer s.Console.ShowProgress("")
		for ticks := time.Tick(progressInterval); ; {
			select {
			case <-stopping:
				return
			case <-ticks:
				s.Console.ShowProgress(fmt.Sprintf("%d of %d done, %d failed, %d running",
					s.succeeded.Load()+s.failed.Load(), s.job.Copies, s.failed.Load(), s.running.Load()))
			}
		}
	})
	return func() {
		close(stopping)
		shower.Wait()
	}
}
