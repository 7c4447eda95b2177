//go:build linux

package nm

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/sluice-scheduler/sluice/api"
	"github.com/sluice-scheduler/sluice/internal/nodelink"
	"github.com/sluice-scheduler/sluice/internal/resource"
)

// lease is the node's record of a lease. The node's lock guards all but id.
type lease struct {
	id   string
	size resource.Vector
	// order rises with each grant.
	order uint64
	// Exactly one of grant and ending is set.
	grant  *nodelink.Grant
	ending *api.Ending
	// workspace is set from the first call about the lease until its processes and output have ended.
	workspace *workspace
	// files is set with workspace, and outlasts it.
	files *files
	// loan is what has been attached to the lease, and what it has borrowed.
	loan loan
}

func newEnding(cause api.Ending_Cause, exitCode int, format string, args ...any) *api.Ending {
	// Messages quote paths, and a protobuf string that is not UTF-8 would fail the whole stream.
	message := strings.ToValidUTF8(fmt.Sprintf(format, args...), "\uFFFD")
	return &api.Ending{Cause: cause, Message: message, ExitCode: int32(exitCode), At: timestamppb.Now()}
}

// admit takes a grant, or reports why not. Like the rest of this file, it needs the node's lock.
func (n *Node) admit(grant *nodelink.Grant) {
	l, known := n.leases[grant.GetLease()]
	if known && l.ending != nil {
		// A lease lives once, and a manager that grants it again has missed its ending.
		n.reportEnded(grant, l.ending)
		return
	}
	if known {
		l.amend(grant)
		return
	}
	n.grants++
	l = &lease{id: grant.GetLease(), size: resource.FromProto(grant.GetSize()), order: n.grants, grant: grant}
	before := n.leased
	n.leases[l.id], n.leased = l, n.leased.Add(l.size)
	switch {
	case n.stopping.Err() != nil:
		n.endAndReport(l, n.lostInStop())
	case n.problem != "":
		n.endAndReport(l, newEnding(api.Ending_LOST, 0, "%s", n.problem))
	case !n.leased.Fits(n.held):
		n.endAndReport(l, newEnding(api.Ending_LOST, 0, "the node on %s holds %v and has leased %v, so %v does not fit",
			n.config.Host, n.held, before, l.size))
	}
}

func (n *Node) release(order *nodelink.Release) {
	if l, known := n.leases[order.GetLease()]; known {
		n.end(l, cmp.Or(order.GetEnding(), newEnding(api.Ending_RELEASED, 0, "the lease was released")))
	}
}

// endAndReport ends a lease by the node's own decision. Only a lease's first ending counts.
func (n *Node) endAndReport(l *lease, ending *api.Ending) {
	if l.ending == nil {
		n.reportEnded(l.grant, ending)
		n.end(l, ending)
	}
}

// end frees a lease's room at once, and leaves its processes to be killed in the background.
func (n *Node) end(l *lease, ending *api.Ending) {
	if l.ending != nil {
		return
	}
	l.grant, l.ending = nil, ending
	n.leased = n.leased.Sub(l.size)
	w := l.workspace
	if w == nil {
		if oldest := n.collector.keepUnused(l); oldest != nil {
			delete(n.leases, oldest.id)
		}
		return
	}
	n.dying[w], n.dyingSize = true, n.dyingSize.Add(l.size)
	w.markEnded()
	go w.tearDown()
}

// open returns a lease's workspace, making it if need be. It returns nil for an ended lease.
func (n *Node) open(l *lease) *workspace {
	if l.ending != nil {
		return nil
	}
	if l.workspace == nil {
		l.files = newFiles(&n.sandbox, l.id)
		l.workspace = newWorkspace(n, l)
	}
	return l.workspace
}

// oldestFirst lists the live leases.
func (n *Node) oldestFirst() []*lease {
	var live []*lease
	for _, l := range n.leases {
		if l.ending == nil {
			live = append(live, l)
		}
	}
	slices.SortFunc(live, func(a, b *lease) int { return cmp.Compare(a.order, b.order) })
	return live
}
