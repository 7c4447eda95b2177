//go:build linux

package nm

import (
	"time"

	"github.com/sluice-scheduler/sluice/internal/nudge"
	"github.com/sluice-scheduler/sluice/internal/pause"
)

const (
	overrunGap = 20 * time.Millisecond
	// overrunGrowth is how far the container's memory must grow before each lease's is read.
	overrunGrowth = 16 << 20
)

// overrunWatch ends a lease that runs past its memory within one system call, on cgroup v2.
//
// Before Linux 5.18, the kernel stalls a process above memory.high, and tells the node, only when it returns to user space.
// One mlock, or one mmap with MAP_POPULATE, can then take any amount with no event. Later kernels also check within a call,
// but skip transparent huge pages. So the node polls. It reads one file for all its leases, and sleeps while it has none.
type overrunWatch struct {
	node *Node
	wake chan struct{}
}

// watchOverruns returns nil unless the node enforces on cgroup v2.
func (n *Node) watchOverruns() *overrunWatch {
	if n.groups == nil || n.groups.container.Version() != 2 {
		return nil
	}
	o := &overrunWatch{node: n, wake: make(chan struct{}, 1)}
	go o.run()
	return o
}

// rouse follows a lease's getting a cgroup.
func (o *overrunWatch) rouse() {
	if o == nil {
		return
	}
	nudge.Send(o.wake)
}

func (o *overrunWatch) run() {
	for {
		select {
		case <-o.wake:
			o.pollWhileLeased()
		case <-o.node.stopping.Done():
			return
		}
	}
}

func (o *overrunWatch) pollWhileLeased() {
	groups := o.node.groups
	// lowest is the least that the container has held since its leases were last read.
	var lowest int64
	for groups.hasTenants() && pause.For(o.node.stopping, overrunGap) {
		held := groups.container.Charged()
		lowest = min(lowest, held)
		if held-lowest < overrunGrowth {
			continue
		}
		lowest = held
		for _, tenant := range groups.tenants.Range {
			if w := tenant.(*workspace); w.tab.exceedsHigh() {
				w.end(w.outOfMemory())
			}
		}
	}
}
