//go:build linux

package nm

import (
	"time"

	"github.com/sluice-scheduler/sluice/api"
	"github.com/sluice-scheduler/sluice/internal/nodelink"
	"github.com/sluice-scheduler/sluice/internal/pause"
	"github.com/sluice-scheduler/sluice/nm/load"
)

// Samples are a second apart, or further where they would take over a fiftieth of the time, as thousands of processes can.
const (
	shortestSampleGap = time.Second
	longestSampleGap  = 5 * time.Second
	gapPerSampleTime  = 50
)

// loadWatch measures the host until the node stops.
type loadWatch struct {
	node      *Node
	meter     meter
	estimator *load.Estimator
	// wasShort says that the last report had a Pressure.
	wasShort bool

	// current is the latest estimate, and told the one that the manager has. The node's lock guards both.
	current, told load.Estimate
}

// watchLoad returns once there is a figure for the first report, or nil if there will be none.
func (n *Node) watchLoad() *loadWatch {
	if !n.config.Bootstrap.GetLoadAware() {
		return nil
	}
	w := &loadWatch{node: n}
	if n.groups != nil {
		w.meter.container = n.groups.container
	}
	var err error
	if w.estimator, err = w.meter.begin(); err != nil {
		n.log.Error("the host's load cannot be measured, and will not count", "error", err)
		return nil
	}
	w.current = w.estimator.Estimate()
	go w.run()
	return w
}

// latest is for a stream's first report. It needs the node's lock.
func (w *loadWatch) latest() *api.Load {
	if w == nil {
		return nil
	}
	w.told = w.current
	return w.told.Proto()
}

func (w *loadWatch) run() {
	for gap := shortestSampleGap; pause.For(w.node.stopping, gap); {
		began := time.Now()
		if err := w.measure(); err != nil {
			w.node.log.Warn("measuring the host's load", "error", err)
		}
		if gap = shortestSampleGap; !w.wasShort {
			gap = min(max(gap, gapPerSampleTime*time.Since(began)), longestSampleGap)
		}
	}
}

func (w *loadWatch) measure() error {
	sample, err := w.meter.sample()
	if err != nil {
		return err
	}
	w.estimator.Add(sample)
	n, estimate := w.node, w.estimator.Estimate()
	reserve := estimate.ReserveMiB(n.config.Bootstrap.GetMemoryReserveMib())
	var pressure *nodelink.Pressure
	if w.estimator.Shortage(reserve) > 0 {
		pressure = w.pressure(reserve)
	}
	// Not update, which would keep an idle node from ever being quiet.
	n.mu.Lock()
	defer n.mu.Unlock()
	if w.current = estimate; pressure != nil || w.wasShort || estimate.Differs(w.told, reserve) {
		n.report(func(r *nodelink.Report) { r.Load, r.Pressure = w.latest(), pressure })
	}
	w.wasShort = pressure != nil
	return nil
}

// pressure lists dying leases too, whose memory is on its way back. It reads the host again after the leases,
// so that what is freed meanwhile is not missed in both.
func (w *loadWatch) pressure(reserveMiB int64) *nodelink.Pressure {
	n := w.node
	workspaces := map[string]*workspace{}
	n.mu.Lock()
	for id, l := range n.leases {
		if l.workspace != nil {
			workspaces[id] = l.workspace
		}
	}
	n.mu.Unlock()
	used := map[string]int64{}
	for id, space := range workspaces {
		if mib := memoryIn(space) >> 20; mib > 0 {
			used[id] = mib
		}
	}
	after, err := w.meter.sample()
	if err != nil || after.AvailableMiB >= reserveMiB {
		return nil
	}
	return &nodelink.Pressure{ShortMib: reserveMiB - after.AvailableMiB, AvailableMib: after.AvailableMiB, UsedMib: used}
}

func memoryIn(space *workspace) int64 {
	// A start may hold the lock for long, above all on a host that is short of memory.
	if !space.mu.TryLock() {
		return 0
	}
	enclosure := space.enclosure
	space.mu.Unlock()
	switch e := enclosure.(type) {
	case nil:
		return 0
	case interface{ Members() []int }:
		return memoryOf(e.Members())
	}
	return enclosure.Memory()
}
