package rm

import (
	"slices"
	"time"

	"github.com/sluice-scheduler/sluice/api"
	"github.com/sluice-scheduler/sluice/internal/deadline"
	"github.com/sluice-scheduler/sluice/internal/mailbox"
)

// requestsInFlight is how many of a stream's batches may be unanswered. A client that does not
// read its answers is not read from either, so it costs only itself.
const requestsInFlight = 64

// grantHold is the longest that a busy manager keeps a grant from its client.
const grantHold = 200 * time.Millisecond

type noticeKind uint8

const (
	welcomeNotice noticeKind = iota
	grantedNotice
	changedNotice
	endedNotice
	closedNotice
	waitingNotice
	preemptNotice
	// coveredNotice says that an each-node ask has a lease on every agent known. Only Acquire heeds it.
	coveredNotice
	// answeredNotice follows the answers to one or more requests.
	answeredNotice
	// These two end the stream.
	appEndedNotice
	hangUpNotice
)

// notice is cheap to make on the loop. The session's writer turns it into part of a message.
type notice struct {
	kind       noticeKind
	id         string
	lease      leaseView
	ending     *api.Ending
	welcome    *api.Welcome
	closed     *api.AskClosed
	waiting    *api.AskWaiting
	preemption *api.Preemption
	// In an answeredNotice: how many requests, and their highest sync.
	requests int
	sync     uint64
	// stored keeps the notice from its client until the store has caught up.
	stored bool
	// moreFollow is set in a grant whose ask has other leases on their way.
	moreFollow bool
	err        error
}

func grantNotice(l *lease) notice { return notice{kind: grantedNotice, lease: l.view(true)} }

func changeNotice(l *lease) notice { return notice{kind: changedNotice, lease: l.view(true)} }

// session is one stream of one app.
type session struct {
	outbox  *mailbox.Mailbox[notice]
	backlog *backlog
	// terse says that its client fills in what a response repeats.
	terse bool

	// The rest belongs to the loop. app is nil before the hello and after the hang-up.
	app   *app
	batch []notice
	// answered and last go out behind everything else in the step.
	answered notice
	last     *notice
	// busy says that it is in busySessions, and pressing that its batch is not to be held.
	busy, pressing bool
	due            deadline.Entry[func()]
}

func newSession() *session { return &session{outbox: mailbox.New[notice]()} }

func (s *session) flush() {
	if s.answered.requests > 0 {
		s.answered.kind = answeredNotice
		s.batch = append(s.batch, s.answered)
	}
	if s.last != nil {
		s.batch = append(s.batch, *s.last)
	}
	s.backlog.add(len(s.batch))
	s.batch, s.answered, s.last, s.busy, s.pressing = reusable(s.outbox.Hand(s.batch)), notice{}, nil, false, false
}

func (m *Manager) markBusy(s *session, pressing bool) {
	if s.pressing = s.pressing || pressing; !s.busy && (s.pressing || s.due.At().IsZero()) {
		s.busy = true
		m.busySessions = append(m.busySessions, s)
	}
}

// answer sends a session's batch. Only a part of an ask's leases may wait, and only past promptMessages a second:
// each node that joins a burst would otherwise cost a message to every app that it has a lease for.
func (m *Manager) answer(s *session) {
	if !s.pressing && !m.grantPace.AllowN(m.now, 1) {
		s.busy, s.due.Value = false, func() { m.markBusy(s, true) }
		m.timers.Set(&s.due, m.now.Add(grantHold))
		return
	}
	m.timers.Set(&s.due, time.Time{})
	s.flush()
}

// tell sends to an app if it has a stream. If not, its next hello shows what it missed.
func (m *Manager) tell(a *app, n notice) {
	if s := a.session; s != nil {
		s.batch = append(s.batch, n)
		m.markBusy(s, !n.moreFollow)
	}
}

func (m *Manager) hangUp(s *session, last notice) {
	s.last = &last
	m.markBusy(s, true)
	s.app.session, s.app = nil, nil
}

func (m *Manager) serveRequest(s *session, request *api.SessionRequest) {
	a := s.app
	if a == nil {
		return
	}
	s.answered.requests++
	s.answered.sync = max(s.answered.sync, request.GetSync())
	m.markBusy(s, true)
	if len(request.GetRelease()) > 0 {
		ending := m.released()
		for _, id := range request.GetRelease() {
			m.releaseHeld(a, id, ending)
		}
	}
	for _, wish := range request.GetAsks() {
		if id := wish.GetId(); id > a.lastAsk {
			a.lastAsk = id
			m.enterAsk(a, wish, askCount(wish), 0)
		} else if id == 0 {
			m.tellRefusal(a, id, "an ask's id must be above zero")
		}
	}
	for _, id := range request.GetWithdraw() {
		if k := a.asks[id]; k != nil {
			m.withdraw(k)
		}
	}
	if len(request.GetExplain()) > 0 {
		m.afterStep = append(m.afterStep, func() {
			for _, id := range slices.Compact(slices.Sorted(slices.Values(request.GetExplain()))) {
				if k := a.asks[id]; k != nil {
					m.tell(a, notice{kind: waitingNotice, waiting: m.describeWait(k)})
				}
			}
		})
	}
	if request.GetGoodbye() {
		m.windUp(a, (*lease).tethered, m.released())
		m.hangUp(s, notice{kind: hangUpNotice})
		m.finishIfIdle(a)
	}
}

func (m *Manager) released() *api.Ending {
	return m.ending(api.Ending_RELEASED, "released by its owner")
}

func (m *Manager) releaseHeld(a *app, id string, ending *api.Ending) {
	if l := m.leases.byID[id]; l != nil && l.app == a {
		m.release(l, ending)
	} else if a.claims[id] != nil {
		a.dropClaim(id)
		m.tell(a, notice{kind: endedNotice, id: id, ending: ending})
	}
}

// detach notes that a stream has ended without a goodbye.
func (m *Manager) detach(s *session) {
	a := s.app
	if a == nil {
		return
	}
	a.session, s.app = nil, nil
	m.dropAsks(a)
	if len(a.claims) > 0 || a.leases.has((*lease).tethered) {
		m.timers.Set(&a.grace, m.now.Add(m.config.ClientGrace))
	}
	m.finishIfIdle(a)
}
