package load

import (
	"math"
	"time"

	"github.com/sluice-scheduler/sluice/internal/resource"
)

const (
	// smoothing is the time constant of the averages.
	smoothing = 3 * time.Second
	// Sustained is how long memory must stay short before leases have to go.
	Sustained = 3 * time.Second
)

// Sample is a host's counters at one moment.
type Sample struct {
	At   time.Time
	Host resource.Vector
	// Busy and Idle are running totals over all CPUs, in any one unit.
	Busy, Idle float64
	// LeasesCPU is a running total too. It may fall when a process's time goes unrecorded.
	LeasesCPU               time.Duration
	LeasesMiB, AvailableMiB int64
}

// Estimator turns samples into a smoothed Estimate.
type Estimator struct {
	began time.Time
	last  Sample
	// The averages are in the units of a Vector.
	leasesCPU, outsideCPU, leasesMem, outsideMem float64
	// shortSince is zero unless the last sample was below the reserve.
	shortSince time.Time
}

// NewEstimator starts from two samples a moment apart, and the usual number of other threads that could run meanwhile.
// The counters tick too slowly to show more than roughly how busy the host was, and threads may be throttled or
// share a CPU. So the first figure is the lower of the two, and the next sample replaces it.
func NewEstimator(first, second Sample, runnable int) *Estimator {
	e := &Estimator{began: second.At, last: second}
	busy, _ := busyMilliCPU(first, second)
	e.outsideCPU = min(busy, float64(runnable)*1000)
	e.addMemory(second, 1)
	return e
}

// Add takes the next sample.
func (e *Estimator) Add(s Sample) {
	span := s.At.Sub(e.last.At)
	if span <= 0 {
		return
	}
	weight := max(1-math.Exp(-float64(span)/float64(smoothing)), float64(span)/float64(s.At.Sub(e.began)))
	if busy, known := busyMilliCPU(e.last, s); known && s.LeasesCPU >= e.last.LeasesCPU {
		leases := min(float64(s.LeasesCPU-e.last.LeasesCPU)/float64(span)*1000, busy)
		e.leasesCPU += weight * (leases - e.leasesCPU)
		e.outsideCPU += weight * (busy - leases - e.outsideCPU)
	}
	e.addMemory(s, weight)
	e.last = s
}

func (e *Estimator) addMemory(s Sample, weight float64) {
	used := max(s.Host.MemMiB-s.AvailableMiB, 0)
	leases := min(s.LeasesMiB, used)
	e.leasesMem += weight * (float64(leases) - e.leasesMem)
	e.outsideMem += weight * (float64(used-leases) - e.outsideMem)
}

// busyMilliCPU knows nothing if the counters stood still or went back, as they do when a CPU goes offline.
func busyMilliCPU(from, to Sample) (milli float64, known bool) {
	// The kernel's iowait, which is part of Idle, may fall a little.
	busy, idle := to.Busy-from.Busy, max(to.Idle-from.Idle, 0)
	if busy < 0 || busy+idle == 0 || from.Host.MilliCPU != to.Host.MilliCPU {
		return 0, false
	}
	return busy / (busy + idle) * float64(to.Host.MilliCPU), true
}

// Estimate returns the present figures.
func (e *Estimator) Estimate() Estimate {
	vector := func(cpu, mem float64) resource.Vector {
		return resource.Vector{MilliCPU: int64(math.Round(cpu)), MemMiB: int64(math.Round(mem))}.Min(e.last.Host)
	}
	return Estimate{Host: e.last.Host, Leases: vector(e.leasesCPU, e.leasesMem), Outside: vector(e.outsideCPU, e.outsideMem)}
}

// Shortage returns by how much the last sample was below a reserve, once every sample for Sustained has been.
// Call it after each Add. It is not smoothed, so that it ends as soon as memory has been freed.
func (e *Estimator) Shortage(reserveMiB int64) (shortMiB int64) {
	switch {
	case e.last.AvailableMiB >= reserveMiB:
		e.shortSince = time.Time{}
	case e.shortSince.IsZero():
		e.shortSince = e.last.At
	case e.last.At.Sub(e.shortSince) >= Sustained:
		return reserveMiB - e.last.AvailableMiB
	}
	return 0
}
