package fair

import (
	"cmp"
	"slices"

	"github.com/sluice-scheduler/sluice/internal/resource"
)

const (
	// nodesCompared is how many nodes are searched for a better answer, once there is one of two victims or more.
	nodesCompared = 256
	// stepsPerNode bounds the exact search on a node. Past it, the greedy answer stands.
	stepsPerNode = 2000
)

// hog is an app with more than its share.
type hog struct {
	*App
	ratio float64
}

// mayTake reports whether a lease may go for the sake of an app, whose claim the audit already counts.
//
// Where the two branches of the tree part, the loser must keep its share or end up no worse off than the winner.
// So it can never take the room back, and nothing flaps. A minimum may cut deeper, but not into another minimum.
func (a *audit) mayTake(l *Lease, claimant *App, forMin bool) bool {
	if l.App == claimant || l.Owner == nil {
		return false
	}
	winner, loser := branches(claimant, l.App)
	return !a.hasItsShare(winner) && a.canSpare(l, loser, a.floor(winner, forMin))
}

func (a *audit) hasItsShare(m *member) bool { return ratio(m.counted(m.used), a.shares.of(m)) >= 1 }

// floor is the part of its share that a loser must be left with.
func (a *audit) floor(winner *member, forMin bool) float64 {
	if forMin {
		return 0
	}
	return min(1, a.ratio(winner))
}

// canSpare reports whether all from a lease's app up to loser are over their shares, and keep enough without it.
func (a *audit) canSpare(l *Lease, loser *member, floor float64) bool {
	loss := l.Size.Times(-1)
	for m := &l.App.member; m != loser.parent; m = m.parent {
		if q := m.queue; a.ratio(m) <= 1 || q != nil && a.ratioWith(m, loss) < 1 && a.minFilled(q, a.use(m).Add(loss)) < 1 {
			return false
		}
	}
	return !l.App.Queue.settings.Protected && a.ratioWith(loser, loss) >= floor
}

// fewestVictims finds the node where the fewest leases must go for an ask to fit, taking from the greediest first.
func (a *audit) fewestVictims(ask *Ask, starved *member, forMin bool) (best *Node, fewest []*Lease) {
	eligible := func(l *Lease) bool {
		return l.notice == nil && !l.App.within(starved) && a.mayTake(l, ask.App, forMin)
	}
	// What earlier victims leave over costs no more victims.
	for _, node := range slices.Backward(a.cleared) {
		if a.work--; a.deficit(node, ask).IsZero() && ask.Placement.allows(node) {
			return node, nil
		}
	}
	seen := map[*Node]bool{}
	for _, h := range a.greediestFirst() {
		if h.ratio <= 1 || a.work <= 0 {
			break
		}
		for l := h.newest; l != nil && a.work > 0; l = l.older {
			if a.work--; seen[l.Node] || !eligible(l) {
				continue
			}
			seen[l.Node] = true
			if !ask.Placement.allows(l.Node) || !ask.Size.Fits(l.Node.room.gettable()) {
				continue
			}
			if victims, ok := a.victimsOn(l.Node, a.deficit(l.Node, ask), eligible); ok && (best == nil || len(victims) < len(fewest)) {
				best, fewest = l.Node, victims
			}
			if best != nil && (len(fewest) <= 1 || len(seen) >= nodesCompared) {
				return best, fewest
			}
		}
	}
	return best, fewest
}

func (a *audit) deficit(node *Node, ask *Ask) resource.Vector {
	_, claimed := node.Aside()
	deficit := ask.Size.Beyond(node.prospect().Beyond(claimed))
	// Outside load can leave a node with more leases than room, and freeing that much gains nothing yet.
	for name, excess := range node.used.Beyond(node.room.gettable().Add(node.doomed)).All {
		if ask.Size.Get(name) > 0 {
			deficit = deficit.Add(resource.Of(name, excess))
		}
	}
	return deficit
}

func (a *audit) greediestFirst() []hog {
	if a.hogs == nil {
		a.hogs = []hog{}
		a.listHogs(a.root)
	}
	for i := range a.hogs {
		a.hogs[i].ratio = a.ratio(&a.hogs[i].member)
	}
	a.work -= len(a.hogs)
	slices.SortFunc(a.hogs, func(x, y hog) int { return cmp.Or(cmp.Compare(y.ratio, x.ratio), cmp.Compare(y.serial, x.serial)) })
	return a.hogs
}

func (a *audit) listHogs(q *Queue) {
	for _, child := range q.children {
		switch {
		case child.used.IsZero():
		case child.queue != nil:
			a.listHogs(child.queue)
		case !q.settings.Protected && a.ratio(child) > 1:
			a.hogs = append(a.hogs, hog{App: child.app})
		}
	}
}

// victimsOn returns the fewest of a node's leases that cover a deficit.
func (a *audit) victimsOn(node *Node, deficit resource.Vector, eligible func(*Lease) bool) ([]*Lease, bool) {
	a.work -= len(node.leases)
	candidates := slices.DeleteFunc(slices.Clone(node.leases), func(l *Lease) bool { return l.Size.Min(deficit).IsZero() || !eligible(l) })
	// Among equals: spare masters and gangs, take from the greediest, and waste the least room and then the least work.
	slices.SortFunc(candidates, func(x, y *Lease) int {
		return cmp.Or(
			compareBool(x.Master, y.Master),
			compareBool(x.Gang, y.Gang),
			cmp.Compare(a.ratio(&y.App.member), a.ratio(&x.App.member)),
			cmp.Compare(x.Size.DominantShare(deficit), y.Size.DominantShare(deficit)),
			cmp.Compare(y.serial, x.serial))
	})
	search := victimSearch{audit: a, eligible: eligible, steps: stepsPerNode}
	victims, found := search.greedy(candidates, deficit)
	limit := len(candidates)
	if found {
		limit = len(victims) - 1
	}
	for count := 2; count <= limit && search.steps > 0; count++ {
		if exact, ok := search.exactly(count, candidates, deficit); ok {
			victims, found = exact, true
			break
		}
	}
	a.work -= stepsPerNode - search.steps
	return victims, found
}

func compareBool(a, b bool) int {
	switch {
	case a == b:
		return 0
	case a:
		return 1
	}
	return -1
}

// victimSearch tries leases as if they were gone, since each loss changes whether the next is fair.
type victimSearch struct {
	*audit
	eligible func(*Lease) bool
	steps    int
}

// greedy takes, each time, the lease that covers the most of what is left.
func (v *victimSearch) greedy(candidates []*Lease, deficit resource.Vector) (victims []*Lease, found bool) {
	defer func() {
		for _, l := range victims {
			v.assume(l.App, l.Size)
		}
	}()
	candidates = slices.Clone(candidates)
	for !deficit.IsZero() {
		best, most := -1, 0.0
		for i, l := range candidates {
			var covered float64
			for name, lacking := range deficit.All {
				covered += min(float64(l.Size.Get(name))/float64(lacking), 1)
			}
			if covered > most && v.eligible(l) {
				best, most = i, covered
			}
		}
		if v.work -= len(candidates) / 16; best < 0 {
			return victims, false
		}
		l := candidates[best]
		v.assume(l.App, l.Size.Times(-1))
		victims, deficit, candidates = append(victims, l), deficit.Beyond(l.Size), slices.Delete(candidates, best, best+1)
	}
	return victims, true
}

// exactly looks for up to count leases that cover the deficit, in an order in which each may go.
func (v *victimSearch) exactly(count int, candidates []*Lease, deficit resource.Vector) ([]*Lease, bool) {
	if deficit.IsZero() || count == 0 {
		return nil, deficit.IsZero()
	}
	for i, l := range candidates {
		if i > 0 && l.App == candidates[i-1].App && l.Size == candidates[i-1].Size {
			continue // Its twin has been tried in this place.
		}
		if v.steps--; v.steps < 0 {
			break
		}
		if v.eligible(l) {
			v.assume(l.App, l.Size.Times(-1))
			rest, found := v.exactly(count-1, candidates[i+1:], deficit.Beyond(l.Size))
			if v.assume(l.App, l.Size); found {
				return slices.Insert(rest, 0, l), true
			}
		}
	}
	return nil, false
}
