//go:build linux

package nm

import (
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/sluice-scheduler/sluice/api"
	"github.com/sluice-scheduler/sluice/internal/nodelink"
)

// Drain stops the node once its leases have ended, and preempts those that are left after grace.
// A later call can only bring that forward.
func (n *Node) Drain(grace time.Duration, reason error) {
	n.update(func() {
		deadline := time.Now().Add(grace)
		if !n.stopsAt.IsZero() && !deadline.Before(n.stopsAt) {
			return
		}
		n.log.Info("node draining", "reason", reason, "grace", grace)
		n.stopsAt = deadline
		n.report(n.addStoppingIn)
		go func() {
			n.awaitFor(grace, func() bool { return !n.hasWork() })
			n.update(func() {
				for _, l := range n.oldestFirst() {
					n.endAndReport(l, newEnding(api.Ending_PREEMPTED, 0, "its node on %s stopped: %v", n.config.Host, reason))
				}
				n.stop(reason)
			})
		}()
	})
}

// hasWork reports whether any lease is live, idle workers aside. It needs the node's lock.
func (n *Node) hasWork() bool {
	for _, l := range n.leases {
		if l.ending == nil && !l.idle() {
			return true
		}
	}
	return false
}

// addStoppingIn needs the node's lock.
func (n *Node) addStoppingIn(r *nodelink.Report) {
	if !n.stopsAt.IsZero() {
		r.StoppingIn = durationpb.New(max(0, time.Until(n.stopsAt)))
	}
}
