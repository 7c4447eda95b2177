package rm

import (
	"cmp"
	"fmt"
	"slices"
	"time"
)

const (
	openMasterWarning = "Mesos lets anyone register a framework, and so run tasks as any user: " +
		"start the masters with --authenticate_http_frameworks --http_framework_authenticators=basic, " +
		`but first read "Changing the principal" in docs/mesos.md, since Mesos refuses a running framework a new one`
	openAgentsWarning = "Mesos lets any process on an agent pose as a node: " +
		"start the agents with --authenticate_http_executors and --jwt_secret_key, " +
		"each while it has no leases, since a node that started without a token is then refused"
)

func unlistedWarning(err error) string {
	return wireSafe(fmt.Sprintf("the master's list of agents cannot be read, so no ask is refused as too big, and no disk is leased on a new agent: %v", err))
}

// whyDown is for a link that is not up.
func (l *outerLink) whyDown() string { return wireSafe(cmp.Or(l.problem, "still connecting")) }

func (m *Manager) policyWarning() string {
	return wireSafe(fmt.Sprintf("the queue file on disk is not in force: %v", m.policyProblem))
}

// warnings lists what an operator should look at.
func (m *Manager) warnings() []string {
	var warnings []string
	if !m.link.up {
		warnings = append(warnings, "no connection to Mesos: "+m.link.whyDown())
	} else if m.fleet.problem != nil {
		warnings = append(warnings, unlistedWarning(m.fleet.problem))
	}
	if m.policyProblem != nil {
		warnings = append(warnings, m.policyWarning())
	}
	if m.link.Open {
		warnings = append(warnings, openMasterWarning)
	}
	if m.fleet.openAgentSeen {
		warnings = append(warnings, openAgentsWarning)
	}
	if m.config.Unenforced {
		warnings = append(warnings, "enforcement is off: leases are not held to their sizes")
	}
	warnings = append(warnings, m.restrictionWarnings()...)
	var troubled, slowed []*agent
	for _, a := range m.agents {
		if a.BlockAge() > m.config.BlockAge {
			slowed = append(slowed, a)
		}
		if a.problem != "" {
			troubled = append(troubled, a)
		}
	}
	if len(troubled) > 0 {
		latest := slices.MaxFunc(troubled, func(a, b *agent) int { return cmp.Or(a.problemAt.Compare(b.problemAt), byAgentID(a, b)) })
		warnings = append(warnings, fmt.Sprintf("the last launch failed on %d of %d agents; on %s: %s",
			len(troubled), len(m.agents), latest.host, latest.problem))
	}
	if len(slowed) > 0 {
		slowest := slices.MaxFunc(slowed, func(a, b *agent) int { return cmp.Or(cmp.Compare(a.BlockAge(), b.BlockAge()), byAgentID(a, b)) })
		warnings = append(warnings, fmt.Sprintf("%d of %d agents keep capacity for longer, to stay within the block budget of %d a week; on %s for %v",
			len(slowed), len(m.agents), m.config.BlockBudget, slowest.host, slowest.BlockAge().Round(time.Second)))
	}
	return warnings
}
