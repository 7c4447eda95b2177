//go:build linux

package nm

import (
	"context"
	"fmt"

	"connectrpc.com/connect"

	"github.com/sluice-scheduler/sluice/api"
	"github.com/sluice-scheduler/sluice/internal/resource"
)

// attach puts a task under the caller's lease.
func (n *Node) attach(ctx context.Context, c *localCaller, t task) (api.AttachResponse_Enforcement, error) {
	target, err := pin(t, c.uid)
	if err != nil {
		return 0, err
	}
	defer target.close()
	var w *workspace
	if err := n.await(ctx, func() bool {
		w = n.open(c.lease)
		return w == nil || n.hasRoom()
	}); err != nil {
		return 0, err
	}
	if w == nil {
		return 0, n.admitAttachment(c)
	}
	w.awaitExits()
	w.mu.Lock()
	defer w.mu.Unlock()
	if err := n.admitAttachment(c); err != nil {
		return 0, err
	}
	a := &attachment{task: t, delegation: c.delegation, started: target.Starttime, uid: target.uid, session: target.Session}
	err = w.attach(a, target)
	if code := connect.CodeOf(err); code == connect.CodeFailedPrecondition || code == connect.CodeResourceExhausted {
		// What is in the way may have exited.
		w.review()
		err = w.attach(a, target)
	}
	return a.enforcement, err
}

// admitAttachment checks the books. With the workspace's lock held, a revocation either precedes it or undoes it.
func (n *Node) admitAttachment(c *localCaller) error {
	n.mu.Lock()
	defer n.mu.Unlock()
	switch l := c.lease; {
	case l.ending != nil:
		return refused("%w", l.errEnded())
	case l.grant.GetWorker() != nil:
		return refused("lease %s holds a pool's worker, and %s", l.id, commandsOrAttachments)
	}
	c.lease.loan.uses++
	return n.stillAuthorised(c)
}

// attach needs the workspace's lock.
func (w *workspace) attach(a *attachment, target *pinned) (err error) {
	n, o := w.node, w.loan()
	l, _ := w.holder()
	size, _ := w.limit()
	earlier := o.attached[a.task]
	switch {
	case earlier != nil && (earlier.started != a.started || o.enlarges != nil && !o.enlarges.holds(a.task)):
		return refused("lease %s still has what an earlier %v left behind", l.id, a.task)
	case earlier != nil:
		a.enforcement, a.origin = earlier.enforcement, earlier.origin
		w.book(a)
		return nil
	case len(o.attached) >= maxAttachments:
		return connect.NewError(connect.CodeResourceExhausted,
			fmt.Errorf("%d processes and threads are attached to lease %s, which is the limit", maxAttachments, l.id))
	case !a.isThread() && !resource.ProcessMinimum.Fits(size):
		return refused("a process needs at least %v, and lease %s has %v", resource.ProcessMinimum, l.id, size)
	case len(o.attached) == 0:
		if contents := w.ownWork(); contents != "" {
			return refused("lease %s %s, and %s", l.id, contents, commandsOrAttachments)
		}
	}
	if w.enclosure == nil {
		if w.enclosure, err = w.newEnclosure(); err != nil {
			return err
		}
	}
	if n.groups == nil {
		if !a.isThread() && startedBySluice(a.pid) {
			return errStartedBySluice(a.task, "a lease")
		}
		a.enforcement = api.AttachResponse_NONE
		w.book(a)
		return nil
	}

	host, err := w.moveIn(a, target)
	if err == nil && host != nil {
		if err = w.enlarge(host); err == nil {
			w.book(a)
		}
	}
	if err == nil {
		// If the id changed hands meanwhile, what was moved in its place is traced to the same attachment.
		err = target.verify()
	}
	if err != nil {
		w.giveBackOrLog(func(other *attachment) bool { return other == a })
	}
	return err
}

func (w *workspace) book(a *attachment) {
	w.node.mu.Lock()
	defer w.node.mu.Unlock()
	o := &w.lease.loan
	if o.attached == nil {
		o.attached = map[task]*attachment{}
	}
	o.attached[a.task], w.node.lent[w.lease] = a, true
	o.announce()
	w.keepReviewing()
}

// moveIn books and moves a task, unless its process is in a lease to be enlarged, which it returns instead.
func (w *workspace) moveIn(a *attachment, target *pinned) (host *workspace, err error) {
	n, e := w.node, w.enclosure.(*enforced)
	n.moving.Lock()
	defer n.moving.Unlock()
	at, err := n.whereIs(a.task)
	if changed := target.verify(); changed != nil {
		return nil, changed
	} else if err != nil {
		return nil, refused("%v cannot be attached: %w", a.task, err)
	}
	if err := w.plan(a, at); err != nil {
		return nil, err
	}
	if a.enforcement == api.AttachResponse_ENLARGED {
		return at.process, nil
	}
	// A new cgroup has no limits until something enters it.
	if err := e.Set(e.limits); err != nil {
		return nil, err
	}
	w.book(a)
	switch a.enforcement {
	case api.AttachResponse_PROCESS:
		e.borrows, err = true, e.Admit(a.pid, a.origin)
	case api.AttachResponse_THREAD_CPU:
		e.borrows, err = true, e.AdmitThread(a.tid, a.origin)
	}
	if isGone(err) {
		return nil, a.errMissing()
	} else if err != nil {
		return nil, fmt.Errorf("moving %v: %w", a.task, err)
	}
	return nil, nil
}
