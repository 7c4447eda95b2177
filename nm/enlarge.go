//go:build linux

package nm

import (
	"errors"
	"fmt"
	"time"

	"github.com/sluice-scheduler/sluice/api"
	"github.com/sluice-scheduler/sluice/internal/resource"
	"github.com/sluice-scheduler/sluice/nm/cgroup"
)

const ratchetPeriod = 250 * time.Millisecond

// overhangGrace is how long a lease may go on holding memory that it no longer borrows. Tests shorten it.
var overhangGrace = time.Minute

// enlargement is one lease's size, added to the limits of another, in which a daemon runs.
type enlargement struct {
	// The host's workspace may go on to another lease, for which the enlargement then does nothing.
	lease *lease
	host  *workspace
	by    resource.Vector
}

// holds reports whether a thread's process is still in the enlarged lease.
func (e *enlargement) holds(t task) bool {
	n := e.host.node
	n.mu.Lock()
	ended := e.lease.ending != nil
	n.mu.Unlock()
	at, err := n.whereIs(t)
	return !ended && (err != nil || at.process == e.host)
}

// set puts another size in force, or with none takes the enlargement away. If strict, it fails rather than leave
// the host more memory than it is due. It needs the lock of the workspace that enlarges.
func (e *enlargement) set(size resource.Vector, strict bool) error {
	host, n := e.host, e.host.node
	host.mu.Lock()
	defer host.mu.Unlock()
	book := func(by resource.Vector) (live bool, own resource.Vector) {
		n.mu.Lock()
		defer n.mu.Unlock()
		e.lease.loan.borrowed, e.by = e.lease.loan.borrowed.Sub(e.by).Add(by), by
		return e.lease.ending == nil, e.lease.ownSize()
	}
	was := e.by
	live, own := book(resource.Vector{MilliCPU: size.MilliCPU, MemMiB: size.MemMiB})
	if !live || !strict {
		host.refit()
		return nil
	}
	if err := host.enclosure.Resize(own); err != nil {
		_, total := host.limit()
		book(was)
		return fmt.Errorf("it enlarges lease %s, which would be left with %v: %w", e.lease.id, total, err)
	}
	return nil
}

// ownSize is the size on a live lease's record, without any growth that is still under way. It needs the node's lock.
func (l *lease) ownSize() resource.Vector {
	if l.grant == nil {
		return l.size
	}
	return resource.FromProto(l.grant.GetSize())
}

// limit returns the size of the workspace's lease, without and with what enlarges it.
func (w *workspace) limit() (own, total resource.Vector) {
	w.node.mu.Lock()
	defer w.node.mu.Unlock()
	own = w.lease.ownSize()
	return own, own.Add(w.lease.loan.borrowed)
}

// enlarge adds the lease's size to the host's limits, unless it is there already. It needs the workspace's lock.
func (w *workspace) enlarge(host *workspace) error {
	o := w.loan()
	if o.enlarges != nil {
		return nil
	}
	e := &enlargement{host: host}
	e.lease, _ = host.holder()
	own, _ := w.limit()
	if err := e.set(own, true); err != nil {
		return err
	}
	w.node.update(func() { o.enlarges = e })
	return nil
}

func (w *workspace) stopEnlarging() {
	o := w.loan()
	_ = o.enlarges.set(resource.Vector{}, false) // Only a strict change fails.
	w.node.update(func() { o.enlarges = nil })
}

// resizeLoan has what is attached follow a new size. It needs the workspace's lock.
func (w *workspace) resizeLoan(size resource.Vector) error {
	w.review()
	o := w.loan()
	if o.enlarges != nil {
		return o.enlarges.set(size, true)
	}
	if a := o.find((*attachment).moved); a != nil && size.MilliCPU == 0 {
		return fmt.Errorf("%v is attached to it, and needs CPU", a.task)
	}
	return nil
}

// refit brings the limits in line with the books, as far as it can without killing. It needs the workspace's lock.
func (w *workspace) refit() {
	e, isEnforced := w.enclosure.(*enforced)
	if !isEnforced || w.ended.Err() != nil {
		return
	}
	own, total := w.limit()
	if enlarges := w.loan().enlarges; enlarges != nil {
		_ = enlarges.set(own, false) // Only a strict change fails.
	}
	if err := e.approach(total); err != nil {
		w.end(newEnding(api.Ending_LOST, exitKilled, "%v: %v", errUnlimited, err))
	}
}

// approach puts a size in force. If more memory than that is in use, the limit follows the use down instead, and
// the lease ends if that takes too long.
func (e *enforced) approach(size resource.Vector) error {
	err := e.apply(size)
	if !errors.Is(err, cgroup.ErrInUse) {
		return err
	}
	// All that is in use may be what was borrowed, so the lease must still be able to take its own size.
	used, interim := mibOf(e.Memory()), size
	interim.MemMiB = min(e.inForce.MemMiB, used+size.MemMiB)
	if err = e.set(interim); errors.Is(err, cgroup.ErrInUse) {
		interim.MemMiB = e.inForce.MemMiB
		err = e.set(interim)
	}
	e.due = size
	switch {
	case e.overSince.IsZero():
		e.overSince = time.Now()
	case time.Since(e.overSince) > overhangGrace:
		e.w.end(newEnding(api.Ending_OUT_OF_MEMORY, exitKilled,
			"the lease still held %s of memory %v after it was no longer enlarged: its limit is %s",
			resource.FormatMem(used), overhangGrace, resource.FormatMem(size.MemMiB)))
	}
	if e.ratchet == nil {
		e.ratchet = time.AfterFunc(ratchetPeriod, func() {
			e.w.mu.Lock()
			defer e.w.mu.Unlock()
			e.ratchet = nil
			e.w.refit()
		})
	}
	return err
}
