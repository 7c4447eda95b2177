//go:build linux

package nm

import (
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/sluice-scheduler/sluice/api"
	"github.com/sluice-scheduler/sluice/internal/nodelink"
	"github.com/sluice-scheduler/sluice/internal/resource"
	"github.com/sluice-scheduler/sluice/nm/cgroup"
)

const (
	maxAttachments = 1024
	// reviewPeriod is how soon an attached thread that has exited is noticed, if no call looks sooner.
	reviewPeriod = time.Second
)

// loan is a lease's dealings with processes that Sluice did not start in it. The node's lock guards it.
//
// At any time a lease's size serves one purpose: its own commands, or what is attached to its cgroup, or the lease
// that it enlarges. So an enlarged lease, which has a process, enlarges none, and there are no chains or cycles.
// That also orders the workspaces' locks: the one that enlarges comes first.
type loan struct {
	// uses rises whenever something is about to be started in the lease or attached to it.
	uses uint64
	// record is the lease's last, for callers who come after its end. It is nil until one might.
	record *nodelink.Grant
	// changed is nil unless someone watches the lease.
	changed chan struct{}
	// borrowed is by how much other leases enlarge this one.
	borrowed resource.Vector

	// The rest changes only under the workspace's lock too, so either will do for reading.
	attached map[task]*attachment
	// enlarges is set while the attached threads are those of another lease's process.
	enlarges *enlargement
	review   *time.Timer
}

// attachment is a process or thread under a lease. That of a process outlasts it while its descendants are inside.
type attachment struct {
	task
	enforcement api.AttachResponse_Enforcement
	// delegation is the id of the one that it was attached under. It is empty for the owner's.
	delegation string
	origin     cgroup.Place
	// started tells it from a later task with the same id. The other two help to trace orphans to it.
	started uint64
	uid     uint32
	session int
}

// moved reports whether the task was put in the lease's cgroup.
func (a *attachment) moved() bool {
	return a.enforcement == api.AttachResponse_PROCESS || a.enforcement == api.AttachResponse_THREAD_CPU
}

func (a *attachment) exited() bool {
	stat, err := a.stat()
	if err != nil {
		return isGone(err)
	}
	// A process's first thread may exit before the others.
	return stat.Starttime != a.started || isDead(stat) && (a.isThread() || stat.NumThreads <= 1)
}

func (o *loan) count() (processes, threads int) {
	for t := range o.attached {
		if t.isThread() {
			threads++
		} else {
			processes++
		}
	}
	return processes, threads
}

// find returns any attachment that matches, or nil.
func (o *loan) find(matches func(*attachment) bool) *attachment {
	for _, a := range o.attached {
		if matches(a) {
			return a
		}
	}
	return nil
}

func (o *loan) announce() {
	if o.changed != nil {
		close(o.changed)
		o.changed = nil
	}
}

// setRecord needs the node's lock.
func (l *lease) setRecord(record *nodelink.Grant) {
	l.grant, l.loan.record = record, record
	if l.workspace != nil {
		l.workspace.tab.billTo(record)
	}
	l.loan.announce()
}

// lastRecord needs the node's lock. It is nil for a lease that ended with no delegation and no local call.
func (l *lease) lastRecord() *nodelink.Grant {
	if l.grant != nil {
		l.loan.record = l.grant
	}
	return l.loan.record
}

func delegationIn(record *nodelink.Grant, id string) *nodelink.Delegation {
	all := record.GetDelegations()
	if i := slices.IndexFunc(all, func(d *nodelink.Delegation) bool { return d.GetInfo().GetId() == id }); i >= 0 {
		return all[i]
	}
	return nil
}

// timeLeft is how long a delegation lasts yet: not at all, if the record lacks it. The owner's leave never runs out.
func timeLeft(record *nodelink.Grant, delegation string, now time.Time) time.Duration {
	if delegation == "" {
		return math.MaxInt64
	}
	return delegationIn(record, delegation).GetInfo().GetExpiresAt().AsTime().Sub(now)
}

// loan is that of the workspace's lease. A workspace to which something is attached never changes hands.
func (w *workspace) loan() *loan {
	l, _ := w.holder()
	return &l.loan
}

// admitCommand refuses a command in a lease that is in other use. It needs the workspace's lock.
func (w *workspace) admitCommand() error {
	w.review()
	w.node.mu.Lock()
	defer w.node.mu.Unlock()
	l := w.lease
	if a := l.loan.find(func(*attachment) bool { return true }); a != nil {
		return fmt.Errorf("%v is attached to lease %s, and %s", a.task, l.id, commandsOrAttachments)
	}
	l.loan.uses++
	return nil
}

const commandsOrAttachments = "a lease holds either commands or what is attached, not both"

// review lets go of the attachments that have run their course. It needs the workspace's lock.
func (w *workspace) review() {
	n, o := w.node, w.loan()
	if len(o.attached) == 0 || w.ended.Err() != nil {
		return
	}
	n.mu.Lock()
	record := w.lease.lastRecord()
	n.mu.Unlock()
	w.returnUnauthorised(record)

	over := map[*attachment]bool{}
	for _, a := range o.attached {
		if a.exited() || o.enlarges != nil && !o.enlarges.holds(a.task) {
			over[a] = true
		}
	}
	if len(over) > 0 {
		for _, a := range w.survivedBy(over) {
			delete(over, a)
		}
		w.giveBackOrLog(func(a *attachment) bool { return over[a] })
	}
}

// returnUnauthorised gives back what was attached under a delegation that has expired, or that the record lacks.
// It needs the workspace's lock.
func (w *workspace) returnUnauthorised(record *nodelink.Grant) {
	w.node.mu.Lock()
	now := w.node.managerNow()
	w.node.mu.Unlock()
	w.giveBackOrLog(func(a *attachment) bool { return timeLeft(record, a.delegation, now) <= 0 })
}

// giveBackOrLog leaves a failure to the next review.
func (w *workspace) giveBackOrLog(leaves func(*attachment) bool) {
	if err := w.giveBack(leaves); err != nil {
		l, _ := w.holder()
		w.node.log.Error("putting back what was attached", "lease", l.id, "error", err)
	}
}

// keepReviewing sees to it that reviews follow for as long as something is attached. It needs both locks.
func (w *workspace) keepReviewing() {
	l := w.lease
	if l.loan.review != nil || len(l.loan.attached) == 0 || l.ending != nil {
		return
	}
	pause, now := reviewPeriod, w.node.managerNow()
	for _, d := range l.grant.GetDelegations() {
		if left := timeLeft(l.grant, d.GetInfo().GetId(), now); left > 0 {
			pause = min(pause, left)
		}
	}
	l.loan.review = time.AfterFunc(pause, func() {
		w.mu.Lock()
		defer w.mu.Unlock()
		w.review()
		w.node.mu.Lock()
		defer w.node.mu.Unlock()
		l.loan.review = nil
		w.keepReviewing()
	})
}
