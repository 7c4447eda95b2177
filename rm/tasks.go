package rm

import (
	"slices"
	"time"

	"github.com/sluice-scheduler/sluice/elastic"
)

func (m *Manager) taskUpdate(u Update) {
	n := m.nodes.byID[u.Task.node()]
	u.Message = wireSafe(u.Message)
	switch {
	case n == nil:
		m.strayUpdate(u)
	case u.State == TaskUnreachable:
		m.taskUnreachable(n, u.Task.ID)
	case u.State == TaskAlive:
		m.noteAlive(n, u.Task)
	case u.Task.isAnchor() && n.drain != nil && u.State == TaskEnded:
		m.loseNode(n, "it was drained, since "+n.drain.GetReason())
	case u.Task.isAnchor():
		if u.State != TaskDropped {
			m.rest(n.agent, u.Message)
		}
		m.loseNode(n, u.Message)
	default:
		if n.agent.Lost(u.Task.ID) {
			if u.State == TaskFailed {
				m.rest(n.agent, u.Message)
			}
			m.shake(n.agent)
		}
		m.cluster.LookAgain()
	}
}

// taskUnreachable trusts the node's own stream more than the master's view of its agent.
// A retired block still counts against the ceiling, since the agent may come back with it.
func (m *Manager) taskUnreachable(n *node, id string) {
	if a := n.agent; slices.Contains(a.Launching(m.now), id) {
		// No ask should wait for it.
		a.WriteOff(id)
		m.timers.Set(&n.checkup, m.now.Add(launchPatience))
		m.shake(a)
	}
}

// expectNews has Mesos asked about a node's tasks, should nothing be heard of them.
func (m *Manager) expectNews(n *node) {
	if n.checkup.At().IsZero() {
		m.timers.Set(&n.checkup, m.now.Add(launchPatience))
	}
}

// reconcileAll finds out what became of calls that the last connection may have lost.
func (m *Manager) reconcileAll() {
	clear(m.fleet.strays)
	var tasks []Task
	for _, n := range m.nodes.where(everything) {
		tasks = append(tasks, n.unconfirmed(m.now)...)
	}
	if len(tasks) > 0 {
		m.outer.Reconcile(tasks)
	}
	m.outer.Reconcile(nil)
}

// unconfirmed returns the tasks, launched before a time, that the node is not vouching for.
func (n *node) unconfirmed(before time.Time) []Task {
	tasks := mapAll(append(n.agent.Launching(before), n.agent.Unaccounted()...), func(id string) Task { return Task{id, n.agent.ID} })
	if n.link == nil && !slices.Contains(tasks, n.anchor()) {
		tasks = append(tasks, n.anchor())
	}
	return tasks
}

// checkUp goes on asking, since a master that has just failed over answers with silence.
func (m *Manager) checkUp(n *node) {
	if overdue := n.unconfirmed(m.now.Add(-launchPatience)); len(overdue) > 0 && m.link.up {
		m.outer.Reconcile(overdue)
	}
	if len(n.unconfirmed(m.now)) > 0 {
		m.timers.Set(&n.checkup, m.now.Add(launchPatience))
	}
}

// noteAlive takes Mesos's word for a task of a known node. Every subscription hears of them all before its first offer.
func (m *Manager) noteAlive(n *node, task Task) {
	if task.isAnchor() {
		n.agent.Confirm(task.ID)
	} else if n.agent.Doubt(task.ID); n.agent.InDoubt() {
		m.expectNews(n)
	}
}

// strayUpdate takes news of a task whose node was given up, or never joined an earlier manager.
func (m *Manager) strayUpdate(u Update) {
	if u.State == TaskAlive {
		m.fleet.strays[u.Task.ID] = true
		m.outer.Kill(u.Task)
		return
	}
	if m.fleet.strays[u.Task.ID] && u.Task.isAnchor() && u.State != TaskUnreachable {
		m.awaitExit(u.Task.node(), elastic.ExecutorSize)
	}
	delete(m.fleet.strays, u.Task.ID)
	m.cluster.LookAgain()
}
