//go:build linux

package nm

import (
	"github.com/sluice-scheduler/sluice/internal/nodelink"
	"github.com/sluice-scheduler/sluice/internal/resource"
)

// loan is a lease's dealings with processes that Sluice did not start in it.
type loan struct {
	// uses rises whenever something is about to be started in the lease or attached to it.
	uses uint64
}

func (*loan) count() (processes, threads int) { return 0, 0 }

func (l *lease) setRecord(record *nodelink.Grant) { l.grant = record }

func (w *workspace) admitCommand() error {
	w.node.mu.Lock()
	defer w.node.mu.Unlock()
	w.lease.loan.uses++
	return nil
}

func (*workspace) review() {}

func (*workspace) resizeLoan(resource.Vector) error { return nil }

func (*workspace) returnUnauthorised(*nodelink.Grant) {}

func (w *workspace) refit() {
	if _, size := w.holder(); w.enclosure != nil && w.ended.Err() == nil {
		if err := w.enclosure.Resize(size); err != nil {
			w.end(w.outOfMemory())
		}
	}
}
