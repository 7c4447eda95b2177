package rm

import (
	"slices"

	"github.com/sluice-scheduler/sluice/api"
	"github.com/sluice-scheduler/sluice/internal/nodelink"
)

// A copy of a job never runs in two places. So when the manager ends a try, the next is held back
// until the node shows that it has stopped, or is itself known to have gone.

// heldTry is a try that waits for the one before it to stop.
type heldTry struct {
	before *lease
	next   *api.Attempt
}

// scoreOrdered is score for a try whose node may not have heard of its end.
func (m *Manager) scoreOrdered(j *job, l *lease) {
	owed := len(j.again)
	if j.score(l); len(j.again) > owed && m.nodes.byID[l.node.id] == l.node {
		l.node.heldTries = append(l.node.heldTries, heldTry{l, j.again[owed]})
		j.again = j.again[:owed]
		j.heldBack++
		m.probe(l)
	}
}

// probe follows a lease's release. That has no answer, but a grant of a lease that has ended has its ending reported.
func (m *Manager) probe(l *lease) { m.order(l.node, grantOf(l)) }

// mayBeOrdered reports whether a stored ending could be the manager's own.
func mayBeOrdered(ending *api.Ending) bool {
	cause := ending.GetCause()
	return isOwedAgain(ending) || cause == api.Ending_KILLED || cause == api.Ending_RELEASED
}

// confirmStopped lets the tries start that waited for some of a node's leases.
func (m *Manager) confirmStopped(n *node, stopped func(*lease) bool) {
	for _, held := range slices.Clone(n.heldTries) {
		if a := held.before.app; stopped(held.before) {
			n.heldTries = without(n.heldTries, held)
			if a.job.heldBack--; a.isLive() {
				a.job.again = append(a.job.again, held.next)
				m.refill(a.job)
				m.finishIfIdle(a)
			}
		}
	}
}

// confirmByHello goes by the leases that a joining node still has, which have been released again by now.
func (m *Manager) confirmByHello(n *node, hello *nodelink.Hello) {
	m.confirmStopped(n, func(l *lease) bool {
		return !slices.ContainsFunc(hello.GetLeases(), func(g *nodelink.Grant) bool { return g.GetLease() == l.id })
	})
	for _, held := range n.heldTries {
		m.probe(held.before)
	}
}
