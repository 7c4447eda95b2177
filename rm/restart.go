package rm

import (
	"fmt"
	"time"

	"github.com/sluice-scheduler/sluice/api"
	"github.com/sluice-scheduler/sluice/internal/deadline"
	"github.com/sluice-scheduler/sluice/rm/store"
)

const (
	// steadyRun is how long a try must last to be started again at once, and is also the longest pause.
	steadyRun = time.Minute
	// triesKept is how many ended tries of a job that restarts are remembered.
	triesKept = 20
)

// restarter is the part of a job that has it run for ever.
type restarter struct {
	pause  time.Duration
	resume deadline.Entry[func()]
	// lastEnding is why it is not running.
	lastEnding string
}

func (j *job) restarts() bool { return j.request.GetRestart() && j.app.killed == nil }

func (j *job) paused() bool { return !j.resume.At().IsZero() }

// afterTry follows the end of a try of a job that restarts.
func (m *Manager) afterTry(j *job, l *lease) {
	if cause := l.ending.GetCause(); m.now.Sub(l.grantedAt) >= steadyRun || cause == api.Ending_PREEMPTED || cause == api.Ending_LOST {
		j.pause = 0
	} else {
		m.pauseJob(j, fmt.Sprintf("its last try ended with status %d (%v)", l.ending.GetExitCode(), cause))
	}
	tries := j.app.leases.where(everything)
	for _, old := range tries[:max(len(tries)-triesKept, 0)] {
		m.forgetLease(old)
		m.store.Delete(store.Attempts, old.id)
	}
}

func (m *Manager) pauseJob(j *job, why string) {
	j.pause = min(max(2*j.pause, shortestPause), steadyRun)
	j.lastEnding = fmt.Sprintf("it pauses for %v, since %s", j.pause, why)
	j.resume.Value = func() {
		j.app.failure = ""
		m.refill(j)
		m.finishIfIdle(j.app)
	}
	m.timers.Set(&j.resume, m.now.Add(j.pause))
}
