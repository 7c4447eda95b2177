package simulation

import (
	"fmt"
	"io"
	"math/rand/v2"
	"runtime/debug"
	"slices"
	"time"

	"google.golang.org/protobuf/encoding/prototext"
	"google.golang.org/protobuf/proto"

	"github.com/sluice-scheduler/sluice/internal/deadline"
)

// simWorld is one run of the simulation: a real manager among models of all that it talks to.
// docs/project/testing.md describes it.
type simWorld struct {
	*rand.Rand
	began, now time.Time
	events     deadline.Queue[func()]
	// stormy is set for as long as there are faults, and new work.
	stormy bool

	setup   simSetup
	disk    *simDisk
	manager *simManager
	outer   simOuter
	agents  []*simAgent
	nodes   []*simNode
	clients []*simClient
	users   *simUsers
	checker *simChecker

	trace   io.Writer
	reached map[string]int
	failure string
}

// The phases of a run.
const (
	simStorm = 80 * time.Second
	// simPatience bounds each phase after the storm. It has room for a node's cutoff and a pool's longest pause.
	simPatience = 15 * time.Minute
)

// run returns the first broken invariant, or "".
func (w *simWorld) run() (failure string) {
	defer func() {
		if cause := recover(); cause != nil {
			failure = fmt.Sprintf("Panic: %v\n%s", cause, debug.Stack())
		}
		if w.manager != nil {
			w.manager.stop()
		}
	}()
	w.boot()
	w.outer.tick()
	w.repeat(600*time.Millisecond, w.work)
	if w.setup.faultEvery > 0 {
		w.repeat(w.setup.faultEvery, w.fault)
	}
	w.runFor(simStorm)

	w.logf("world: the storm is over")
	w.stormy = false
	w.runUntil("Served", simPatience, w.unserved)
	w.logf("world: some work does not let up")
	w.stayBesideOldBlocks()
	w.overtake()
	w.needTheWholeQuota()
	w.logf("world: everybody leaves")
	w.runUntil("Returned", simPatience, w.leave)
	return w.failure
}

func (w *simWorld) runFor(span time.Duration) {
	end := w.now.Add(span)
	for w.failure == "" && w.events.Next().Before(end) {
		w.now = w.events.Next()
		for event := range w.events.Due(w.now) {
			event()
		}
	}
	w.now = end
}

// runUntil goes on until nothing is left.
func (w *simWorld) runUntil(invariant string, patience time.Duration, left func() string) {
	for end := w.now.Add(patience); w.failure == ""; {
		w.runFor(3 * time.Second)
		switch what := left(); {
		case what == "":
			return
		case w.now.After(end):
			w.fail(invariant, "after %v with no faults, %s", patience, what)
		}
	}
}

func (w *simWorld) at(when time.Time, event func()) {
	w.events.Set(&deadline.Entry[func()]{Value: event}, when)
}

func (w *simWorld) after(span time.Duration, event func()) { w.at(w.now.Add(span), event) }

// repeat has an event happen throughout the storm, at random intervals.
func (w *simWorld) repeat(mean time.Duration, event func()) {
	w.after(time.Duration(w.ExpFloat64()*float64(mean)), func() {
		if w.stormy {
			event()
			w.repeat(mean, event)
		}
	})
}

func (w *simWorld) upTo(span time.Duration) time.Duration {
	return 1 + time.Duration(w.Int64N(int64(span)))
}

func (w *simWorld) oneIn(n int) bool { return w.IntN(n) == 0 }

func (w *simWorld) since(t time.Time) time.Duration { return w.now.Sub(t) }

// simPick returns one of a list, or the zero value.
func simPick[T any](w *simWorld, list ...T) (picked T) {
	if len(list) > 0 {
		picked = list[w.IntN(len(list))]
	}
	return picked
}

func simWhere[T any](list []T, keep func(T) bool) []T {
	return slices.DeleteFunc(slices.Clone(list), func(item T) bool { return !keep(item) })
}

// simFind returns the first that matches, or the zero value.
func simFind[T any](list []T, match func(T) bool) (found T) {
	if at := slices.IndexFunc(list, match); at >= 0 {
		found = list[at]
	}
	return found
}

// simText puts off writing a message until a trace needs it.
func simText(message proto.Message) fmt.Stringer { return simMessage{message} }

type simMessage struct{ proto.Message }

func (m simMessage) String() string { return prototext.MarshalOptions{}.Format(m.Message) }

func (w *simWorld) logf(format string, args ...any) {
	if w.trace != nil {
		_, _ = fmt.Fprintf(w.trace, "%10.6f %s\n", w.since(w.began).Seconds(), fmt.Sprintf(format, args...))
	}
}

// reach counts a state that some run must come to.
func (w *simWorld) reach(state string) { w.reached[state]++ }

func (w *simWorld) fail(invariant, format string, args ...any) {
	if w.failure == "" {
		w.failure = fmt.Sprintf("%s: at %.3f s, %s", invariant, w.since(w.began).Seconds(), fmt.Sprintf(format, args...))
		w.logf("BROKEN %s", w.failure)
	}
}

// simLateness is the most that a message is delayed.
const simLateness = 500 * time.Millisecond

// simPipe is one direction of a stream. It keeps order, and loses nothing unless it is cut.
type simPipe struct {
	w    *simWorld
	last time.Time
	// A closed pipe takes no more, and a lost one does not deliver what it has taken.
	closed, lost bool
}

func (p *simPipe) send(deliver func()) {
	if p.closed {
		return
	}
	delay := p.w.upTo(2 * time.Millisecond)
	if p.w.stormy && p.w.oneIn(p.w.setup.lateOneIn) {
		delay = p.w.upTo(simLateness)
	}
	p.stall(delay)
	p.w.at(p.last, func() {
		if !p.lost {
			deliver()
		}
	})
}

// stall holds back whatever is sent from now on.
func (p *simPipe) stall(span time.Duration) {
	p.last = p.last.Add(1)
	if p.last.Before(p.w.now.Add(span)) {
		p.last = p.w.now.Add(span)
	}
}

// cut closes the pipe, with or without what is on its way. The reader finds out within some time.
func (p *simPipe) cut(within time.Duration, noticed func()) {
	if !p.closed {
		p.closed, p.lost = true, p.w.oneIn(2)
		p.stall(p.w.upTo(within))
		p.w.at(p.last, noticed)
	}
}

// simStream is a connection to one run of the manager.
type simStream struct {
	manager  *simManager
	up, down simPipe
	openedAt time.Time
	// These run as each end finds the stream broken.
	managerNotices, peerNotices func()
}

func (m *simManager) newStream() *simStream {
	s := &simStream{manager: m, up: simPipe{w: m.w}, down: simPipe{w: m.w}, openedAt: m.w.now}
	m.streams = append(m.streams, s)
	return s
}

// post sends an event to the manager's loop.
func (s *simStream) post(event func()) { s.up.send(func() { s.manager.deliver(event) }) }

func (s *simStream) cut(within time.Duration) {
	if s != nil {
		s.up.cut(within, func() { s.manager.deliver(s.managerNotices) })
		s.down.cut(within, s.peerNotices)
	}
}

// hangUp is the manager's closing of a stream, behind all that it has sent.
func (s *simStream) hangUp() {
	s.down.send(func() { s.cut(time.Millisecond) })
}

// steadyFor returns how long the stream has been whole.
func (s *simStream) steadyFor() time.Duration {
	if s == nil || s.up.closed {
		return 0
	}
	return s.up.w.since(s.openedAt)
}
