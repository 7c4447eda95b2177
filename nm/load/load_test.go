package load

import (
	"math/rand/v2"
	"testing"
	"time"

	"github.com/sluice-scheduler/sluice/internal/resource"
)

func vector(milliCPU, memMiB int64) resource.Vector {
	return resource.Vector{MilliCPU: milliCPU, MemMiB: memMiB}
}

var host = vector(8000, 16_000)

// machine keeps counters as a kernel would.
type machine struct {
	*Estimator
	Sample
}

func newMachine(outside resource.Vector, runnable int) *machine {
	m := &machine{Sample: Sample{At: time.Unix(1e9, 0), Host: host}}
	first := m.Sample
	m.Estimator = NewEstimator(first, m.spend(30*time.Millisecond, resource.Vector{}, outside), runnable)
	return m
}

func (m *machine) spend(span time.Duration, leases, outside resource.Vector) Sample {
	used := leases.Add(outside)
	m.At = m.At.Add(span)
	m.Busy += span.Seconds() * float64(used.MilliCPU)
	m.Idle += span.Seconds() * float64(host.MilliCPU-used.MilliCPU)
	m.LeasesCPU += span * time.Duration(leases.MilliCPU) / 1000
	m.LeasesMiB, m.AvailableMiB = leases.MemMiB, host.MemMiB-used.MemMiB
	return m.Sample
}

func (m *machine) run(seconds int, leases, outside resource.Vector) Estimate {
	for range seconds {
		m.Add(m.spend(time.Second, leases, outside))
	}
	return m.Estimate()
}

func equal[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s is %v; want %v", what, got, want)
	}
}

func TestTheFirstFigureNeedsBothWitnessesAndIsSoonReplaced(t *testing.T) {
	equal(t, "a busy host", newMachine(vector(8000, 900), 20).Estimate().Outside, vector(8000, 900))
	equal(t, "a flurry", newMachine(vector(4000, 900), 0).Estimate().Outside, vector(0, 900))
	equal(t, "threads on one CPU", newMachine(vector(1000, 900), 20).Estimate().Outside, vector(1000, 900))
	equal(t, "a second later", newMachine(vector(8000, 900), 20).run(1, vector(0, 0), vector(50, 800)).Outside, vector(50, 800))
}

func TestOutsideLoadIsTheHostsUseLessTheLeases(t *testing.T) {
	m, leases, outside := newMachine(vector(0, 0), 0), vector(3000, 4000), vector(2000, 1000)
	equal(t, "the estimate", m.run(60, leases, outside), Estimate{host, leases, outside})
	if spike := m.run(1, leases, vector(5000, 1000)).Outside.MilliCPU; spike <= 2000 || spike >= 3000 {
		t.Errorf("one second at 5 CPUs moved the figure from 2000 to %d", spike)
	}
	equal(t, "with leases alone", m.run(60, host, vector(0, 0)).Outside, vector(0, 0))
	m.LeasesCPU -= time.Minute
	equal(t, "after a process's time was lost", m.run(2, host, vector(0, 0)).Outside, vector(0, 0))
}

func TestWildCountersGiveFiguresWithinTheHost(t *testing.T) {
	random, m := rand.New(rand.NewPCG(1, 2)), newMachine(vector(0, 0), 0)
	for range 10_000 {
		m.At = m.At.Add(time.Duration(random.IntN(3)) * time.Second)
		m.Add(Sample{
			At: m.At, Host: host, Busy: float64(random.IntN(9)), Idle: float64(random.IntN(9)), LeasesCPU: time.Duration(random.Int64N(1e11)),
			LeasesMiB: random.Int64N(20_000), AvailableMiB: random.Int64N(20_000),
		})
		if e := m.Estimate(); !vector(0, 0).Fits(e.Outside.Min(e.Leases)) || !e.Outside.Add(e.Leases).Fits(host.Add(vector(1, 1))) {
			t.Fatalf("the estimate is %v", e)
		}
	}
}

func TestUsable(t *testing.T) {
	usable := func(outside, agent resource.Vector) resource.Vector {
		return Estimate{Host: host, Leases: vector(1000, 1000), Outside: outside}.Usable(agent)
	}
	equal(t, "with noise", usable(vector(799, 500), host), vector(8000, 15_500))
	equal(t, "with load", usable(vector(6000, 4000), host), vector(2000, 12_000))
	equal(t, "on a small agent", usable(vector(6000, 4000), vector(4000, 1000)), vector(2000, 12_000))
	equal(t, "with overcommit", usable(vector(6000, 4000), vector(32_000, 16_000)), vector(8000, 12_000))
}

func TestOnlyChangesThatMatterDiffer(t *testing.T) {
	differs := func(from, to resource.Vector) bool {
		return Estimate{Host: host, Outside: to}.Differs(Estimate{Host: host, Outside: from}, 1000)
	}
	equal(t, "noise", differs(vector(50, 500), vector(400, 560)), false)
	equal(t, "the end of noise", differs(vector(790, 500), vector(810, 500)), true)
	equal(t, "more CPU", differs(vector(4000, 500), vector(4200, 500)), true)
	equal(t, "less memory", differs(vector(0, 500), vector(0, 400)), true)
	equal(t, "crossing the reserve", differs(vector(0, 15_000), vector(0, 15_001)), true)
}

func TestAShortageMustLastAndEndsAtOnce(t *testing.T) {
	m := newMachine(vector(0, 0), 0)
	for i, step := range []struct{ available, short int64 }{{400, 0}, {400, 0}, {400, 0}, {500, 0}, {100, 0}, {100, 0}, {100, 0}, {200, 300}, {450, 50}, {600, 0}, {0, 0}} {
		m.run(1, vector(0, 0), vector(0, host.MemMiB-step.available))
		if got := m.Shortage(500); got != step.short {
			t.Errorf("sample %d is %d short; want %d", i, got, step.short)
		}
	}
}
