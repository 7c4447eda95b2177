package rm

import (
	"maps"
	"time"

	"github.com/sluice-scheduler/sluice/api"
	"github.com/sluice-scheduler/sluice/elastic"
	"github.com/sluice-scheduler/sluice/internal/deadline"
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
	// holdings is its node's blocks and overhead, as counted in the fleet's.
	holdings resource.Vector
	// away is set while it counts in no share, though an ask may wait for it.
	away bool
	// unlisted is set while only its node, and not the master, vouches for it.
	unlisted bool
	// attributes is replaced, never changed.
	attributes map[string]string
	// pending is in order of placement, and may hold settled ones.
	pending  []*placement
	load     hostLoad
	instance *instance
	// excluded is set if the operator's constraints rule the agent out.
	excluded bool
	// restriction is from the master's latest list.
	restriction Restriction
	// windowDrain is set from when its maintenance is near until it is over.
	windowDrain  *api.NodeDrain
	windowReview deadline.Entry[func()]
	// problem is why the last launch here failed.
	problem   string
	problemAt time.Time
}

// hostKey selects an agent by its host name or its id.
const hostKey = "host"

func (m *Manager) agentFor(id, host string) *agent {
	a := m.agents[id]
	if a == nil {
		a = &agent{host: host}
		a.Agent = m.cluster.AddAgent(id, a)
		a.slot = m.scheduler.AddNode(host, a)
		m.agents[id] = a
		m.relabel(a)
		a.windowReview.Value = func() { m.reviewWindow(a) }
		m.reviewWindow(a)
	}
	return a
}

func agentOf(slot *fair.Node) *agent { return slot.Owner.(*agent) }

// learn records an agent's size and attributes.
func (m *Manager) learn(a *agent, size resource.Vector, attributes map[string]string) {
	if excluded := !m.config.Scaling.Constraints.Allow(a.host, attributes); excluded != a.excluded {
		if a.excluded = excluded; excluded && a.node != nil {
			m.drainNode(a.node, drainBy(m.now.Add(m.config.Scaling.DrainTime), "the operator's constraints rule its agent out"))
		}
		m.updateAgent(a)
	}
	a.unlisted = false
	m.measure(a, size, attributes)
}

// measure is learn without judging the agent by the operator's constraints.
func (m *Manager) measure(a *agent, size resource.Vector, attributes map[string]string) {
	if a.excluded {
		size = resource.Vector{}
	}
	if size != a.size || !maps.Equal(attributes, a.attributes) {
		// Ports are not what queues compete for, so they count in no share.
		sum := m.fleet.sumWith(a)
		*sum = sum.Sub(withoutPorts(a.size)).Add(withoutPorts(size))
		a.size, a.attributes = size, attributes
		a.limitByLoad()
		m.relabel(a)
	}
}

func (m *Manager) relabel(a *agent) {
	labels := []string{fair.Label(hostKey, a.host), fair.Label(hostKey, a.ID)}
	for key, value := range a.attributes {
		labels = append(labels, fair.Label(key, value))
	}
	var room resource.Vector
	if elastic.Overhead.Fits(a.size) {
		room = elastic.LessNode(a.size)
		room.MilliCPU = min(room.MilliCPU, elastic.MaxMilliCPU)
	}
	if i := a.instance; i != nil && i.keeping.Fixed {
		room.MilliCPU, room.MemMiB = i.keeping.Floor.MilliCPU, i.keeping.Floor.MemMiB
	}
	m.scheduler.Describe(a.slot, room, labels)
}

// syncRooms tells the scheduler of every change in room, and reports whether there was any.
func (m *Manager) syncRooms() (changed bool) {
	var known, portsWanted bool
	for held := range m.cluster.Changed {
		a := held.Owner.(*agent)
		room := a.Room()
		if room.Offered.HasCounts() && !known {
			known, portsWanted = true, m.scheduler.Wants(resource.Ports)
		}
		// Nearly every offer has ports, and sums with named counts would cost each placement some allocations.
		if !portsWanted || a.portless() {
			room.Offered = withoutPorts(room.Offered)
		}
		m.scheduler.SetRoom(a.slot, fair.Room{
			Held: room.Held, Offered: room.Offered, Aged: room.Aged, Declined: room.Declined, Withheld: a.Withheld(),
			Cold: a.State() == elastic.Absent, Closed: a.Closed(),
		})
		m.countHoldings(a)
		changed = true
	}
	return changed
}

// rest leaves an agent alone for a while, so that a launch which keeps failing cannot spin.
func (m *Manager) rest(a *agent, problem string) {
	if !a.Resting() {
		m.log.Warn("a launch failed", "host", a.host, "problem", problem, "retry_in", a.Rest(m.now))
		a.problem, a.problemAt = problem, m.now
		m.fleet.troubled = a
	}
}
