package fair

import (
	"cmp"
	"slices"
	"time"

	"github.com/sluice-scheduler/sluice/internal/resource"
)

// notice dooms a lease for the sake of an app.
type notice struct {
	at        time.Time
	reason    string
	claimant  *App
	forMin    bool
	announced bool
	// floor is as it was when the notice was given. Later claims would raise it.
	floor float64
	// serial is the order in which notices were given.
	serial uint64
}

// reviseClaims judges every notice afresh, since an owner may have given back other leases.
func (a *audit) reviseClaims() {
	a.countClaims()
	// Each loss changes whether the next is fair, so another order could withdraw a notice only for it to be given again.
	victims := a.victims()
	slices.SortFunc(victims, func(x, y *Lease) int { return cmp.Compare(x.notice.serial, y.notice.serial) })
	for _, l := range victims {
		if a.stillFair(l) {
			a.assume(l.App, l.Size.Times(-1))
		} else {
			a.withdraw(l)
		}
	}
	for _, node := range a.cleared {
		for _, h := range slices.Backward(slices.Clone(node.holds)) {
			if slices.Contains(node.holds, h) && (a.now.After(h.until) || !node.aside.Fits(node.prospect())) {
				a.abandon(h)
			}
		}
		a.reprieve(node)
	}
	a.recount()
}

// stillFair is mayTake, but for what the claims themselves have brought about. That would undo them, only for them to be made again.
func (a *audit) stillFair(l *Lease) bool {
	winner, loser := branches(l.notice.claimant, l.App)
	gathering := a.favours.gang != nil && a.favours.gang.App.within(winner)
	return (gathering || !a.hasItsShare(winner)) && a.canSpare(l, loser, l.notice.floor)
}

// countClaims starts the audit over, with the claims counted as won and no lease yet counted as gone.
func (a *audit) countClaims() {
	clear(a.shift)
	a.cleared = nil
	// A gang may yet give back what it has gathered, so nothing that runs may be lost on account of that.
	if gang := a.favours.gang; gang != nil && !gang.claims() {
		for l := gang.App.newest; l != nil && a.work > 0; l = l.older {
			if a.work--; l.Owner == nil {
				a.assume(l.App, l.Size.Times(-1))
			}
		}
	}
	for _, ask := range a.favours.asks {
		for _, h := range ask.holds() {
			if a.work--; h.claim {
				a.assume(ask.App, ask.Size)
				if h == h.node.holds[0] {
					a.cleared = append(a.cleared, h.node)
				}
			}
		}
	}
}

// recount brings the audit up to date after claims were dropped, and their victims spared.
func (a *audit) recount() {
	a.countClaims()
	for _, l := range a.victims() {
		a.assume(l.App, l.Size.Times(-1))
	}
}

func (a *audit) victims() (all []*Lease) {
	for _, node := range a.cleared {
		all = append(all, node.victims...)
	}
	return all
}

// announce reports the notices that are new, and those that have run out. It comes last in a review, when none can change.
func (a *audit) announce() {
	a.countClaims()
	for _, l := range a.victims() {
		if !l.notice.announced {
			l.notice.announced = true
			a.effects.Notices = append(a.effects.Notices, l)
		} else if !a.now.Before(l.notice.at) {
			a.effects.Evictions = append(a.effects.Evictions, l)
		}
	}
}

// abandon drops a hold that cannot be made good. Part of a gang is no use, so all its claims go together.
func (s *Scheduler) abandon(h *hold) {
	if h.ask.Gang && h.claim {
		s.unfavour(h.ask)
	} else {
		s.cancel(h)
	}
}

// prospect is the room that a node will have once its victims have gone.
func (n *Node) prospect() resource.Vector { return n.room.gettable().Add(n.doomed).Beyond(n.used) }

// reprieve withdraws the notices on a node that its claims can do without, the latest first.
func (s *Scheduler) reprieve(node *Node) {
	for i := len(node.victims) - 1; i >= 0; i-- {
		if _, claimed := node.Aside(); claimed.Fits(node.prospect().Beyond(node.victims[i].Size)) {
			s.withdraw(node.victims[i])
		}
	}
}

func (s *Scheduler) withdraw(l *Lease) {
	if l.notice.announced {
		s.effects.Notices = append(s.effects.Notices, l)
	}
	l.Node.spare(l)
}

// spare takes a lease off the node's victims.
func (n *Node) spare(l *Lease) {
	n.victims = slices.DeleteFunc(n.victims, func(other *Lease) bool { return other == l })
	n.doomed, l.notice = n.doomed.Sub(l.Size), nil
}
