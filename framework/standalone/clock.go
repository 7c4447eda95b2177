package standalone

import "time"

// clock lets tests replay a minute of recorded traffic in an instant.
type clock interface {
	Now() time.Time
	AfterFunc(time.Duration, func()) timer
}

type timer interface{ Stop() bool }

type wallClock struct{}

func (wallClock) Now() time.Time                            { return time.Now() }
func (wallClock) AfterFunc(d time.Duration, f func()) timer { return time.AfterFunc(d, f) }

// lockedTimer is stopped under the cluster's lock, so it cannot fire late, as a bare timer waiting for that lock can.
type lockedTimer struct {
	timer
	stopped bool
}

func (t *lockedTimer) Stop() bool {
	t.stopped = true
	return t.timer.Stop()
}

// after runs f under the lock once d has passed, unless the timer was stopped or the cluster closed.
func (c *Cluster) after(d time.Duration, f func()) timer {
	t := &lockedTimer{}
	t.timer = c.cfg.clock.AfterFunc(d, func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		if !t.stopped && !c.closed {
			f()
		}
	})
	return t
}

func stop(t timer) {
	if t != nil {
		t.Stop()
	}
}

func (c *Cluster) timestamp() *float64 {
	return new(float64(c.cfg.clock.Now().UnixMicro()) / 1e6)
}

// seconds converts a duration from the wire, capped at a year so that it cannot overflow.
func seconds(s float64) time.Duration {
	return time.Duration(min(s, 365*24*60*60) * float64(time.Second))
}
