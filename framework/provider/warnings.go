package provider

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/sluice-scheduler/sluice/internal/check"
)

// Each of these warnings is a problem, a colon and its fix.
const (
	OpenMasterWarning = "Mesos lets anyone register a framework, and so run tasks as any user: " +
		"start the masters with --authenticate_http_frameworks --http_framework_authenticators=basic, " +
		`but first read "Changing the principal" in docs/operating/mesos.md, since Mesos refuses a running framework a new one`
	OpenAgentsWarning = "Mesos lets any process on an agent pose as a node: " +
		"start the agents with --authenticate_http_executors and --jwt_secret_key, " +
		"each while it has no leases, since a node that started without a token is then refused"
)

// UnlistedWarning says what follows from an error in reading the list of agents.
func UnlistedWarning(err error) string {
	return check.Text(fmt.Sprintf("the master's list of agents cannot be read, so no ask is refused as too big, and no disk is leased on a new agent: %v", err))
}

// Warnings implements capacity.Explainer.
func (p *Provider) Warnings() (warnings []string) {
	if status := p.Status(); !status.Connected {
		warnings = append(warnings, "no connection to Mesos: "+status.Problem)
	} else if p.connection.listProblem != nil {
		warnings = append(warnings, UnlistedWarning(p.connection.listProblem))
	}
	if p.connection.Open {
		warnings = append(warnings, OpenMasterWarning)
	}
	if p.openAgents {
		warnings = append(warnings, OpenAgentsWarning)
	}
	if summary := p.summarizeRestrictions(func(Restriction) bool { return true }); summary != "" {
		warnings = append(warnings, summary)
	}
	if failed := p.agentsWhere(func(a *agent) bool { return a.problem != "" }); len(failed) > 0 {
		latest := slices.MaxFunc(failed, func(a, b *agent) int { return cmp.Or(a.problemAt.Compare(b.problemAt), byID(a, b)) })
		warnings = append(warnings, fmt.Sprintf("the last launch failed on %d of %d agents; on %s: %s",
			len(failed), len(p.agents), latest.host, latest.problem))
	}
	if slowed := p.agentsWhere(func(a *agent) bool { return a.BlockAge() > p.options.BlockAge }); len(slowed) > 0 {
		slowest := slices.MaxFunc(slowed, func(a, b *agent) int { return cmp.Or(cmp.Compare(a.BlockAge(), b.BlockAge()), byID(a, b)) })
		warnings = append(warnings, fmt.Sprintf("%d of %d agents keep capacity for longer, to stay within the block budget of %d a week; on %s for %v",
			len(slowed), len(p.agents), p.options.BlockBudget, slowest.host, slowest.BlockAge().Round(time.Second)))
	}
	return warnings
}
