package fair

import (
	"fmt"
	"slices"
	"time"

	"github.com/sluice-scheduler/sluice/internal/resource"
)

const (
	// claimGrace is how long a claim outlasts its notices, for the part of it that Mesos must still give.
	claimGrace = 10 * time.Second
	// ceilingClaimPause keeps an ask from ending leases again and again, if the room that they leave is of no use to it.
	ceilingClaimPause = 8 * time.Minute
)

// grounds is for whom, and by what right, leases are taken.
type grounds struct {
	claimant *App
	// starved is the claimant or a queue above it. Nothing is taken from within it.
	starved *member
	forMin  bool
	// deep lets a minimum take all that one ask needs from a loser that is over its share, though fewer would bring it down to that.
	deep   bool
	reason string
}

// claimFor claims room for an ask's next lease, or for a gang's every missing one. If it cannot, it changes nothing.
func (a *audit) claimFor(ask *Ask, starved *member, forMin bool) bool {
	gatherer := a.gathering
	if ask.Gang && gatherer != nil && gatherer != ask && gatherer.claims() || a.noRoom[ask.Size] {
		return false
	}
	missing := int64(1)
	if ask.Gang {
		missing = ask.wanted
		if ask.claims() {
			missing -= int64(len(ask.holds()))
		}
	}
	g := a.groundsFor(ask, starved, forMin)
	claims := a.claimAll(ask, missing, g)
	if claims == nil && forMin {
		g.deep = true
		claims = a.claimAll(ask, missing, g)
	}
	if claims == nil {
		// Other asks of the size would fail too, unless this one failed for a limit or a wish of its own.
		a.noRoom[ask.Size] = missing == 1 && !ask.Placement.restricts() && !a.hasLimit(ask)
		return false
	}
	// A claim replaces the ask's own gathering, and any other on its node.
	a.dropGatherings(ask.holds())
	for _, h := range claims {
		if h.node != nil {
			a.dropGatherings(h.node.holds)
		}
	}
	if ask.Gang && gatherer != ask {
		if gatherer != nil {
			a.unreserve(gatherer)
		}
		a.letGather(ask)
	}
	return true
}

func (a *audit) groundsFor(ask *Ask, starved *member, forMin bool) grounds {
	short := "its fair share of " + a.shares.of(starved).Only(ask.Size).String()
	if forMin {
		short = "its minimum of " + starved.queue.min.String()
	}
	return grounds{
		claimant: ask.App, starved: starved, forMin: forMin,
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
func (a *audit) claimAll(ask *Ask, count int64, g grounds) (claims []*hold) {
	shortage, aside := a.effects.Shortage, a.effects.Aside
	var before reservation
	if ask.reserves() {
		before = *ask.reservation
	}
	heldOnly := a.ceilingBinds(a.root.reserved.claimed, ask.Size.Times(count))
	// A gang's first victim is weighed against the whole gang.
	a.assume(ask.App, ask.Size.Times(count))
	for int64(len(claims)) < count {
		h := a.claim(&victimSearch{audit: a, grounds: g, ask: ask, heldOnly: heldOnly})
		if h == nil {
			break
		}
		claims = append(claims, h)
	}
	switch {
	case int64(len(claims)) == count:
		return claims
	case len(claims) == 0:
		a.assume(ask.App, ask.Size.Times(-count))
		return nil
	}
	ask.reservation.atLimit, ask.reservation.underCeiling = before.atLimit, before.underCeiling
	for _, h := range slices.Backward(claims) {
		a.cancel(h)
	}
	a.effects.Shortage, a.effects.Aside = shortage, aside
	a.recount()
	return nil
}

// claim makes room for one lease: on a node, and under every limit above it.
func (a *audit) claim(search *victimSearch) *hold {
	node, victims, found := search.run()
	if !found {
		return nil
	}
	h := &hold{ask: search.ask, node: node, claim: true, heldOnly: search.heldOnly, until: a.now.Add(a.Notice + claimGrace)}
	a.addHold(h)
	for _, v := range victims {
		h.notices = append(h.notices, a.giveNotice(v.Lease, search.grounds))
	}
	return h
}

// claimedRoom returns the sum of an ask's claims. Gatherings come before them in its holds, for as long as it takes to replace those.
func (a *Ask) claimedRoom() resource.Vector {
	gatherings := slices.IndexFunc(a.holds(), func(h *hold) bool { return h.claim })
	if gatherings < 0 {
		return resource.Vector{}
	}
	return a.Size.Times(int64(len(a.holds()) - gatherings))
}
