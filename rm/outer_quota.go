package rm

import (
	"fmt"
	"maps"
	"strings"
	"time"

	"github.com/sluice-scheduler/sluice/api"
	"github.com/sluice-scheduler/sluice/elastic"
	"github.com/sluice-scheduler/sluice/internal/resource"
	"github.com/sluice-scheduler/sluice/offers"
	"github.com/sluice-scheduler/sluice/rm/fair"
)

const (
	// rationedShare is how near to a limit holdings and offers together must come for the offers to count as cut to it.
	// Mesos's books lag behind Sluice's, so they need not reach it.
	rationedShare = 0.9
	// redrawFor is how long after a shortage Mesos is asked again at once, in the hope that it picks an agent that will do.
	redrawFor = 30 * time.Second
	// offerMemory outlasts the filter on a declined offer, and offerPatience one of Mesos's allocation intervals.
	offerMemory   = 8 * time.Second
	offerPatience = 1500 * time.Millisecond
	// rereadGap is the least time between the readings that waiting asks bring about.
	rereadGap = 5 * time.Second
)

// Quota is the most that the outer manager lets Sluice's roles hold. The zero value limits nothing.
type Quota struct {
	// Roles names the roles whose quotas these limits come from, in order.
	Roles []string
	// Limits has an amount, in a resource.Vector's units, for each dimension that is limited. An amount may be zero.
	// Other frameworks in the same roles use up the same limits, so Sluice may get less.
	Limits map[string]int64
}

// Quota reports the limits in force. Repeats are harmless. It comes before the Agents of the same reading.
func (e Events) Quota(q Quota) { e.m.post(func() { e.m.setQuota(q) }) }

// roleQuota is the quota, and what shows whether it binds. Mesos enforces it, by cutting each offer to what is left.
type roleQuota struct {
	Quota
	limit  fair.Limit
	readAt time.Time

	// atHand is the sum of this step's offers, and offered the most that any step has had until offeredUntil.
	atHand, offered resource.Vector
	offeredUntil    time.Time
	// shortAt is when an ask last found no room. waitingSince is since when some ask has waited for room, or zero.
	shortAt, waitingSince time.Time
	// rationedAt is when offers were last cut to the quota.
	rationedAt time.Time
	// rereadAt is when a wait last had the quota read again.
	rereadAt time.Time
}

func (q *roleQuota) name() string {
	if len(q.Roles) == 1 {
		return "the Mesos quota of role " + q.Roles[0]
	}
	return "the Mesos quota of roles " + strings.Join(q.Roles, " and ")
}

func (q *roleQuota) noteOffer(offer offers.Offer) {
	if len(q.limit) > 0 {
		q.atHand = q.atHand.Add(withoutPorts(offers.Sum(offer.Parts)))
	}
}

// covers reports whether an amount has at least size of everything that is limited.
func (q *roleQuota) covers(amount, size resource.Vector) bool {
	for _, c := range q.limit {
		if size.Get(c.Name) > amount.Get(c.Name) {
			return false
		}
	}
	return true
}

func (m *Manager) setQuota(quota Quota) {
	q := &m.quota
	lastRead, changed := q.readAt, !maps.Equal(quota.Limits, q.Limits)
	q.Quota, q.limit, q.readAt = quota, limitOf(quota.Limits), m.now
	if !changed {
		return
	}
	m.log.Info("the quota of Sluice's roles has changed", "roles", q.Roles, "limits", q.limit.String())
	m.setCeilings()
	m.cluster.LookAgain()
	for _, a := range m.sortedAgents() {
		m.countHoldings(a)
		if a.node != nil {
			m.timers.Set(&a.node.review, m.now)
		}
	}
	// An ask that came since the last reading would have been refused, had the quota been known. An older one waits for it to rise.
	room := leasable(q.limit)
	for _, a := range m.apps.where((*app).isLive) {
		for _, k := range a.asks {
			if k.each == nil && k.since.After(lastRead) && !room.Allows(resource.Vector{}, k.NextStep()) {
				m.fleet.doubted[k] = struct{}{}
			}
		}
	}
}

// offersAreRationed reports whether Mesos cut the offers at hand to the quota, and so left some agents out.
func (m *Manager) offersAreRationed() bool {
	q := &m.quota
	for _, c := range q.limit {
		if offered := q.atHand.Get(c.Name); offered > 0 && float64(m.fleet.holdings.Get(c.Name)+offered) >= rationedShare*float64(c.Amount) {
			return true
		}
	}
	return false
}

// followQuota comes after a step's placements, and before its offers are answered.
func (m *Manager) followQuota() {
	q := &m.quota
	m.timeWait()
	if q.atHand.IsZero() {
		return
	}
	// Mesos picks the agents at random, and by itself would pick others only once a second.
	fits := func(size resource.Vector) bool { return q.covers(q.atHand, size) }
	if m.offersAreRationed() {
		q.rationedAt = m.now
		if m.now.Sub(q.shortAt) < redrawFor && m.scheduler.WaitsFor(fits) {
			m.cluster.LookAgain()
		}
	}
	if m.now.After(q.offeredUntil) {
		q.offered = resource.Vector{}
	}
	if !q.atHand.Fits(q.offered) {
		q.offered, q.offeredUntil = q.offered.Max(q.atHand), m.now.Add(offerMemory)
	}
	q.atHand = resource.Vector{}
}

// timeWait has the quota read again once in each wait for room, since Mesos sends no word of a new one.
func (m *Manager) timeWait() {
	switch q := &m.quota; {
	case !m.scheduler.WantsRoom():
		q.waitingSince = time.Time{}
	case q.waitingSince.IsZero():
		q.waitingSince = m.now
	case m.now.Sub(q.waitingSince) >= offerPatience && q.rereadAt.Before(q.waitingSince) && m.now.Sub(q.rereadAt) >= rereadGap:
		q.rereadAt = m.now
		m.outer.ListAgents()
	}
}

// offersLack reports whether Mesos has had time to offer a size and a node, and has lately offered less of what the quota limits.
// That may be the quota's doing though Sluice's own holdings do not show it, since other frameworks can be in the same roles.
func (m *Manager) offersLack(size resource.Vector) bool {
	q, offered := &m.quota, m.quota.offered
	if m.now.After(q.offeredUntil) {
		offered = resource.Vector{}
	}
	return !q.waitingSince.IsZero() && m.now.Sub(q.waitingSince) >= offerPatience && !q.covers(offered, size.Add(elastic.Overhead))
}

// quotaHoldsBack reports whether the overhead of idle nodes may be what keeps an ask waiting.
func (m *Manager) quotaHoldsBack() bool {
	if m.quota.covers(resource.Vector{}, elastic.Overhead) || !m.scheduler.WantsRoom() {
		return false
	}
	return m.scheduler.AtCeiling() || m.scheduler.WaitsFor(func(size resource.Vector) bool {
		return m.offersLack(resource.Vector{MilliCPU: size.MilliCPU, MemMiB: size.MemMiB})
	})
}

// explainQuota rewrites why an ask waits for room if the quota is the cause, and reports whether it is.
func (m *Manager) explainQuota(k *ask, w *api.AskWaiting) bool {
	q := &m.quota
	if len(q.limit) == 0 || w.GetCause() == api.AskWaiting_FAIRNESS {
		return false
	}
	if leasable(q.limit).Allows(m.fleet.holdings, k.NextStep()) {
		if m.offersLack(k.Size) {
			w.Reason += fmt.Sprintf("; other frameworks in the same role may have the rest of %s (%v)", q.name(), q.limit)
		} else if m.now.Sub(q.rationedAt) < offerMemory && !k.Gang {
			w.Help = "wait for Mesos to get round to such an agent"
			w.Reason = fmt.Sprintf("%s; Mesos offers what is left of %s (%v) from agents that it picks at random, "+
				"and the ask waits for one that suits it, at first one whose node runs already", k.lacksRoom(), q.name(), q.limit)
		}
		return false
	}
	w.Cause, w.Help = api.AskWaiting_CEILING, "wait for leases to end, or have the operator raise the quota"
	w.Reason = fmt.Sprintf("%s; Sluice holds %v with its nodes' overhead, and %s is %v", k.lacksRoom(), m.fleet.holdings.Only(k.Size), q.name(), q.limit)
	return true
}
