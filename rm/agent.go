package rm

import (
	"slices"
	"strings"
	"time"

	"github.com/sluice-scheduler/sluice/elastic"
	"github.com/sluice-scheduler/sluice/internal/resource"
	"github.com/sluice-scheduler/sluice/rm/fair"
)

// agent ties together the scheduler's and the elastic view of one machine.
type agent struct {
	*elastic.Agent
	host string
	slot *fair.Node
	node *node
	// size is from the master's list, or without one the largest offer seen.
	size      resource.Vector
	offeredAt time.Time
	// pending is in order of placement, and may hold settled ones.
	pending []*placement
	// problem is why the last launch here failed.
	problem   string
	problemAt time.Time
}

// placement is a lease that is charged to an agent and waits for its blocks.
type placement struct {
	ask   *ask
	agent *agent
	era   elastic.Era
	// settled is set once it has been granted or taken back.
	settled bool
}

func (m *Manager) agentFor(id, host string) *agent {
	a := m.agents[id]
	if a == nil {
		a = &agent{host: host}
		a.Agent = m.cluster.AddAgent(id, a)
		a.slot = m.scheduler.AddNode(a, strings.ToLower(host), strings.ToLower(id))
		m.agents[id] = a
	}
	return a
}

// syncRooms tells the scheduler of every change in room, and reports whether there was any.
func (m *Manager) syncRooms() (changed bool) {
	for a := range m.cluster.Changed {
		held, offered := a.Room()
		m.scheduler.SetRoom(a.Owner.(*agent).slot, fair.Room{Held: held, Offered: offered, Cold: a.State() == elastic.Absent})
		changed = true
	}
	return changed
}

// place grants a lease that the scheduler has charged, or holds it until its blocks arrive.
func (m *Manager) place(k *ask, a *agent) {
	era := a.Place(k.Size)
	if a.Grant(k.Size) {
		m.grant(k, a.node, era)
		return
	}
	p := &placement{ask: k, agent: a, era: era}
	a.pending, k.pending = append(a.pending, p), append(k.pending, p)
	k.placed++
	m.placed++
}

// settle grants the placements that the node now backs, and returns to their asks those that it never will.
func (m *Manager) settle(a *agent) {
	for _, p := range a.pending {
		if !p.settled && a.Grant(p.ask.Size) {
			m.markSettled(p)
			m.grant(p.ask, a.node, p.era)
		}
	}
	for i := len(a.pending) - 1; i >= 0 && a.Stranded(); i-- {
		if p := a.pending[i]; !p.settled {
			m.unplace(p)
			m.scheduler.SetWanted(&p.ask.Ask, p.ask.Wanted()+1)
			m.cluster.LookAgain()
		}
	}
	a.pending = slices.DeleteFunc(a.pending, func(p *placement) bool { return p.settled })
}

func (m *Manager) unplace(p *placement) {
	m.markSettled(p)
	p.agent.Unplace(p.ask.Size, p.era, m.now)
	m.scheduler.Release(p.ask.App, p.agent.slot, p.ask.Size)
}

func (m *Manager) markSettled(p *placement) {
	p.settled = true
	m.placed--
	k := p.ask
	if k.placed--; k.placed <= int64(len(k.pending)/4) {
		k.pending = slices.DeleteFunc(slices.Clone(k.pending), func(p *placement) bool { return p.settled })
	}
}

// rest leaves an agent alone for a while, so that a launch which keeps failing cannot spin.
func (m *Manager) rest(a *agent, problem string) {
	if !a.Resting() {
		m.log.Warn("a launch failed", "host", a.host, "problem", problem, "retry_in", a.Rest(m.now))
		a.problem, a.problemAt = problem, m.now
		m.fleet.troubled = a
	}
}
