package rm

import (
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/sluice-scheduler/sluice/api"
	"github.com/sluice-scheduler/sluice/elastic"
	"github.com/sluice-scheduler/sluice/internal/deadline"
	"github.com/sluice-scheduler/sluice/internal/resource"
	"github.com/sluice-scheduler/sluice/rm/fair"
)

// exitPatience is twice what Mesos gives an executor to shut down. Its word of an exit is not retried, so it may never come.
const exitPatience = 10 * time.Second

// awaitExit counts what is left of a lost node against the ceiling for as long as Mesos does.
func (m *Manager) awaitExit(node string, size resource.Vector) {
	if m.cluster.Exiting(node, size) {
		m.timers.Set(&deadline.Entry[func()]{Value: func() { m.cluster.Exited(node) }}, m.now.Add(exitPatience))
	}
}

// blind reports whether Mesos has tasks that are being killed, and whose size nobody knows.
func (m *Manager) blind() bool { return len(m.fleet.strays) > 0 }

func (m *Manager) noteExit(node string) {
	if n := m.nodes.byID[node]; n != nil {
		n.exited = true
	}
	m.cluster.Exited(node)
}

// limitOf returns the dimensions of some limits in order of name.
func limitOf(limits map[string]int64) (limit fair.Limit) {
	for _, name := range slices.Sorted(maps.Keys(limits)) {
		limit = append(limit, fair.Cap{Name: name, Amount: limits[name]})
	}
	return limit
}

// leasable is a limit on all that Sluice holds as it bears on leases: less the one node that any lease needs.
func leasable(limit fair.Limit) fair.Limit {
	return mapAll(limit, func(c fair.Cap) fair.Cap {
		return fair.Cap{Name: c.Name, Amount: max(c.Amount-elastic.Overhead.Get(c.Name), 0)}
	})
}

func (s Scaling) ceilingLimit() fair.Limit { return limitOf(s.describeCeiling()) }

func (m *Manager) hasCeilings() bool {
	return !m.config.Scaling.Ceiling.IsZero() || len(m.quota.limit) > 0
}

func (m *Manager) setCeilings() {
	m.scheduler.SetCeilings(
		fair.Ceiling{Name: "the operator's ceiling", Limit: leasable(m.config.Scaling.ceilingLimit())},
		fair.Ceiling{Name: fmt.Sprintf("%s (%v)", m.quota.name(), m.quota.limit), Limit: leasable(m.quota.limit)})
}

// countHoldings follows a change in what an agent holds.
func (m *Manager) countHoldings(a *agent) {
	if !m.hasCeilings() {
		return
	}
	holdings, _ := a.Held()
	if a.State() != elastic.Absent {
		holdings = holdings.Add(elastic.Overhead)
	}
	m.fleet.holdings = m.fleet.holdings.Sub(a.holdings).Add(holdings)
	a.holdings = holdings
	m.scheduler.SetHeld(m.fleet.holdings)
}

func (s Scaling) describeCeiling() map[string]int64 {
	limited := map[string]int64{}
	for name, most := range s.Ceiling.All {
		limited[name] = most
	}
	return limited
}

func (m *Manager) ceilingText() string {
	scaling := m.config.Scaling
	text := fmt.Sprintf("Sluice holds %v with its nodes' overhead, and its ceiling is %v", m.cluster.Committed().Only(scaling.Ceiling), scaling.ceilingLimit())
	if doubted := m.nodes.where(func(n *node) bool { return n.agent.InDoubt() }); len(doubted) > 0 {
		text += fmt.Sprintf("; that counts the whole agents of %d nodes that are not accounted for since the manager's restart, such as the one on %s",
			len(doubted), doubted[0].host)
	}
	if m.blind() {
		text += fmt.Sprintf("; it adds nothing until Mesos has killed %d tasks of nodes that were given up", len(m.fleet.strays))
	}
	return text
}

// explainCeiling rewrites why an ask waits for room if the ceiling is the cause, and reports whether it is.
func (m *Manager) explainCeiling(k *ask, w *api.AskWaiting) bool {
	scaling, step := m.config.Scaling, k.NextStep()
	// Counting a node too many covers the ask that lacks only room for one.
	if scaling.Ceiling.IsZero() || w.GetCause() == api.AskWaiting_FAIRNESS || !m.blind() && leasable(scaling.ceilingLimit()).Allows(m.cluster.Committed(), step) {
		return false
	}
	w.Cause, w.Help = api.AskWaiting_CEILING, "wait for leases to end, or have the operator raise the ceiling"
	w.Reason = k.lacksRoom() + "; " + m.ceilingText()
	return true
}
