//go:build linux

package nm

import (
	"errors"
	"fmt"
	"os/exec"
	"time"

	"github.com/sluice-scheduler/sluice/api"
	"github.com/sluice-scheduler/sluice/internal/nodelink"
	"github.com/sluice-scheduler/sluice/internal/resource"
	"github.com/sluice-scheduler/sluice/nm/cgroup"
	"github.com/sluice-scheduler/sluice/nm/children"
)

const (
	// pidsPerCPU bounds a lease's processes and threads, for each CPU or part of one.
	pidsPerCPU = 4096
	// startMilliCPU is the least with which an exec is sure not to be throttled.
	startMilliCPU = 100
	refillDelay   = 2 * time.Millisecond
)

// enclosure holds the processes of one lease. Start, Resize and Destroy need the workspace's lock, or its end.
type enclosure interface {
	Start(*exec.Cmd) error
	OutOfMemory() bool
	// Resize puts another size in force. If more memory than that is in use, it fails, and changes and kills nothing.
	Resize(resource.Vector) error
	// Memory returns the bytes in use, less page cache.
	Memory() int64
	// Empty reports whether no process or thread is inside.
	Empty() bool
	Destroy() error
}

func (n *Node) chooseEnforcement() {
	if n.config.Bootstrap.GetUnenforced() {
		n.identity.Enforcement = "off"
		return
	}
	container, err := cgroup.Container(n.config.Container)
	if err != nil {
		n.problem = fmt.Sprintf("the node on %s cannot enforce limits: %v; %s", n.config.Host, err, nodelink.EnforcementAdvice)
		n.log.Error(n.problem)
		return
	}
	n.groups = &groupSupply{container: container, renewedLife: renewedLife}
	n.identity.Enforcement = fmt.Sprint("cgroup v", container.Version())
}

func (w *workspace) newEnclosure() (enclosure, error) {
	n := w.node
	l, _ := w.holder()
	size, _ := w.limit()
	if n.groups == nil {
		return unenforced{children.NewFamily("SLUICE_LEASE="+l.id, "SLUICE_NODE="+n.config.Node), w}, nil
	}
	limits := limitsFor(size, n.groups.container.Version())
	group, err := n.groups.take(limits)
	if err != nil {
		return nil, err
	}
	// By then the client has its answer, and the next command has seldom come.
	time.AfterFunc(refillDelay, n.groups.refill)
	go func() {
		for range group.ooms {
			w.end(w.outOfMemory())
		}
	}()
	w.tab.open(n.usage, group.Group)
	n.groups.tenants.Store(group.name, w)
	n.usage.rouse()
	n.overruns.rouse()
	return &enforced{Group: group.Group, w: w, name: group.name, due: size, inForce: size, limits: limits}, nil
}

func (w *workspace) outOfMemory() *api.Ending {
	_, size := w.limit()
	return newEnding(api.Ending_OUT_OF_MEMORY, exitKilled, "the lease ran out of memory: its limit is %s",
		resource.FormatMem(size.MemMiB))
}

func limitsFor(size resource.Vector, version int) cgroup.Limits {
	// A lease that lacks CPU or memory holds no process, but it may have a cgroup, and zero is no limit to set.
	size = size.Max(resource.Vector{MilliCPU: 1, MemMiB: 1})
	limits := cgroup.NoLimits
	limits.WeightMilliCPU, limits.QuotaMilliCPU = size.MilliCPU, size.MilliCPU
	limits.Pids = (size.MilliCPU + 999) / 1000 * pidsPerCPU
	if version == 1 {
		limits.MemoryMiB = size.MemMiB
	} else {
		// On v2, Mesos destroys the whole container when any group in it reaches a hard limit.
		limits.HighMiB = size.MemMiB
	}
	return limits
}

type unenforced struct {
	*children.Family
	w *workspace
}

func (u unenforced) Start(cmd *exec.Cmd) error {
	if err := u.w.admitCommand(); err != nil {
		return err
	}
	return u.Family.Start(cmd)
}

func (u unenforced) Destroy() error { return errors.Join(u.w.returnAll(false), u.Family.Destroy()) }

func (unenforced) OutOfMemory() bool { return false }

func (unenforced) Resize(resource.Vector) error { return nil }

func (unenforced) Memory() int64 { return 0 }

type enforced struct {
	*cgroup.Group
	w    *workspace
	name string
	// due is the size that the lease should be held to, with what enlarges it. inForce has more memory than that
	// since overSince, if that is set, and limits is what it means to the kernel.
	due, inForce resource.Vector
	limits       cgroup.Limits
	overSince    time.Time
	ratchet      *time.Timer
	// used says that something has been started here, and borrows that something has been attached since.
	used, borrows bool
}

func (e *enforced) Resize(size resource.Vector) error {
	own, total := e.w.limit()
	if size = size.Add(total.Sub(own)); size.MemMiB >= e.due.MemMiB {
		return e.approach(size)
	}
	err := e.apply(size)
	if errors.Is(err, cgroup.ErrInUse) {
		return fmt.Errorf("%s of memory is in use, not counting page cache", resource.FormatMem(mibOf(e.Memory())))
	}
	return err
}

// apply holds the lease to a size, or changes nothing.
func (e *enforced) apply(size resource.Vector) error {
	err := e.set(size)
	if err == nil {
		e.due, e.overSince = size, time.Time{}
	}
	return err
}

func (e *enforced) set(size resource.Vector) error {
	limits := limitsFor(size, e.Version())
	if err := e.Set(limits); err != nil {
		return errors.Join(err, e.Set(e.limits))
	}
	e.inForce, e.limits = size, limits
	return nil
}

func (e *enforced) Destroy() error {
	e.w.tab.close()
	err := e.w.returnAll(e.w.ending().GetCause() == api.Ending_OUT_OF_MEMORY)
	switch {
	case err != nil:
	case e.borrows:
		err = e.Dissolve()
	default:
		err = e.w.node.groups.dispose(e.Group, e.limits)
	}
	if err == nil {
		e.w.node.groups.tenants.Delete(e.name)
	}
	return err
}

// Start lifts the CPU limits while the process is born, if they might bite. Until the child has called exec,
// the forking thread waits for it and Go's garbage collector for that thread, so the whole node would be throttled.
func (e *enforced) Start(cmd *exec.Cmd) error {
	if err := e.w.admitCommand(); err != nil {
		return err
	}
	birth := e.limits
	if e.used || birth.QuotaMilliCPU < startMilliCPU {
		birth.QuotaMilliCPU = cgroup.Unlimited
		birth.WeightMilliCPU = max(birth.WeightMilliCPU, cgroup.NoLimits.WeightMilliCPU)
	}
	e.used, e.borrows = true, false
	err := e.Set(birth)
	if err == nil {
		err = e.Group.Start(cmd)
	}
	if unlimited := e.Set(e.limits); unlimited != nil {
		return errors.Join(errUnlimited, unlimited)
	}
	return err
}

// mibOf rounds up.
func mibOf(bytes int64) int64 { return (bytes + 1<<20 - 1) >> 20 }

// errUnlimited means that a lease's limits are not in force, so that it must end.
var errUnlimited = errors.New("the lease's limits could not be set")
