//go:build linux

package nm

import (
	"maps"
	"slices"

	"github.com/sluice-scheduler/sluice/api"
	"github.com/sluice-scheduler/sluice/nm/cgroup"
)

// giveBack ends some attachments. They and their offspring go back where they came from.
// It needs the workspace's lock.
func (w *workspace) giveBack(leaves func(*attachment) bool) error {
	n, o := w.node, w.loan()
	leaving := map[*attachment]bool{}
	for _, a := range o.attached {
		if leaves(a) {
			leaving[a] = true
		}
	}
	if len(leaving) == 0 {
		return nil
	}
	if o.find(func(a *attachment) bool { return leaving[a] && a.moved() }) != nil {
		if err := w.evacuate(leaving, false); err != nil {
			return err
		}
	}
	if o.enlarges != nil && len(leaving) == len(o.attached) {
		w.stopEnlarging()
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	maps.DeleteFunc(o.attached, func(_ task, a *attachment) bool { return leaving[a] })
	if len(o.attached) == 0 {
		delete(n.lent, w.lease)
	}
	o.announce()
	return nil
}

// evacuate moves out the threads that trace to a leaving attachment.
func (w *workspace) evacuate(leaving map[*attachment]bool, keepProcesses bool) error {
	tree := newFamilyTree(w.loan(), leaving)
	return moveGate.pass(func() error {
		return w.enclosure.(*enforced).Evacuate(func(tid int, whole bool) (cgroup.Verdict, cgroup.Place) {
			switch a, err := tree.trace(tid, whole); {
			case err != nil:
				return cgroup.Gone, cgroup.Place{}
			case leaving[a] && (!whole || !keepProcesses):
				return cgroup.Leave, a.origin
			}
			return cgroup.Stay, cgroup.Place{}
		})
	})
}

// survivedBy lists those of some exited processes whose descendants are still in the lease.
func (w *workspace) survivedBy(exited map[*attachment]bool) (survived []*attachment) {
	o := w.loan()
	isProcess := func(a *attachment) bool { return exited[a] && a.enforcement == api.AttachResponse_PROCESS }
	if o.find(isProcess) == nil {
		return nil
	}
	tree := newFamilyTree(o, nil)
	for tid, whole := range w.enclosure.(*enforced).Census() {
		if a, _ := tree.trace(tid, whole); a != nil && isProcess(a) && !slices.Contains(survived, a) {
			survived = append(survived, a)
		}
	}
	return survived
}

// returnAll follows the end of the lease. If that was for memory, attached processes stay to be killed like any other.
func (w *workspace) returnAll(outOfMemory bool) error {
	w.node.mu.Lock()
	o := &w.lease.loan
	unused := len(o.attached) == 0
	w.node.mu.Unlock()
	if unused {
		return nil
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	if outOfMemory && o.find((*attachment).moved) != nil {
		all := map[*attachment]bool{}
		for _, a := range o.attached {
			all[a] = true
		}
		if err := w.evacuate(all, true); err != nil {
			return err
		}
		if err := w.enclosure.(*enforced).Group.Destroy(); err != nil {
			return err
		}
	}
	return w.giveBack(func(*attachment) bool { return true })
}

// familyTree tells which attachment brought a thread into a lease's cgroup. The kernel keeps no record of that.
type familyTree struct {
	// moved has the attachments that are in the cgroup. Of equal claims the first wins, so those that stay come first.
	moved   []*attachment
	threads map[int]*attachment
	exited  map[*attachment]bool
}

func newFamilyTree(o *loan, leaving map[*attachment]bool) *familyTree {
	tree := &familyTree{threads: map[int]*attachment{}, exited: map[*attachment]bool{}}
	var last []*attachment
	for _, a := range o.attached {
		switch {
		case !a.moved():
			continue
		case leaving[a]:
			last = append(last, a)
		default:
			tree.moved = append(tree.moved, a)
		}
		if a.isThread() {
			tree.threads[a.tid] = a
		} else {
			tree.exited[a] = a.exited()
		}
	}
	tree.moved = append(tree.moved, last...)
	return tree
}

// trace goes by the thread itself, then its process, then that one's ancestors, and for an orphan by likeness.
// It fails if the thread is gone.
func (f *familyTree) trace(tid int, whole bool) (*attachment, error) {
	if a := f.threads[tid]; a != nil && !whole {
		return a, nil
	}
	status, err := statusOf(tid)
	if err != nil {
		return nil, err
	}
	// An attached thread passes on only its CPU cgroup.
	candidates := slices.DeleteFunc(slices.Clone(f.moved), func(a *attachment) bool { return whole && a.isThread() })
	if len(candidates) == 0 {
		return nil, nil
	}
	for pid := range lineage(status.TGID) {
		if i := slices.IndexFunc(candidates, func(a *attachment) bool { return a.pid == pid && !f.exited[a] }); i >= 0 {
			return candidates[i], nil
		}
	}
	stat, err := task{pid: status.TGID}.stat()
	if err != nil {
		return nil, err
	}
	likeness := func(a *attachment) (score int) {
		for _, alike := range []bool{whole || a.isThread(), uint64(a.uid) == status.UIDs[0], a.session == stat.Session, f.exited[a]} {
			if score *= 2; alike {
				score++
			}
		}
		return score
	}
	return slices.MaxFunc(candidates, func(a, b *attachment) int { return likeness(a) - likeness(b) }), nil
}
