package fair

import (
	"fmt"
	"slices"
	"time"

	"github.com/sluice-scheduler/sluice/internal/resource"
)

// Cause is the kind of limit that binds an ask.
type Cause int

// The causes, in the order of the API's.
const (
	NeverFits Cause = iota + 1
	QueueMaximum
	AppLimit
	MasterShare
	Fairness
	Locality
	GangIncomplete
	NoOffers
	Gathering
	Preempting
)

// Explanation says why an ask waits.
type Explanation struct {
	Cause Cause
	// Reason has the binding limit with its numbers, and Help what would lift it.
	Reason, Help string
	// Ahead has who is ahead of the ask, or holds what it waits for.
	Ahead []Rival
}

// Explain says why an ask that Next has passed over is still wanted.
func (s *Scheduler) Explain(ask *Ask) Explanation {
	if reason, _ := s.NeverFits(ask, ask.wanted); reason != "" {
		return Explanation{Cause: NeverFits, Reason: reason, Help: "ask for less, or add an agent that can hold it"}
	}
	for _, explain := range []func(*Ask) Explanation{s.explainLimits, s.explainFavour, s.explainPlace, s.explainGang} {
		if e := explain(ask); e.Cause != 0 {
			return e
		}
	}
	return s.explainTurn(ask)
}

func (s *Scheduler) explainLimits(ask *Ask) Explanation {
	app, step := ask.App, ask.nextStep()
	for q := app.Queue; q != nil; q = q.above {
		if !s.allows(q, resource.Vector{}, step) {
			return Explanation{
				Cause: NeverFits, Reason: fmt.Sprintf("it needs %v at once, and %s may hold only %v", step, q.Path, q.max),
				Help: fmt.Sprintf("ask for less, use another queue, or raise the maxResources of %s", q.Path),
			}
		}
	}
	if l := app.heldBy; l != nil {
		subject, among := "the user "+app.user.name, func(other *App) bool { return other.user == app.user }
		for q := app.Queue; q != nil; q = q.above {
			if l == &q.apps {
				subject, among = q.Path, func(other *App) bool { return other.within(&q.member) }
			}
		}
		return Explanation{
			Cause:  AppLimit,
			Reason: fmt.Sprintf("%s runs %d apps and may run %d; %d older apps wait too", subject, l.running, l.limit, app.placeInHeld()),
			Help:   fmt.Sprintf("let one of those end, or raise the maxRunningApps of %s", subject),
			Ahead:  s.rivals(s.runningApps(s.root, among, nil)),
		}
	}
	if q := s.fullQueue(ask); q != nil {
		return Explanation{
			Cause: QueueMaximum, Reason: fmt.Sprintf("%s holds %v and may hold %v, so %v more would pass its maximum", q.Path, q.used, q.max, step),
			Help:  fmt.Sprintf("let leases in %s end, move the app, or raise that queue's maxResources", q.Path),
			Ahead: s.holders(q, nil),
		}
	}
	if q := app.Queue; ask.Master && !s.masterFits(ask) {
		return Explanation{
			Cause: MasterShare,
			Reason: fmt.Sprintf("the application masters in %s hold %v, and may hold %g times its fair share of %v",
				q.Path, q.mastersUsed, q.settings.MasterShare, s.masterBase(q)),
			Help: fmt.Sprintf("let one of its apps end, or raise the maxAMShare of %s", q.Path), Ahead: s.holders(q, &app.member),
		}
	}
	return Explanation{}
}

func (s *Scheduler) explainFavour(ask *Ask) Explanation {
	holds := ask.holds()
	switch {
	case ask.claims():
		var victims []*member
		count, seen := 0, map[*Node]bool{}
		for _, h := range holds {
			for _, l := range h.node.victims {
				if !seen[h.node] {
					if count++; len(victims) < rivalsShown && !slices.Contains(victims, &l.App.member) {
						victims = append(victims, &l.App.member)
					}
				}
			}
			seen[h.node] = true
		}
		return Explanation{
			Cause: Preempting, Ahead: s.rivals(victims), Help: "nothing is needed: the room is this ask's once they have gone",
			Reason: fmt.Sprintf("%d leases are under notice to make room for %d of %v; the first notice ends in %v",
				count, len(holds), ask.Size, s.until(holds[0].until.Add(-claimGrace))),
		}
	case len(holds) > 0 && !ask.Gang:
		node := holds[0].node
		return Explanation{
			Cause: Gathering, Help: "wait for leases there to end, or ask for less",
			Reason: fmt.Sprintf("room on %s is being set aside for it: %v of %v so far, for %v more at most",
				node.Name, node.room.Held.Beyond(node.used).Min(ask.Size), ask.Size, s.until(ask.favour.until)),
		}
	}
	for _, other := range s.favours.asks {
		for _, h := range other.holds() {
			if other != ask && !ask.Gang && ask.Placement.allows(h.node) && ask.Size.Fits(h.node.room.Held.Add(h.node.room.Offered).Beyond(h.node.used)) {
				return Explanation{
					Cause: Gathering, Ahead: s.rivals([]*member{&other.App.member}), Help: "wait, since room is set aside only for a bounded time",
					Reason: fmt.Sprintf("it would fit on %s, but %v there is set aside for an ask that is owed it", h.node.Name, h.node.aside),
				}
			}
		}
	}
	return Explanation{}
}

func (s *Scheduler) explainPlace(ask *Ask) Explanation {
	p := ask.Placement
	if s.passesUpRoom(ask) {
		place := "a node that the app is not on yet"
		if len(p.Prefer) > 0 {
			place = p.Prefer[0].String()
		}
		return Explanation{
			Cause: Locality, Help: "wait, or shorten the placement's wait",
			Reason: fmt.Sprintf("it holds out for %v on %s, for %v more", ask.Size, place, s.until(ask.patience.At())),
		}
	}
	if p == nil || ask.Gang {
		return Explanation{}
	}
	for _, in := range s.nodes.holders(ask.Size).members {
		if node := in.node; !p.allows(node) && ask.Size.Fits(node.room.gettable().Beyond(node.used)) {
			return Explanation{
				Cause: Locality, Help: "allow more nodes, or prefer where it now insists",
				Reason: fmt.Sprintf("no node %s has %v free or on offer, though %s has", p.describe(), ask.Size, node.Name),
			}
		}
	}
	return Explanation{}
}

// passesUpRoom reports whether an ask holds out while some node could take it. On a full cluster, its wait costs it nothing.
func (s *Scheduler) passesUpRoom(ask *Ask) bool {
	if ask.holdsOut() {
		for node := range s.allowedNodes(ask) {
			if ask.Size.Fits(node.size.Max(node.room.gettable()).Beyond(node.used)) {
				return true
			}
		}
	}
	return false
}

func (s *Scheduler) explainGang(ask *Ask) Explanation {
	if !ask.Gang {
		return Explanation{}
	}
	e := Explanation{Cause: GangIncomplete, Ahead: s.holders(s.root, nil), Help: "wait for leases to end, or ask for fewer or smaller ones"}
	if ask == s.favours.gang {
		e.Reason = fmt.Sprintf("the gang is gathering, and lacks %d leases of %v; in %v it gives back what it has",
			ask.wanted, ask.Size, s.until(ask.favour.until))
		return e
	}
	var fit, fitNow int64
	for node := range s.allowedNodes(ask) {
		fit += timesIn(ask.Size, node.room.gettable().Beyond(node.used.Add(node.aside)))
		fitNow += timesIn(ask.Size, node.reach)
	}
	if fit >= ask.wanted {
		fit = fitNow // The rest is aged, or was not on offer at the same time.
	}
	e.Reason = fmt.Sprintf("the gang needs %d leases of %v at once, and there is room for %d", ask.wanted, ask.Size, fit)
	if other := s.favours.gang; other != nil {
		e.Reason += "; a gang of " + other.App.Name + " is gathering first"
	}
	return e
}

// preemptionHint says when a starving app, or a queue above it, may begin to preempt, or returns "".
func (s *Scheduler) preemptionHint(app *App) string {
	var soonest time.Time
	var starved *member
	for m := &app.member; m != nil; m = m.parent {
		since, settings := s.starvation[m], m.settings()
		for i, start := range [...]time.Time{since.min, since.fair} {
			timeout := [...]time.Duration{settings.MinTimeout, settings.FairTimeout}[i]
			if at := start.Add(max(timeout, growthPatience)); !start.IsZero() && timeout != Never && (starved == nil || at.Before(soonest)) {
				soonest, starved = at, m
			}
		}
	}
	switch {
	case starved == nil:
		return ""
	case soonest.After(s.now):
		return fmt.Sprintf("%s is starved, and may preempt in %v", starved.name(), s.until(soonest))
	}
	return fmt.Sprintf("%s is starved, but no leases that may be preempted would make room; wait for some to end, or ask for less", starved.name())
}

func (s *Scheduler) explainTurn(ask *Ask) Explanation {
	q := ask.App.Queue
	help := "wait for leases to end, or for other frameworks to leave room"
	if q.settings.FairTimeout == Never && q.settings.MinTimeout == Never && ratio(q.used, s.fairShare(&q.member)) < 1 && q.used != s.root.used {
		help += "; a fairSharePreemptionTimeout on " + q.Path + " would let it take its share"
	}
	if hint := s.preemptionHint(ask.App); hint != "" {
		help = hint
	}
	var ahead []*member
	var behind *member
	for m := &ask.App.member; m.parent != nil; m = m.parent {
		var here []*member
		for _, sibling := range m.parent.queue.children {
			if len(here) < rivalsShown && sibling.shapes != 0 && sibling != m && s.precedes(sibling, m) {
				here = append(here, sibling)
			}
		}
		if len(here) > 0 {
			ahead, behind = append(here, ahead...), m
		}
	}
	if behind != nil {
		return Explanation{
			Cause: Fairness, Ahead: s.rivals(ahead), Help: help,
			Reason: fmt.Sprintf("%s holds %v against a fair share of %v, and others that wait, such as %s, are owed room first",
				behind.name(), behind.used, s.fairShare(behind), ahead[0].name()),
		}
	}
	return Explanation{
		Cause: NoOffers, Ahead: s.holders(s.root, nil), Help: help,
		Reason: fmt.Sprintf("no node has %v free, and Mesos is offering nothing that fits; of %v in all, Sluice has leased %v",
			ask.Size, s.total.Only(ask.Size), s.root.used),
	}
}

func (s *Scheduler) until(t time.Time) time.Duration { return max(t.Sub(s.now), 0).Round(time.Second) }
