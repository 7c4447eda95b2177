//go:build linux

package nm

import (
	"path/filepath"
	"slices"
	"strings"

	"github.com/sluice-scheduler/sluice/api"
	"github.com/sluice-scheduler/sluice/nm/cgroup"
)

// whereabouts is where a task is, among the leases of its host.
type whereabouts struct {
	place cgroup.Place
	// process is set if the whole process is in a lease of this node, and thread if the task's CPU is.
	process, thread *workspace
	// foreign says that it is in a lease of another node, and internal that it is beside this node in its container.
	foreign, internal bool
}

// whereIs goes by the path from this node's container, so a lease that encloses both node and task does not count.
func (n *Node) whereIs(t task) (at whereabouts, err error) {
	if at.place, err = n.groups.container.Locate(t.id()); err != nil {
		return at, err
	}
	tenant := func(route string) *workspace {
		steps := strings.Split(route, "/")
		if w := n.groups.tenant(steps[0]); w != nil {
			return w
		}
		if filepath.IsLocal(route) {
			at.internal = true
		} else if slices.ContainsFunc(steps, leaseGroupName().MatchString) {
			at.foreign = true
		}
		return nil
	}
	process, thread := n.groups.container.Routes(at.place)
	at.process, at.thread = tenant(process), tenant(thread)
	return at, nil
}

// plan decides what is to be enforced on a task, and where it will go back to.
func (w *workspace) plan(a *attachment, at whereabouts) error {
	n := w.node
	switch {
	case at.internal:
		return errSluices(a.task)
	case at.foreign:
		return refused("%v is in a lease of another node on this host, and only that node's leases can enlarge it", a.task)
	case at.process == nil && !a.isThread() && startedBySluice(a.pid):
		return errStartedBySluice(a.task, "a lease")
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	l := w.lease
	a.origin = at.place
	if at.thread != nil {
		// It was born in that lease, and belongs where its maker came from.
		o := &at.thread.lease.loan
		for _, kin := range []func(*attachment) bool{
			(*attachment).moved,
			func(b *attachment) bool { return b.moved() && b.uid == a.uid && b.session == a.session },
			func(b *attachment) bool { return b.moved() && b.pid == a.pid },
		} {
			if b := o.find(kin); b != nil {
				a.origin = b.origin
			}
		}
	}
	if enlarges := l.loan.enlarges; enlarges != nil && (!a.isThread() || enlarges.host != at.process) {
		return refused("lease %s enlarges lease %s, and can serve nothing else until those threads are detached",
			l.id, enlarges.lease.id)
	}
	if a.isThread() {
		return n.planThread(l, a, at)
	}
	return n.planProcess(l, a, at)
}

// planProcess, like planThread, needs the node's lock.
func (n *Node) planProcess(l *lease, a *attachment, at whereabouts) error {
	if at.process != nil && at.process.lease != l {
		if other := at.process.lease; len(other.loan.attached) > 0 {
			return refused("%v is attached to lease %s, or descends from a process that is; detach that first", a.task, other.id)
		}
		return errStartedBySluice(a.task, "lease "+at.process.lease.id)
	}
	for other := range n.lent {
		if b := other.loan.find(func(b *attachment) bool { return b.pid == a.pid && b.isThread() && b.moved() }); b != nil {
			return refused("%v is attached to lease %s; detach that first", b.task, other.id)
		}
	}
	a.enforcement = api.AttachResponse_PROCESS
	return nil
}

func (n *Node) planThread(l *lease, a *attachment, at whereabouts) error {
	switch {
	case at.process != nil && at.process.lease == l:
		return refused("all of process %d is in lease %s already, and a lease cannot enlarge itself", a.pid, l.id)
	case at.process != nil && l.loan.enlarges == nil && len(l.loan.attached) > 0:
		return refused("lease %s cannot enlarge lease %s while something else is attached to it", l.id, at.process.lease.id)
	case at.process != nil:
		a.enforcement = api.AttachResponse_ENLARGED
	case n.groups.container.Version() == 2:
		return refused("on cgroup v2 a thread cannot be limited apart from its process: run the daemon in a lease of its own, " +
			"or attach all of it to one, and the leases that its threads are attached to will enlarge that")
	case l.ownSize().MilliCPU == 0:
		a.enforcement = api.AttachResponse_NONE
	default:
		if at.thread != nil {
			other := at.thread.lease
			if b := other.loan.attached[a.task]; b != nil && b.moved() && b.started == a.started {
				return refused("%v is attached to lease %s, and can be in one CPU cgroup only; detach it, or merge the leases",
					a.task, other.id)
			}
		}
		a.enforcement = api.AttachResponse_THREAD_CPU
	}
	return nil
}

func errStartedBySluice(t task, where string) error {
	return refused("%v runs in %s, and cannot be attached out of it; attaching one of its threads enlarges its lease instead",
		t, where)
}
