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
	app      *client.App
	relay    *relay
	grants   chan grant
	outcomes chan outcome
	explain  sync.Once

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
	job.Parallel = min(cmp.Or(job.Parallel, job.Copies), client.MaxUnfinishedAsks)
	if job.Copies > 1 || job.Retries > 0 {
		job.Command.Stdin = nil
	}

	s := &sweep{
		job: job, Options: options,
		app:    c.OpenAsync(job.App),
		relay:  newRelay(ctx, options.Signals),
		grants: make(chan grant), outcomes: make(chan outcome),
	}
	defer leave(s.app)
	defer s.relay.abort(nil)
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
	go s.receive(s.app.Ask(client.Request{Size: s.job.Size, Count: count, Wait: s.Wait}), count)
}

func (s *sweep) receive(ask *client.Ask, count int) {
	// In a sweep, waiting behind one's own copies is ordinary, so the reason is given only once.
	defer explainSoon(s.relay.starting, ask, s.Console, &s.explain)()
	for ; count > 0; count-- {
		lease, err := ask.Next(s.relay.starting)
		if err != nil {
			ask.Withdraw()
			s.relay.stopStarting(err)
			deliver(s.relay.alive, s.grants, grant{missing: count})
			return
		}
		deliver(s.relay.alive, s.grants, grant{lease: lease})
	}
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
	index, try := s.fresh, 0
	if len(s.retries) > 0 {
		index, try = s.retries[0].Index, s.retries[0].try+1
		s.retries = s.retries[1:]
	} else {
		s.fresh++
	}
	s.running.Add(1)
	go func() { deliver(s.relay.alive, s.outcomes, s.runCopy(granted.lease, index, try)) }()
}

func (s *sweep) record(ended outcome) {
	s.running.Add(-1)
	switch {
	case ended.Status == 0:
		s.succeeded.Add(1)
	case s.willRetry(ended):
		s.Console.Sayf("%s%s; retry %d of %d", s.naming(ended.Index), ended.Reason, ended.try+1, s.job.Retries)
		s.retries = append(s.retries, ended)
	default:
		s.failed.Add(1)
		s.failures = append(s.failures, ended.Failure)
	}
}

func (s *sweep) willRetry(ended outcome) bool {
	return ended.Status != 0 && ended.try < s.job.Retries && s.relay.starting.Err() == nil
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
