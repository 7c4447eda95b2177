package rm

import (
	"fmt"
	"slices"

	"github.com/sluice-scheduler/sluice/internal/resource"
)

// A Restriction says that Sluice leaves a resource of an agent unused, or the whole agent, because the outer manager
// would there end every lease of a node for one lease's fault. The zero Restriction rules out nothing.
type Restriction struct {
	// Resource is "" for the whole agent.
	Resource string
	// Reason names the agent's setting, and Fix what to do about it.
	Reason, Fix string
}

// Covers reports whether a resource is ruled out.
func (r Restriction) Covers(name string) bool {
	return r.Reason != "" && (r.Resource == "" || r.Resource == name)
}

// PartOf returns the part of a size that is ruled out.
func (r Restriction) PartOf(size resource.Vector) (part resource.Vector) {
	for name, amount := range size.All {
		if r.Covers(name) {
			part = part.Add(resource.Of(name, amount))
		}
	}
	return part
}

func (r Restriction) describeOn(host string) string {
	if r.Resource == "" {
		return fmt.Sprintf("nothing is leased on %s: %s", host, r.Reason)
	}
	return fmt.Sprintf("no %s is leased on %s: %s", r.Resource, host, r.Reason)
}

// restrictedAgents returns those with a restriction that matters, in no order.
func (m *Manager) restrictedAgents(matters func(Restriction) bool) (agents []*agent) {
	for _, a := range m.agents {
		if a.restriction.Reason != "" && !a.excluded && matters(a.restriction) {
			agents = append(agents, a)
		}
	}
	return agents
}

// summarizeRestrictions gives the first agent's reason and fix, and counts the others.
func summarizeRestrictions(agents []*agent) string {
	first := slices.MinFunc(agents, byAgentID)
	summary := first.restriction.describeOn(first.host) + "; " + first.restriction.Fix
	if len(agents) > 1 {
		summary += fmt.Sprintf("; %d agents in all are restricted, and `sluice doctor` lists them", len(agents))
	}
	return wireSafe(summary)
}

// explainRestrictions returns what to add to the reason why leases of a size find no room, or "".
func (m *Manager) explainRestrictions(size resource.Vector) string {
	agents := m.restrictedAgents(func(r Restriction) bool { return !r.PartOf(size).IsZero() })
	if len(agents) == 0 {
		return ""
	}
	return "; " + summarizeRestrictions(agents)
}

// restrictionWarnings returns one warning if any agent is restricted.
func (m *Manager) restrictionWarnings() []string {
	agents := m.restrictedAgents(everything)
	if len(agents) == 0 {
		return nil
	}
	return []string{summarizeRestrictions(agents)}
}
