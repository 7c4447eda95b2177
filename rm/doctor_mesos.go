package rm

import (
	"cmp"
	"fmt"
	"strings"
	"time"

	"github.com/sluice-scheduler/sluice/api"
	"github.com/sluice-scheduler/sluice/elastic"
	"github.com/sluice-scheduler/sluice/internal/resource"
)

func (m *Manager) checkMaster(s Survey) *api.Check {
	const fix = "check that a master leads, that --master names it, and that the manager's host can reach it"
	switch {
	case !m.link.up && s.Refused != nil:
		return faulted("master", m.link.Master+" answers, but Sluice is not subscribed", "mend the credentials")
	case !m.link.up:
		return faulted("master", fmt.Sprintf("no connection to %s: %s", cmp.Or(m.link.Master, "Mesos"), m.link.whyDown()), fix)
	case s.Unreachable != nil:
		return faulted("master", fmt.Sprintf("subscribed to %s, which takes no calls: %v", m.link.Master, s.Unreachable), fix)
	}
	return passed("master", "subscribed to %s as framework %s", m.link.Master, m.link.FrameworkID)
}

func (m *Manager) checkCredentials(s Survey) *api.Check {
	who := fmt.Sprintf("the principal %q", s.Principal)
	if s.Principal == "" {
		who = "a framework with no principal"
	}
	var open, fixes []string
	for warning, applies := range map[string]bool{openMasterWarning: m.link.Open, openAgentsWarning: m.fleet.openAgentSeen} {
		if problem, fix, _ := strings.Cut(warning, ": "); applies {
			open, fixes = append(open, problem), append(fixes, fix)
		}
	}
	switch {
	case s.Unreachable != nil:
		return skipped("credentials", "the master cannot be asked")
	case s.Refused != nil:
		return faulted("credentials", fmt.Sprintf("the master refuses %s: %v", who, s.Refused),
			"put a principal and secret from the master's --credentials in --mesos-credential-file, and restart the manager")
	case len(open) > 0:
		return warned("credentials", "the master accepts "+who+", but Mesos's authentication is off", sortedList(fixes), open...)
	}
	return passed("credentials", "the master accepts %s", who)
}

// inService returns the agents that Sluice could be offered now, and why not the others.
func (m *Manager) inService(s Survey) (agents []AgentInfo, others []string) {
	for _, a := range s.Agents {
		switch {
		case !m.config.Scaling.Constraints.Allow(a.Host, a.Attributes):
			others = append(others, a.Host+": ruled out by --constraint")
		case a.Away:
			others = append(others, a.Host+": disconnected, deactivated or draining")
		default:
			agents = append(agents, a)
		}
	}
	return agents, others
}

func (m *Manager) checkAgents(s Survey) *api.Check {
	agents, others := m.inService(s)
	switch {
	case s.Unreachable != nil || s.Refused != nil:
		return skipped("agents", "the master cannot be asked")
	case s.Unlisted != nil:
		return warned("agents", unlistedWarning(s.Unlisted), "let Sluice's principal call GET_AGENTS at the master's /api/v1")
	case len(s.Agents) == 0:
		return faulted("agents", "the master lists no agents", "start a Mesos agent with this master as its --master; if one runs, its log says why it has not registered")
	case len(agents) == 0:
		return faulted("agents", fmt.Sprintf("the master lists %s, and none is in service for Sluice", counted(len(others), "agent")),
			"widen --constraint, or bring an agent back (REACTIVATE_AGENT, if it was drained)", others...)
	}
	return passed("agents", "%d of %d in service for Sluice", len(agents), len(s.Agents))
}

func (m *Manager) checkRole(s Survey) *api.Check {
	agents, _ := m.inService(s)
	if len(agents) == 0 {
		return skipped("role", "no agent is known to be in service")
	}
	roles, need := strings.Join(s.Roles, ", "), elastic.Overhead.Add(resource.Of(resource.Ports, 1))
	var total resource.Vector
	var small []string
	for _, a := range agents {
		if need.Fits(a.Size) {
			total = total.Add(withoutPorts(a.Size))
		} else {
			small = append(small, fmt.Sprintf("%s: %v", a.Host, a.Size))
		}
	}
	if len(small) == len(agents) {
		return faulted("role", fmt.Sprintf("no agent has the %v that a node takes, unreserved or reserved for %s", need, roles),
			"give --role a role that the agents' resources are reserved for, or free some; with ACLs, the principal needs view_roles for it", small...)
	}
	return passed("role", "%s may be offered %v on %s", roles, total, counted(len(agents)-len(small), "agent"))
}

// checkOffers cannot take silence for a fault, since Sluice turns offers off while nothing waits.
func (m *Manager) checkOffers(starved time.Duration) *api.Check {
	quiet := m.now.Sub(m.link.lastOffer)
	switch {
	case !m.link.up:
		return skipped("offers", "Sluice is not subscribed")
	case starved > 0 && quiet >= starved:
		return faulted("offers", fmt.Sprintf("Mesos has offered nothing in the %v that an ask has waited", starved.Round(100*time.Millisecond)),
			"see in the master's /roles and /frameworks who holds the agents or their offers; raise the weight or quota of Sluice's role, "+
				"and set the master's --offer_timeout if a framework sits on offers")
	case m.link.lastOffer.IsZero():
		return skipped("offers", "none has been needed since Sluice subscribed")
	}
	return passed("offers", "the last came %v ago", quiet.Round(time.Second))
}

func (m *Manager) checkFiles(auditProblem *string) *api.Check {
	var problems, fixes []string
	if m.policyProblem != nil {
		problems = append(problems, m.policyWarning())
		fixes = append(fixes, "mend the queue file until `sluice queues check` passes it, or the manager will not start again")
	}
	if auditProblem != nil {
		problems = append(problems, *auditProblem)
		fixes = append(fixes, "make --audit-log a file that the manager can write, and restart it")
	}
	if len(problems) > 0 {
		return faulted("files", "the manager cannot use "+counted(len(problems), "file"), sortedList(fixes), problems...)
	}
	return passed("files", "no trouble with the queue file or the audit log")
}
