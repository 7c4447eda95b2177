//go:build linux

package nm

import (
	"sync"
	"time"

	"github.com/sluice-scheduler/sluice/internal/nodelink"
	"github.com/sluice-scheduler/sluice/internal/nudge"
	"github.com/sluice-scheduler/sluice/internal/pause"
	"github.com/sluice-scheduler/sluice/internal/resource"
)

const (
	// usageReportGap is the longest between two reports while anything runs. A lease's end, or a marked change, brings one sooner.
	usageReportGap = 10 * time.Second
	// longestUsageGap bounds the time between two readings, on a node with so many leases that one takes long.
	longestUsageGap = 30 * time.Second
)

// usageNoise is a change in present use that is not worth a report of its own. Nor is one of under a quarter.
var usageNoise = resource.Vector{MilliCPU: 100, MemMiB: 32}

// payer is who a lease's use is counted for.
type payer struct{ queue, user string }

func payerOf(grant *nodelink.Grant) *payer { return &payer{grant.GetQueue(), grant.GetUser()} }

// usageWatch sums what the leases use, and reports it. It sleeps while nothing runs.
type usageWatch struct {
	node *Node
	// kernelCounts says that cgroups keep CPU time.
	kernelCounts bool
	wake         chan struct{}

	// mu comes after the node's lock and a tab's.
	mu sync.Mutex
	// unsent waits for a stream, if there is none.
	unsent map[payer]*nodelink.Spent
	// recentCPU is what was spent since the last round of readings, and ended says that a lease has ended since the last report.
	recentCPU time.Duration
	ended     bool
	now, told resource.Vector
	toldAt    time.Time
}

// watchUsage returns nil if the node has no cgroups to read.
func (n *Node) watchUsage() *usageWatch {
	if n.groups == nil {
		return nil
	}
	u := &usageWatch{node: n, wake: make(chan struct{}, 1), unsent: map[payer]*nodelink.Spent{}}
	_, u.kernelCounts = n.groups.container.CPUTime()
	n.identity.Meters = true
	go u.run()
	return u
}

func (u *usageWatch) rouse() {
	nudge.Send(u.wake)
}

func (u *usageWatch) run() {
	for {
		select {
		case <-u.wake:
		case <-u.node.stopping.Done():
			return
		}
		for last, gap, busy := time.Now(), shortestSampleGap, true; busy; {
			if !pause.For(u.node.stopping, gap) {
				return
			}
			began := time.Now()
			busy = u.round(began.Sub(last))
			last, gap = began, min(max(shortestSampleGap, gapPerSampleTime*time.Since(began)), longestUsageGap)
		}
	}
}

// round reads every lease, span after the last time, and says whether another round is needed.
func (u *usageWatch) round(span time.Duration) (busy bool) {
	n := u.node
	var bytes int64
	for _, tenant := range n.groups.tenants.Range {
		t := &tenant.(*workspace).tab
		bytes, busy = bytes+t.sample(), true
	}
	u.mu.Lock()
	u.now = resource.Vector{MilliCPU: int64(1000 * u.recentCPU.Seconds() / span.Seconds()), MemMiB: mibOf(bytes)}
	if u.recentCPU = 0; !busy {
		u.now = resource.Vector{}
	}
	change := u.now.Beyond(u.told).Add(u.told.Beyond(u.now))
	marked := u.told.IsZero() && !change.IsZero() || !change.Times(4).Fits(u.told.Max(usageNoise.Times(4)))
	due := u.ended || marked || !busy || time.Since(u.toldAt) >= usageReportGap
	u.mu.Unlock()
	if due {
		// Not update, which would keep a node whose leases are idle from ever being quiet.
		n.mu.Lock()
		defer n.mu.Unlock()
		n.report(u.addTo)
	}
	return busy
}

func (u *usageWatch) add(who payer, cpu time.Duration, mibMillis float64, ended bool) {
	u.mu.Lock()
	defer u.mu.Unlock()
	spent := u.unsent[who]
	if spent == nil {
		spent = &nodelink.Spent{Queue: who.queue, User: who.user}
		u.unsent[who] = spent
	}
	spent.CpuMicros += uint64(cpu.Microseconds())
	spent.MibMillis += uint64(mibMillis)
	u.recentCPU, u.ended = u.recentCPU+cpu, u.ended || ended
}

// addTo moves what is unsent into a report.
func (u *usageWatch) addTo(r *nodelink.Report) {
	if u == nil {
		return
	}
	u.mu.Lock()
	defer u.mu.Unlock()
	r.Usage = &nodelink.Usage{Now: u.now.Proto(), Spent: r.GetUsage().GetSpent()}
	for _, spent := range u.unsent {
		r.Usage.Spent = append(r.Usage.Spent, spent)
	}
	clear(u.unsent)
	u.ended, u.told, u.toldAt = false, u.now, time.Now()
}
