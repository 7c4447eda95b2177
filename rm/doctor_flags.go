package rm

import (
	"maps"
	"slices"

	"github.com/sluice-scheduler/sluice/api"
)

// checkFlags lists the agents whose flags keep leases off them, or that do not show their flags.
func (m *Manager) checkFlags() *api.Check {
	if !m.fleet.listed {
		return skipped("flags", "no list of agents is known, and no disk is leased on an agent that was never listed")
	}
	restricted := m.restrictedAgents(everything)
	if len(restricted) == 0 {
		return passed("flags", "no agent's flags keep leases off it")
	}
	var details []string
	fixes := map[string]bool{}
	for _, a := range restricted {
		details = append(details, a.restriction.describeOn(a.host))
		fixes[a.restriction.Fix] = true
	}
	return warned("flags", "Sluice leaves part or all of "+counted(len(restricted), "agent")+" unused",
		sortedList(slices.Collect(maps.Keys(fixes))), details...)
}
