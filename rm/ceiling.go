package rm

import (
	"fmt"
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

// leasable is the ceiling as it bears on leases: less the one node that any lease needs.
func (s Scaling) leasable() (limit fair.Limit) {
	for name, most := range s.Ceiling.All {
		limit = append(limit, fair.Cap{Name: name, Amount: max(most-elastic.Overhead.Get(name), 0)})
	}
	return limit
}

func (s Scaling) describeCeiling() map[string]int64 {
	limited := map[string]int64{}
	for name, most := range s.Ceiling.All {
		limited[name] = most
	}
	return limited
}

func (m *Manager) ceilingText() string {
	var ceiling fair.Limit
	for name, most := range m.config.Scaling.Ceiling.All {
		ceiling = append(ceiling, fair.Cap{Name: name, Amount: most})
	}
	text := fmt.Sprintf("Sluice holds %v with its nodes' overhead, and its ceiling is %v", m.cluster.Committed().Only(m.config.Scaling.Ceiling), ceiling)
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
	scaling, step := m.config.Scaling, k.Size
	if k.Gang {
		step = step.Times(k.Wanted())
	}
	// Counting a node too many covers the ask that lacks only room for one.
	if scaling.Ceiling.IsZero() || w.GetCause() == api.AskWaiting_FAIRNESS || !m.blind() && scaling.leasable().Allows(m.cluster.Committed(), step) {
		return false
	}
	w.Cause, w.Help = api.AskWaiting_CEILING, "wait for leases to end, or have the operator raise the ceiling"
	w.Reason = fmt.Sprintf("no node has %v free; %s", k.Size, m.ceilingText())
	return true
}
