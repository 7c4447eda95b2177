package rm

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/sluice-scheduler/sluice/elastic"
	"github.com/sluice-scheduler/sluice/internal/resource"
	"github.com/sluice-scheduler/sluice/offers"
)

// fleet is what the manager knows of all agents together.
type fleet struct {
	total resource.Vector
	// rooms has, for each distinct size of agent in the master's list, the largest lease that it could hold.
	// It is empty without a list, and then nothing is refused as too big.
	rooms   []resource.Vector
	problem error
	// doubted holds asks that fit no agent known when they came. A list newer than the ask decides.
	doubted map[*ask]struct{}
	// waiters want to hear of the next answer to a ListAgents.
	waiters []listWaiter
	// troubled is the agent whose launch failed last.
	troubled *agent
	// openAgentSeen is set once the log has said that an agent lets any executor in.
	openAgentSeen bool
}

type listWaiter struct {
	since time.Time
	done  chan struct{}
}

func (m *Manager) noteOffer(offer offers.Offer) {
	if m.agents[offer.Agent] == nil && m.fleet.problem == nil {
		m.outer.ListAgents()
	}
	a := m.agentFor(offer.Agent, offer.Host)
	m.resize(a, a.size.Max(offers.Sum(offer.Parts)))
	a.offeredAt = m.now
}

func (m *Manager) resize(a *agent, size resource.Vector) {
	m.fleet.total = m.fleet.total.Sub(a.size).Add(size)
	a.size = size
}

func (m *Manager) agentsListed(list []AgentInfo, asked time.Time, err error) {
	if err != nil && m.fleet.problem == nil && m.link.up {
		m.log.Warn(unlistedWarning(err))
	}
	m.fleet.problem = err
	m.fleet.waiters = slices.DeleteFunc(m.fleet.waiters, func(w listWaiter) bool {
		answered := !asked.Before(w.since)
		if answered {
			close(w.done)
		}
		return answered
	})
	m.fleet.rooms = nil
	if err != nil {
		return
	}
	listed, rooms := make(map[*agent]bool, len(list)), map[resource.Vector]bool{}
	for _, info := range list {
		a := m.agentFor(info.ID, info.Host)
		m.resize(a, info.Size)
		listed[a] = true
		if room := largestLease(info.Size); !rooms[room] {
			rooms[room] = true
			m.fleet.rooms = append(m.fleet.rooms, room)
		}
	}
	for _, a := range m.agents {
		if !listed[a] && a.offeredAt.Before(asked) {
			m.resize(a, resource.Vector{})
			m.forgetAgent(a)
		}
	}
	for k := range m.fleet.doubted {
		if len(list) > 0 && !asked.Before(k.since) {
			delete(m.fleet.doubted, k)
			if reason := m.neverFits(k.Size, k.Node); reason != "" {
				m.refuseAsk(k, reason)
			}
		}
	}
}

func (m *Manager) forgetAgent(a *agent) {
	if a.node == nil {
		m.scheduler.RemoveNode(a.slot)
		m.cluster.RemoveAgent(a.Agent)
		delete(m.agents, a.ID)
	}
}

// doubt has a new ask judged by a fresh list, unless it fits an agent that is known already.
func (m *Manager) doubt(k *ask) {
	if unfit := m.neverFits(k.Size, k.Node) != ""; unfit || len(m.fleet.rooms) == 0 {
		m.fleet.doubted[k] = struct{}{}
		if unfit || m.fleet.problem == nil {
			m.outer.ListAgents()
		}
	}
}

// neverFits says why no listed agent could hold a lease, or returns "".
func (m *Manager) neverFits(size resource.Vector, name string) string {
	rooms := m.fleet.rooms
	if len(rooms) == 0 {
		return ""
	}
	subject := "no agent can"
	if name != "" {
		rooms, subject = nil, fmt.Sprintf("the agent %q cannot", name)
		for _, slot := range m.scheduler.Named(name) {
			rooms = append(rooms, largestLease(slot.Owner.(*agent).size))
		}
		if len(rooms) == 0 {
			return fmt.Sprintf("none of the %d agents has the host name, agent id or node id %q", len(m.agents), name)
		}
	}
	if slices.ContainsFunc(rooms, size.Fits) {
		return ""
	}
	closest := slices.MinFunc(rooms, func(a, b resource.Vector) int {
		return cmp.Compare(size.Beyond(a).DominantShare(size), size.Beyond(b).DominantShare(size))
	})
	reason := fmt.Sprintf("%s hold %v: the closest has room for %v, after the node manager's own %v",
		subject, size, closest, elastic.Overhead)
	if size.MilliCPU > elastic.MaxMilliCPU {
		reason += "; one lease takes at most " + resource.FormatCPU(elastic.MaxMilliCPU) + " CPU"
	}
	return reason
}

func largestLease(agent resource.Vector) resource.Vector {
	if !elastic.Overhead.Fits(agent) {
		return resource.Vector{}
	}
	room := agent.Sub(elastic.Overhead)
	room.MilliCPU = min(room.MilliCPU, elastic.MaxMilliCPU)
	return room
}

// agentName turns what a user may call a node into a name that the scheduler knows.
func (m *Manager) agentName(name string) string {
	if name == "" {
		return ""
	}
	name = strings.ToLower(strings.TrimSpace(name))
	if n := m.nodes.byID[name]; n != nil {
		return strings.ToLower(n.agent.ID)
	}
	return name
}
