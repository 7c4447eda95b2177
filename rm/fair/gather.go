package fair

import (
	"cmp"
	"slices"
	"time"

	"github.com/sluice-scheduler/sluice/internal/resource"
)

// An ask that smaller ones keep overtaking has room set aside for it: it gathers. That idles capacity, so it is bounded.
const (
	gatherAfter = 5 * time.Second
	// A gathering that got closer is followed, after a short pause, by one twice as long.
	// One that did not is followed by a pause as long as itself.
	shortestGathering = time.Minute
	longestGathering  = 8 * time.Minute
	shortPause        = 15 * time.Second
	// asideShare bounds the room held for large asks, but one may always gather. A gang is bounded by its own size.
	asideShare = 0.1

	// Bounds on the work of one review.
	asksReviewed   = 1000
	holdsPerReview = 8
	// holdsPerGang bounds the work of each placement while a gang gathers.
	holdsPerGang = 256
)

// gather ends the gatherings that are due, and starts new ones for the fairest of the asks that need them.
func (s *Scheduler) gather() {
	var aside resource.Vector
	for _, ask := range slices.Clone(s.favours.asks) {
		switch f := ask.favour; {
		case ask.claims():
		case !s.now.Before(f.until):
			s.giveUp(ask)
		default:
			if ask.Gang {
				s.holdForMembers(ask)
			}
			aside = aside.Add(ask.Size.Times(int64(len(f.holds))))
		}
	}
	looked, started := 0, 0
	s.inTurn(&s.root.member, func(ask *Ask) bool {
		if !s.waitsForRoom(ask) {
			return true
		}
		looked++
		if s.needsGathering(ask, looked == 1) && (aside.IsZero() || aside.Add(ask.Size).DominantShare(s.total) <= asideShare) {
			if started++; s.startGathering(ask) {
				aside = aside.Add(ask.Size)
			}
		}
		return looked < asksReviewed && started < holdsPerReview
	})
}

// inTurn visits the asks of running apps, in the order in which they would be served if all fitted.
func (s *Scheduler) inTurn(m *member, visit func(*Ask) bool) bool {
	if m.app != nil {
		for _, ask := range slices.SortedFunc(slices.Values(m.app.asks), byPriority) {
			if !visit(ask) {
				return false
			}
		}
		return true
	}
	for _, child := range s.contenders(m.queue) {
		if !s.inTurn(child, visit) {
			return false
		}
	}
	return true
}

// contenders returns a queue's children that want something, in their turn.
func (s *Scheduler) contenders(q *Queue) []*member {
	type ranked struct {
		*member
		rank float64
	}
	var line []ranked
	for _, child := range q.children {
		if child.waiting > 0 && (child.app == nil || child.app.running) {
			line = append(line, ranked{child, s.rankOf(child)})
		}
	}
	slices.SortFunc(line, func(a, b ranked) int { return cmp.Or(cmp.Compare(a.rank, b.rank), cmp.Compare(a.serial, b.serial)) })
	members := make([]*member, len(line))
	for i := range line {
		members[i] = line[i].member
	}
	return members
}

func (s *Scheduler) precedes(a, b *member) bool {
	return cmp.Or(cmp.Compare(s.rankOf(a), s.rankOf(b)), cmp.Compare(a.serial, b.serial)) < 0
}

// branches returns the ancestors of two apps that are siblings.
func branches(a, b *App) (ofA, ofB *member) {
	for ofA = &a.member; ofA.parent != nil; ofA = ofA.parent {
		for ofB = &b.member; ofB.parent != nil; ofB = ofB.parent {
			if ofA.parent == ofB.parent {
				return ofA, ofB
			}
		}
	}
	return nil, nil
}

func (s *Scheduler) needsGathering(ask *Ask, first bool) bool {
	switch f := ask.favour; {
	case len(ask.holds()) > 0 || ask.holdsOut():
		return false
	case s.now.Sub(ask.since) < gatherAfter, f != nil && s.now.Before(f.pausedUntil), ask.Gang && s.favours.gang != nil:
		return false
	}
	return s.overtaken(ask) || first && s.othersHoldRoom(ask)
}

// overtaken reports whether the last ask to be served was behind this one, and got in by being easier to place.
func (s *Scheduler) overtaken(ask *Ask) bool {
	last := s.lastServed
	if last == nil || last == ask || !s.lastServedAt.After(ask.since) || ask.Size.Fits(last.Size) && !ask.Gang && !ask.Placement.restricts() {
		return false
	}
	if last.App == ask.App {
		return byPriority(ask, last) < 0
	}
	// An app that has ended would have nothing to its name, and a stream of those must not starve the ask either.
	ours, theirs := branches(ask.App, last.App)
	return s.precedes(ours, theirs) || ours.used.IsZero()
}

// othersHoldRoom reports whether Mesos offers part of what an ask needs, while other frameworks have the rest.
// Their small tasks would overtake it too.
func (s *Scheduler) othersHoldRoom(ask *Ask) bool {
	for node := range s.allowedNodes(ask) {
		if !node.room.Declined.Min(ask.Size).IsZero() && ask.Size.Fits(node.size) && !node.size.Beyond(node.room.gettable().Add(node.room.Withheld)).Min(ask.Size).IsZero() {
			return true
		}
	}
	return false
}

// startGathering reports whether it set room aside on a node.
func (s *Scheduler) startGathering(ask *Ask) bool {
	if ask.Gang {
		if reason, _ := s.NeverFits(ask, ask.wanted); reason == "" && !s.shutOut(ask) {
			s.letGather(ask)
			// It first takes all the room there is, so only what comes later counts as getting closer.
			ask.favour.shortfall = float64(ask.wanted - int64(len(s.rehearse(ask))))
		}
		return false
	}
	spots := s.spots(ask, 1)
	if len(spots) == 0 {
		return false
	}
	node := slices.MinFunc(spots, byPromise).node
	s.addHold(&hold{ask: ask, node: node})
	f := ask.favour
	f.span = cmp.Or(f.span, shortestGathering)
	f.until, f.shortfall = s.now.Add(f.span), node.shortfall(ask.Size)
	return true
}

// holdForMembers sets room aside for all that a gathering gang lacks. One member at a time, it would run out of time.
func (s *Scheduler) holdForMembers(gang *Ask) {
	missing := min(gang.wanted, holdsPerGang) - int64(len(gang.holds()))
	if missing <= 0 {
		return
	}
	spots := s.spots(gang, missing)
	slices.SortStableFunc(spots, byPromise)
	for _, at := range spots[:min(int64(len(spots)), missing)] {
		s.addHold(&hold{ask: gang, node: at.node})
	}
}

func (s *Scheduler) letGather(gang *Ask) {
	f := s.addFavour(gang)
	f.span = cmp.Or(f.span, shortestGathering)
	s.favours.gang, f.until = gang, s.now.Add(f.span)
	s.unpark(gang)
	s.effects.Shortage = true
}

func (s *Scheduler) giveUp(ask *Ask) {
	f, shortfall := ask.favour, float64(ask.wanted)
	if !ask.Gang {
		f.fruitless, shortfall = f.holds[0].node, f.holds[0].node.shortfall(ask.Size)
	}
	s.unfavour(ask)
	f.pausedUntil = s.now.Add(f.span)
	if shortfall < f.shortfall {
		f.pausedUntil, f.span, f.fruitless = s.now.Add(shortPause), min(2*f.span, longestGathering), nil
	}
}
