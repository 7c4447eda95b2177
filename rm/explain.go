package rm

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/sluice-scheduler/sluice/api"
	"github.com/sluice-scheduler/sluice/elastic"
)

const (
	openMasterWarning = "Mesos lets anyone register a framework, and so run tasks as any user: " +
		"start the masters with --authenticate_http_frameworks --http_framework_authenticators=basic"
	openAgentsWarning = "Mesos lets any process on an agent pose as a node: " +
		"start the agents with --authenticate_http_executors and --jwt_secret_key"
)

func unlistedWarning(err error) string {
	return fmt.Sprintf("the master's list of agents cannot be read, so no ask is refused as too big: %v", err)
}

func (m *Manager) describeWait(k *ask) *api.AskWaiting {
	return &api.AskWaiting{Ask: k.id, Size: k.Size.Proto(), Missing: uint32(k.missing()), Reason: m.explain(k)}
}

// explain says why an ask is not yet granted.
func (m *Manager) explain(k *ask) string {
	if k.Wanted() == 0 {
		return m.explainPlaced(k)
	}
	if !m.link.up {
		return fmt.Sprintf("no node has %v free, and there is no connection to Mesos at %s: %s",
			k.Size, m.link.Master, cmp.Or(m.link.problem, "still connecting"))
	}
	if len(m.agents) == 0 {
		return fmt.Sprintf("Mesos at %s has 0 agents that Sluice may use", m.link.Master)
	}
	where := fmt.Sprintf("none of the %d agents has", len(m.agents))
	if k.Node != "" {
		where = fmt.Sprintf("the agent %q does not have", k.Node)
	} else if len(m.agents) == 1 {
		where = "the one agent does not have"
	}
	reason := fmt.Sprintf("%s %v free or on offer; of %v in all, Sluice has leased %v, and %s holds %v",
		where, k.Size, m.fleet.total, m.leased, k.app.queue, k.App.Queue.Used())
	if a := m.fleet.troubled; a != nil && a.problem != "" && (a.Resting() || a.State() == elastic.Unfit) {
		reason += fmt.Sprintf("; %s cannot be used: %s", a.host, a.problem)
	}
	return reason
}

func (m *Manager) explainPlaced(k *ask) string {
	at := slices.IndexFunc(k.pending, func(p *placement) bool { return !p.settled })
	a := k.pending[at].agent
	step := "is starting the node"
	if a.State() == elastic.Ready {
		step = "is growing the node"
	}
	reason := fmt.Sprintf("%d of %v placed, %v after asking; Mesos %s on %s",
		k.placed, k.Size, m.now.Sub(k.since).Round(100*time.Millisecond), step, a.host)
	if a.problem != "" {
		reason += fmt.Sprintf(", where a launch failed %v ago: %s", m.now.Sub(a.problemAt).Round(time.Second), a.problem)
	}
	return reason
}

// warnings lists what an operator should look at.
func (m *Manager) warnings() []string {
	var warnings []string
	if !m.link.up {
		warnings = append(warnings, "no connection to Mesos: "+cmp.Or(m.link.problem, "still connecting"))
	} else if m.fleet.problem != nil {
		warnings = append(warnings, unlistedWarning(m.fleet.problem))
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
	var troubled []*agent
	for _, a := range m.agents {
		if a.problem != "" {
			troubled = append(troubled, a)
		}
	}
	if len(troubled) > 0 {
		latest := slices.MaxFunc(troubled, func(a, b *agent) int { return a.problemAt.Compare(b.problemAt) })
		warnings = append(warnings, fmt.Sprintf("the last launch failed on %d of %d agents; on %s: %s",
			len(troubled), len(m.agents), latest.host, latest.problem))
	}
	return warnings
}
