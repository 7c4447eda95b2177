package fair

import (
	"fmt"
	"slices"
	"time"
)

// claimGrace is how long a claim outlasts its notices, for the part of it that Mesos must still give.
const claimGrace = 10 * time.Second

// claimFor claims room for an ask's next lease, or for a gang's every missing one. If it cannot, it changes nothing.
func (a *audit) claimFor(ask *Ask, starved *member, forMin bool) bool {
	gatherer := a.favours.gang
	if ask.Gang && gatherer != nil && gatherer != ask && gatherer.claims() || a.noRoom[ask.Size] {
		return false
	}
	missing := int64(1)
	if ask.Gang {
		if missing = ask.wanted; ask.claims() {
			missing -= int64(len(ask.holds()))
		}
	}
	claims := a.claimAll(ask, missing, starved, a.noticeFor(ask, starved, forMin))
	if claims == nil {
		return false
	}
	// A claim replaces the ask's own gathering, and any other on its node.
	a.dropGatherings(ask.holds())
	for _, h := range claims {
		a.dropGatherings(h.node.holds)
	}
	if ask.Gang && gatherer != ask {
		if gatherer != nil {
			a.unfavour(gatherer)
		}
		a.letGather(ask)
	}
	return true
}

func (a *audit) noticeFor(ask *Ask, starved *member, forMin bool) notice {
	short := "its fair share of " + a.shares.of(starved).String()
	if forMin {
		short = "its minimum of " + starved.queue.min.String()
	}
	return notice{
		at: a.now.Add(a.Notice), claimant: ask.App, forMin: forMin,
		reason: fmt.Sprintf("%s holds %v, which is below %s", starved.name(), starved.used, short),
	}
}

func (s *Scheduler) dropGatherings(holds []*hold) {
	for _, h := range slices.Clone(holds) {
		if !h.claim {
			s.dropHold(h)
		}
	}
}

// claimAll makes count claims, or none.
func (a *audit) claimAll(ask *Ask, count int64, starved *member, doom notice) (claims []*hold) {
	shortage, aside := a.effects.Shortage, a.effects.Aside
	// A gang's first victim is weighed against the whole gang.
	a.assume(ask.App, ask.Size.Times(count))
	for int64(len(claims)) < count {
		h := a.claim(ask, starved, doom)
		if h == nil {
			break
		}
		claims = append(claims, h)
	}
	switch {
	case int64(len(claims)) == count:
		return claims
	case len(claims) == 0:
		a.noRoom[ask.Size] = count == 1 && !ask.Placement.restricts()
		a.assume(ask.App, ask.Size.Times(-count))
		return nil
	}
	for _, h := range slices.Backward(claims) {
		a.cancel(h)
	}
	a.effects.Shortage, a.effects.Aside = shortage, aside
	a.recount()
	return nil
}

func (a *audit) claim(ask *Ask, starved *member, doom notice) *hold {
	node, victims := a.fewestVictims(ask, starved, doom.forMin)
	if node == nil {
		return nil
	}
	if _, claimed := node.Aside(); claimed.IsZero() {
		a.cleared = append(a.cleared, node)
	}
	h := &hold{ask: ask, node: node, claim: true, until: doom.at.Add(claimGrace)}
	a.addHold(h)
	for _, l := range victims {
		a.serial++
		winner, _ := branches(ask.App, l.App)
		doom.serial, doom.floor = a.serial, a.floor(winner, doom.forMin)
		l.notice = new(doom)
		node.victims, node.doomed = append(node.victims, l), node.doomed.Add(l.Size)
		a.assume(l.App, l.Size.Times(-1))
	}
	return h
}
