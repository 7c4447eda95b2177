//go:build linux

package nm

import (
	"sync"
	"sync/atomic"
	"time"

	"github.com/sluice-scheduler/sluice/internal/nodelink"
	"github.com/sluice-scheduler/sluice/nm/cgroup"
	"github.com/sluice-scheduler/sluice/nm/children"
)

// tab is what has been counted of one workspace's cgroup.
type tab struct {
	payer atomic.Pointer[payer]

	mu sync.Mutex
	// watch and group are set from open to close.
	watch *usageWatch
	group *cgroup.Group
	// clock stands in where the cgroup keeps no CPU time.
	clock *processClock
	// cpu has been counted, and so has memory up to countedAt. bytes is its latest reading.
	cpu       time.Duration
	bytes     int64
	countedAt time.Time
}

// open takes a cgroup that nothing has run in.
func (t *tab) open(watch *usageWatch, group *cgroup.Group) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.watch, t.group, t.countedAt = watch, group, time.Now()
	if !watch.kernelCounts {
		t.clock = newProcessClock(group)
	}
}

func (t *tab) started(child children.Child) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.clock != nil {
		t.clock.commands = append(t.clock.commands, child)
	}
}

// sample counts what has been used so far, and returns the bytes of memory in use.
func (t *tab) sample() int64 {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.group == nil {
		return 0
	}
	t.bytes = t.group.Memory()
	t.count(*t.payer.Load(), false)
	return t.bytes
}

// exceedsHigh is false once the tab is closed.
func (t *tab) exceedsHigh() bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.group != nil && t.group.ExceedsHigh()
}

// billTo follows a change of the workspace's lease or queue. It needs the node's lock, and so leaves the reading for later.
func (t *tab) billTo(grant *nodelink.Grant) {
	next := payerOf(grant)
	if before := t.payer.Swap(next); before != nil && *before != *next {
		go func() {
			t.mu.Lock()
			defer t.mu.Unlock()
			t.count(*before, true)
		}()
	}
}

// close comes before the cgroup is destroyed. It reads no memory, most of which has been freed by then.
func (t *tab) close() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.count(*t.payer.Load(), true)
	t.group, t.clock = nil, nil
}

// count needs the tab's lock.
func (t *tab) count(who payer, ended bool) {
	if t.group == nil {
		return
	}
	var cpu time.Duration
	if t.clock != nil {
		cpu = t.clock.read(ended)
	} else {
		cpu, _ = t.group.CPUTime()
	}
	cpu, now := max(cpu, t.cpu), time.Now()
	t.watch.add(who, cpu-t.cpu, float64(t.bytes)/(1<<20)*now.Sub(t.countedAt).Seconds()*1000, ended)
	t.cpu, t.countedAt = cpu, now
}
