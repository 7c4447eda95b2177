package fair

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/sluice-scheduler/sluice/internal/deadline"
	"github.com/sluice-scheduler/sluice/internal/resource"
)

const (
	// growthPatience is two of Mesos's allocation intervals. What waits longer will not be cured by growing.
	growthPatience = 2 * time.Second
	// claimGrace is how long a claim outlasts its notices, for the part of it that Mesos must still give.
	claimGrace = 10 * time.Second
	// workPerReview bounds the leases, apps and nodes looked at, so that a review never holds up grants for long.
	workPerReview = 500_000
)

// starvation is since when a member has been below its minimum, and below the threshold of its fair share.
type starvation struct{ min, fair time.Time }

// notice dooms a lease for the sake of an app.
type notice struct {
	at        time.Time
	reason    string
	claimant  *App
	forMin    bool
	announced bool
}

// audit is one review's view of who has how much, counting claims as won and doomed leases as gone.
type audit struct {
	*Scheduler
	shares *division
	shift  map[*member]resource.Vector
	work   int

	// These are made when first needed.
	hogs    []hog
	wishes  map[*App][]*Ask
	spent   map[*member]bool
	noRoom  map[resource.Vector]bool
	noticed []*Lease
}

func (a *audit) use(m *member) resource.Vector { return m.used.Add(a.shift[m]) }

func (a *audit) ratioWith(m *member, more resource.Vector) float64 {
	return ratio(m.counted(a.use(m).Add(more)), a.shares.of(m))
}

func (a *audit) ratio(m *member) float64 { return a.ratioWith(m, resource.Vector{}) }

func (a *audit) assume(app *App, size resource.Vector) {
	for m := &app.member; m != nil; m = m.parent {
		a.shift[m] = a.shift[m].Add(size)
	}
}

// preempt carries out and revises the standing notices, and gives new ones for whoever has starved long enough.
func (s *Scheduler) preempt() {
	// Shares are of what Sluice can get, since it can take nothing from other frameworks.
	a := &audit{Scheduler: s, shares: s.divide(s.nodes.gettable, true), shift: map[*member]resource.Vector{}, work: workPerReview}
	before := s.starvation
	s.starvation = nil
	var overdue []*member
	a.timeStarvation(&s.root.member, before, &overdue)
	a.reviseClaims()
	slices.SortStableFunc(overdue, func(x, y *member) int {
		return cmp.Or(cmp.Compare(a.minFilledOf(x), a.minFilledOf(y)), cmp.Compare(a.ratio(x), a.ratio(y)))
	})
	for _, m := range overdue {
		a.relieve(m)
	}
	for _, l := range a.noticed {
		if l.notice != nil && !l.notice.announced {
			l.notice.announced = true
			s.effects.Notices = append(s.effects.Notices, l)
		}
	}
}

func (m *member) settings() *Settings {
	if m.queue != nil {
		return &m.queue.settings
	}
	return &m.app.Queue.settings
}

func (a *audit) minFilledOf(m *member) float64 {
	if m.queue == nil {
		return 1
	}
	return min(a.minFilled(m.queue, a.use(m)), 1)
}

// starves says in which ways a member that wants more is short. A minimum counts only as far as its share covers it.
func (a *audit) starves(m *member) (ofMin, ofFair bool) {
	settings := m.settings()
	if m.parent == nil || settings.MinTimeout == Never && settings.FairTimeout == Never || a.shares.of(m).IsZero() {
		return false, false
	}
	r := a.ratio(m)
	return r < 1 && a.minFilledOf(m) < 1, r < settings.FairThreshold
}

func (a *audit) timeStarvation(m *member, before map[*member]starvation, overdue *[]*member) {
	if m.waiting == 0 || m.app != nil && !m.app.running {
		return
	}
	if ofMin, ofFair := a.starves(m); ofMin || ofFair {
		var since starvation
		if ofMin {
			since.min = deadline.Earliest(before[m].min, a.now)
		}
		if ofFair {
			since.fair = deadline.Earliest(before[m].fair, a.now)
		}
		if a.starvation == nil {
			a.starvation = map[*member]starvation{}
		}
		a.starvation[m] = since
		if forMin, forFair := a.overdue(m); forMin || forFair {
			*overdue = append(*overdue, m)
		}
	}
	if m.queue != nil {
		for _, child := range m.queue.children {
			a.timeStarvation(child, before, overdue)
		}
	}
}

func (a *audit) overdue(m *member) (forMin, forFair bool) {
	passed := func(since time.Time, timeout time.Duration) bool {
		return !since.IsZero() && a.now.Sub(since) >= max(timeout, growthPatience)
	}
	ofMin, ofFair := a.starves(m)
	since, settings := a.starvation[m], m.settings()
	return ofMin && passed(since.min, settings.MinTimeout), ofFair && passed(since.fair, settings.FairTimeout)
}

// reviseClaims judges every notice afresh, since an owner may have given back other leases, and carries out those that are due.
func (a *audit) reviseClaims() {
	var nodes []*Node
	seen := map[*Node]bool{}
	for _, ask := range a.favours.asks {
		for _, h := range ask.holds() {
			if h.claim {
				a.assume(ask.App, ask.Size)
				if !seen[h.node] {
					seen[h.node], nodes = true, append(nodes, h.node)
				}
			}
		}
	}
	for _, node := range nodes {
		for _, l := range slices.Clone(node.victims) {
			if a.mayTake(l, l.notice.claimant, l.notice.forMin) {
				a.assume(l.App, l.Size.Times(-1))
			} else {
				a.withdraw(l)
			}
		}
		for _, h := range slices.Backward(slices.Clone(node.holds)) {
			if slices.Contains(node.holds, h) && (a.now.After(h.until) || !node.aside.Fits(node.prospect())) {
				a.abandon(h)
			}
		}
		a.reprieve(node)
	}
	for _, node := range nodes {
		for _, l := range node.victims {
			if !a.now.Before(l.notice.at) {
				a.effects.Evictions = append(a.effects.Evictions, l)
			}
		}
	}
}

// abandon drops a claim that cannot be made good. Part of a gang is no use, so all its claims go.
func (a *audit) abandon(h *hold) {
	if ask := h.ask; ask.Gang {
		a.assume(ask.App, ask.Size.Times(-int64(len(ask.holds()))))
		a.unfavour(ask)
		return
	}
	a.assume(h.ask.App, h.ask.Size.Times(-1))
	a.cancel(h)
}

// relieve makes claims for a member until it would no longer starve, or no more can be made.
func (a *audit) relieve(m *member) {
	if a.spent == nil {
		a.wishes, a.spent = map[*App][]*Ask{}, map[*member]bool{}
	}
	clear(a.spent)
	a.noRoom = map[resource.Vector]bool{}
	for a.work > 0 {
		forMin, forFair := a.overdue(m)
		if !forMin && !forFair {
			return
		}
		ask := a.neediestAsk(m)
		if ask == nil {
			return
		}
		if !a.claimFor(ask, m, forMin) {
			a.spent[&ask.member] = true
		}
	}
}

// neediestAsk returns the ask beneath m that the next claim should be for, or nil.
func (a *audit) neediestAsk(m *member) *Ask {
	if m.app != nil {
		if a.wishes[m.app] == nil {
			a.wishes[m.app] = slices.SortedFunc(slices.Values(m.app.asks), byPriority)
		}
		for _, ask := range a.wishes[m.app] {
			if a.work--; !a.spent[&ask.member] && !ask.holdsOut() && (!ask.claims() || int64(len(ask.holds())) < ask.wanted) && a.mayGrow(ask) {
				return ask
			}
		}
		return nil
	}
	for a.work > 0 {
		var neediest *member
		for _, child := range m.queue.children {
			if a.work--; child.waiting > 0 && !a.spent[child] && (neediest == nil || a.ratio(child) < a.ratio(neediest)) {
				neediest = child
			}
		}
		if neediest == nil {
			break
		}
		if ask := a.neediestAsk(neediest); ask != nil {
			return ask
		}
		a.spent[neediest] = true
	}
	return nil
}

func (a *audit) mayGrow(ask *Ask) bool {
	for q := ask.App.Queue; q != nil; q = q.above {
		if !a.allows(q, q.used.Max(a.use(&q.member)), ask.nextStep()) {
			return false
		}
	}
	return a.waitsForRoom(ask)
}

// claimFor claims room for an ask's next lease, or for a gang's every missing one.
func (a *audit) claimFor(ask *Ask, starved *member, forMin bool) bool {
	gatherer := a.favours.gang
	if ask.Gang && gatherer != nil && gatherer != ask && gatherer.claims() || !ask.Placement.restricts() && a.noRoom[ask.Size] {
		return false
	}
	short := "its fair share of " + a.shares.of(starved).String()
	if forMin {
		short = "its minimum of " + starved.queue.min.String()
	}
	doom := notice{
		at: a.now.Add(a.Notice), claimant: ask.App, forMin: forMin,
		reason: fmt.Sprintf("%s holds %v, which is below %s", starved.name(), starved.used, short),
	}
	for len(ask.holds()) > 0 && !ask.claims() {
		a.dropHold(ask.holds()[0])
	}
	if !ask.Gang {
		return a.claim(ask, starved, doom) != nil
	}
	var last *hold
	for int64(len(ask.holds())) < ask.wanted {
		h := a.claim(ask, starved, doom)
		if h == nil {
			if last != nil {
				a.abandon(last)
			}
			return false
		}
		last = h
	}
	if gatherer != ask {
		if gatherer != nil {
			a.unfavour(gatherer)
		}
		a.letGather(ask)
	}
	return true
}

func (a *audit) claim(ask *Ask, starved *member, doom notice) *hold {
	a.assume(ask.App, ask.Size)
	node, victims := a.fewestVictims(ask, starved, doom.forMin)
	if node == nil {
		a.assume(ask.App, ask.Size.Times(-1))
		a.noRoom[ask.Size] = a.noRoom[ask.Size] || !ask.Placement.restricts()
		return nil
	}
	for _, h := range slices.Clone(node.holds) {
		if !h.claim {
			a.dropHold(h)
		}
	}
	h := &hold{ask: ask, node: node, claim: true, until: doom.at.Add(claimGrace)}
	a.addHold(h)
	for _, l := range victims {
		l.notice = new(doom)
		node.victims, node.doomed = append(node.victims, l), node.doomed.Add(l.Size)
		a.assume(l.App, l.Size.Times(-1))
		a.noticed = append(a.noticed, l)
	}
	return h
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
