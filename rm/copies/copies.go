// Package copies says what has become of each copy of a job, attached or detached. It changes nothing.
package copies

import (
	"github.com/sluice-scheduler/sluice/api"
	"github.com/sluice-scheduler/sluice/internal/jobapi"
	"github.com/sluice-scheduler/sluice/internal/jobstate"
	"github.com/sluice-scheduler/sluice/internal/stopping"
	"github.com/sluice-scheduler/sluice/rm/ledger"
)

// A Job is the owner of an app that runs copies of a command.
type Job interface {
	// Rules has no Copies if the app turns out to be no job.
	Rules() jobstate.Rules
	Copy(index int) Copy
}

// Copy is what a job knows of one of its copies.
type Copy struct {
	Index int
	Line  []byte
	// Lease and Attempt are of its latest try. They are nil if it has had none, or that is Forgotten.
	Lease     *ledger.Lease
	Attempt   *api.Attempt
	Forgotten bool
	// Due says that it is to start afresh, whatever became of that try.
	Due bool
}

// Of returns the job that an app runs, or nil.
func Of(a *ledger.App) Job {
	if job, isJob := a.Owner.(Job); isJob && job.Rules().Copies > 0 {
		return job
	}
	return nil
}

// State returns the state of a copy of an app's job.
func State(a *ledger.App, rules jobstate.Rules, c Copy) api.Copy_State {
	goesOn := a.Live() && a.Killed == nil
	switch {
	case c.Forgotten:
		return api.Copy_UNKNOWN
	case goesOn && c.Due:
		return api.Copy_WAITING
	case c.Lease == nil:
		return api.Copy_SKIPPED
	case c.Lease.Live():
		return api.Copy_RUNNING
	}
	switch outcome := stopping.OutcomeOf(c.Lease.Ending); {
	case goesOn && rules.MayRunAgain(jobapi.TryOf(c.Attempt), outcome):
		return api.Copy_WAITING
	case outcome == jobstate.Succeeded:
		return api.Copy_SUCCEEDED
	}
	return api.Copy_FAILED
}

// A Filter chooses copies.
type Filter func(Copy, api.Copy_State) bool

// Scan goes through the copies once for each of the passes, and calls found for those that it chooses and the page has room for.
// A page's After counts the copies that have been looked at, over all passes.
func Scan(a *ledger.App, page *ledger.Page, passes []Filter, found func(Copy, api.Copy_State)) {
	job := Of(a)
	rules := job.Rules()
	count := uint64(rules.Copies)
	for effort := page.Effort; page.After < count*uint64(len(passes)); page.After++ {
		if effort == 0 {
			return
		}
		effort--
		keep, c := passes[page.After/count], job.Copy(int(page.After%count))
		if state := State(a, rules, c); keep(c, state) {
			if page.Room == 0 {
				page.Full = true
				return
			}
			page.Room--
			found(c, state)
		}
	}
	page.After = 0
}

// Progress is the part of an app's description that counts its copies.
func Progress(count int, status *api.JobStatus) *api.JobProgress {
	progress := &api.JobProgress{Copies: uint32(count), Succeeded: status.GetSucceeded(), Failed: status.GetFailed()}
	if status != nil {
		progress.FirstFailed = status.FirstFailed
	}
	return progress
}
