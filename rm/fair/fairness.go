package fair

import (
	"cmp"
	"slices"
)

// hog is an app with more than its share.
type hog struct {
	*App
	// ratio is what it will have once its victims have gone, over its share.
	ratio float64
}

// mayTake reports whether a lease, with its gang if it has one, may go for a claim that the audit already counts.
//
// Where the two branches of the tree part, the loser must keep its share or end up no worse off than the winner.
// So it can never take the room back, and nothing flaps. A minimum may cut deeper, but not into another minimum.
func (a *audit) mayTake(l *Lease, g *grounds) bool {
	if l.notice != nil || l.Owner == nil || l.App.within(g.starved) {
		return false
	}
	winner, loser := branches(g.claimant, l.App)
	return !a.hasItsShare(winner) && a.canSpare(l, loser, a.floor(winner, g.forMin), g.deep)
}

// heldRatio is how many times its share a member holds now, whatever is claimed or under notice.
func (a *audit) heldRatio(m *member) float64 { return ratio(m.counted(m.used), a.shares.of(m)) }

func (a *audit) hasItsShare(m *member) bool { return a.heldRatio(m) >= 1 }

// floor is the part of its share that a loser must be left with.
func (a *audit) floor(winner *member, forMin bool) float64 {
	if forMin {
		return 0
	}
	return min(1, a.ratio(winner))
}

// canSpare reports whether all from a lease's app up to loser are over their shares, and keep enough without it.
func (a *audit) canSpare(l *Lease, loser *member, floor float64, deep bool) bool {
	loss := l.loss().Times(-1)
	for m := &l.App.member; m != loser.parent; m = m.parent {
		if a.ratio(m) <= 1 && (!deep || a.heldRatio(m) <= 1) {
			return false
		}
		if q := m.queue; q != nil && a.ratioWith(m, loss) < 1 && a.minFilled(q, a.use(m).Add(loss)) < 1 {
			return false
		}
	}
	return !l.App.Queue.settings.Protected && a.ratioWith(loser, loss) >= floor
}

// greediestFirst returns the apps that victims may be taken from.
func (a *audit) greediestFirst(deep bool) []hog {
	if a.hogs == nil {
		a.hogs = []hog{}
		a.listHogs(a.root)
	}
	for i := range a.hogs {
		a.hogs[i].ratio = a.ratio(&a.hogs[i].member)
	}
	a.work -= len(a.hogs)
	slices.SortFunc(a.hogs, func(x, y hog) int { return cmp.Or(cmp.Compare(y.ratio, x.ratio), cmp.Compare(y.serial, x.serial)) })
	if over := slices.IndexFunc(a.hogs, func(h hog) bool { return h.ratio <= 1 }); over >= 0 && !deep {
		return a.hogs[:over]
	}
	return a.hogs
}

func (a *audit) listHogs(q *Queue) {
	for _, child := range q.children {
		switch {
		case child.used.IsZero():
		case child.queue != nil:
			a.listHogs(child.queue)
		case !q.settings.Protected && max(a.ratio(child), a.heldRatio(child)) > 1:
			a.hogs = append(a.hogs, hog{App: child.app})
		}
	}
}
