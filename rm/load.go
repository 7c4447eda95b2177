package rm

import (
	"github.com/sluice-scheduler/sluice/api"
	"github.com/sluice-scheduler/sluice/internal/nodelink"
)

// LoadConfig is the operator's choices on load-aware scheduling.
type LoadConfig struct {
	Aware bool
	// MemoryReserveMiB is as in nodelink.Bootstrap.
	MemoryReserveMiB int64
}

// hostLoad is what an agent's node has measured.
type hostLoad struct{ measured *api.Load }

// loadReported takes what any report, a stream's first too, says of its host. The caller then settles the agent's placements.
func (m *Manager) loadReported(n *node, r *nodelink.Report) {
	m.portsReported(n, r)
	if r.GetLoad() != nil {
		n.agent.load.measured = r.GetLoad()
	}
}

// forgetLoad follows the end of an agent's node.
func (m *Manager) forgetLoad(a *agent) { a.load, a.portless = hostLoad{}, false }

func (a *agent) describeLoad(info *api.NodeInfo) { info.Load = a.load.measured }

// explainLoad rewrites why an ask waits for room, if busy hosts are the cause.
func (m *Manager) explainLoad(*ask, *api.AskWaiting) {}
