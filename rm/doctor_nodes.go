package rm

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/sluice-scheduler/sluice/api"
	"github.com/sluice-scheduler/sluice/elastic"
	"github.com/sluice-scheduler/sluice/internal/nodelink"
)

// retryAdvice is needed because an agent's last failure stands until a node has started there.
const retryAdvice = "; then `sluice doctor --node HOST` tries that agent again"

// launches is what came of starting nodes. Mesos does not say how an agent fetches or isolates, so only a launch shows it.
type launches struct {
	// joined counts the nodes that have reported, by how they enforce.
	joined                  map[string]int
	nodes, ready, starting  int
	away                    int
	unfetched, bare, others []string
}

func (m *Manager) reviewLaunches() launches {
	l := launches{joined: map[string]int{}}
	for _, a := range m.agents {
		if a.node != nil && a.node.facts != nil {
			l.nodes++
			l.joined[a.node.facts.enforcement]++
		}
		switch a.State() {
		case elastic.Ready:
			l.ready++
		case elastic.Starting:
			l.starting++
			if age := m.now.Sub(a.node.idleSince); age > launchPatience {
				l.others = append(l.others, fmt.Sprintf("%s: its node has been starting for %v", a.host, age.Round(time.Second)))
			}
		case elastic.Away:
			l.away++
			l.others = append(l.others, a.host+": its node is not connected")
		}
		if a.problem == "" || a.excluded {
			continue
		}
		line := fmt.Sprintf("%s, %v ago: %s", a.host, m.now.Sub(a.problemAt).Round(time.Second), a.problem)
		switch {
		case strings.HasPrefix(a.problem, FetchFailure):
			l.unfetched = append(l.unfetched, line)
		case strings.Contains(a.problem, nodelink.EnforcementAdvice):
			l.bare = append(l.bare, strings.Replace(line, nodelink.EnforcementAdvice, "see the fix", 1))
		default:
			l.others = append(l.others, line)
		}
	}
	return l
}

func (l launches) checkFetch(url string) *api.Check {
	switch {
	case len(l.unfetched) > 0:
		return faulted("fetch", counted(len(l.unfetched), "agent")+" could not fetch "+url,
			"let the agents reach that address, or change it with --advertise and --fetch-port; the sandbox's stderr has the fetcher's words"+retryAdvice,
			l.unfetched...)
	case l.nodes == 0:
		return skipped("fetch", "no node runs to show it")
	}
	return passed("fetch", "%s fetched the program and ran it", counted(l.nodes, "agent"))
}

func (l launches) checkIsolation(unenforced bool) *api.Check {
	switch {
	case unenforced:
		return warned("isolation", "enforcement is off: leases are not held to their sizes",
			"run the agents as root with --isolation=cgroups/cpu,cgroups/mem, and Sluice without --enforce=false")
	case len(l.bare) > 0:
		return faulted("isolation", counted(len(l.bare), "agent")+" cannot enforce limits", nodelink.EnforcementAdvice+retryAdvice, l.bare...)
	case l.joined["off"] > 0:
		return warned("isolation", "enforcement is off on "+counted(l.joined["off"], "node")+" from a manager with --enforce=false",
			"`sluice drain` each that `sluice nodes` shows as off")
	case l.nodes == 0:
		return skipped("isolation", "no node runs to show it")
	}
	var kinds []string
	for _, kind := range slices.Sorted(maps.Keys(l.joined)) {
		kinds = append(kinds, kind+" on "+counted(l.joined[kind], "node"))
	}
	return passed("isolation", "%s", strings.Join(kinds, ", "))
}

func (l launches) checkNodes(managerURL, fetchURL string) *api.Check {
	if l.away > 0 && l.away == len(l.others) {
		// These have run, so the advice about launching does not apply.
		return warned("nodes", fmt.Sprintf("%d ready, and %s", l.ready, counted(l.away, "problem")),
			fmt.Sprintf("bring back the agent, or let it reach %s and any --store; a node that started under a store in a file "+
				"calls only the address that the manager had then, so run a manager or a standby there", managerURL), l.others...)
	}
	if len(l.others) > 0 {
		return warned("nodes", fmt.Sprintf("%d ready, and %s", l.ready, counted(len(l.others), "problem")),
			fmt.Sprintf("read stderr in the node's Mesos sandbox; the agent must have the manager's architecture, sh and sha256sum, and reach %s and %s%s",
				managerURL, fetchURL, retryAdvice), l.others...)
	}
	return passed("nodes", "%d ready, %d starting", l.ready, l.starting)
}

func sortedList(items []string) string {
	return strings.Join(slices.Sorted(slices.Values(items)), "; ")
}
