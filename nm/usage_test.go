//go:build linux

package nm

import (
	"testing"
	"time"

	"github.com/sluice-scheduler/sluice/api"
	"github.com/sluice-scheduler/sluice/internal/nodelink"
	"github.com/sluice-scheduler/sluice/internal/resource"
)

// burn spends burnTime of CPU by the kernel's count, however busy the machine is.
const (
	burn     = `while read -r _ _ _ _ _ _ _ _ _ _ _ _ _ u s _ </proc/$$/stat; [ $((u+s)) -lt 50 ]; do :; done`
	burnTime = 500 * time.Millisecond
)

// usageSeen sums a node's reports.
type usageSeen struct {
	*rig
	cpu       map[string]time.Duration
	mibMillis uint64
	now       resource.Vector
}

func (s *usageSeen) await(holds func() bool) {
	s.t.Helper()
	for !holds() {
		usage := receive(s.t, s.usage)
		s.now = resource.FromProto(usage.GetNow())
		for _, spent := range usage.GetSpent() {
			s.cpu[spent.GetQueue()] += time.Duration(spent.GetCpuMicros()) * time.Microsecond
			s.mibMillis += spent.GetMibMillis()
		}
	}
}

// expectBurns waits for some burns to be counted for a queue, and fails if there is one more.
func (s *usageSeen) expectBurns(queue string, count time.Duration) {
	s.t.Helper()
	s.await(func() bool { return s.cpu[queue] >= count*burnTime*9/10 })
	if got := s.cpu[queue]; got >= (count+1)*burnTime {
		s.t.Errorf("%s has %v of CPU time after %d burns of %v", queue, got, count, burnTime)
	}
}

func (r *rig) grantIn(queue, id string) {
	order := r.grantOrder(id, resource.Vector{MilliCPU: 1000, MemMiB: 128})
	order.GetGrant().Queue = queue
	r.order(order)
}

func TestCPUTimeIsCountedOnceForTheQueueThatSpentIt(t *testing.T) {
	r := newRig(t, enforcing)
	same(t, "meters", r.first.GetHello().GetMeters(), true)
	seen := &usageSeen{rig: r, cpu: map[string]time.Duration{}}
	r.grantIn("root.first", "app.1.0")
	c := r.caller("app.1.0")
	// A command, a child that a command has reaped, and an orphan that lives on.
	c.run(burn).output()
	c.run("sh -c '" + burn + "'; true").output()
	c.start(&api.ExecStart{Command: shell("(sh -c '" + burn + "; echo; exec sleep 600' &); sleep 600")}).line()
	r.grantIn("root.second", "app.1.0")
	seen.expectBurns("root.first", 3)

	c.run(burn).output()
	r.order(releaseOrder("app.1.0"))
	seen.expectBurns("root.second", 1)
	seen.await(func() bool { return seen.now.IsZero() })
	seen.expectBurns("root.first", 3)
	seen.expectBurns("root.second", 1)
}

func TestMemoryIsCountedWithoutPageCache(t *testing.T) {
	r := newRig(t, enforcing)
	seen := &usageSeen{rig: r, cpu: map[string]time.Duration{}}
	r.grantIn("root.a", "app.1.0")
	// dd holds its block while nobody reads the pipe.
	r.caller("app.1.0").start(&api.ExecStart{Command: shell(`[ $(stat -fc %T .) = tmpfs ] || head -c 40M /dev/zero >cached
		dd if=/dev/zero bs=40M count=1 | { head -c1 >/dev/null; echo; sleep 600; }`)}).line()
	seen.await(func() bool { return seen.now.MemMiB >= 40 })
	if seen.now.MemMiB > 60 || seen.mibMillis == 0 {
		t.Errorf("40 MiB are reported as %v, and as %d MiB-milliseconds", seen.now, seen.mibMillis)
	}
}

func TestANodeThatEnforcesNothingReportsNoUsage(t *testing.T) {
	r := newRig(t)
	r.grant("app.1.0", small).run("true").output()
	first, _ := r.rejoin()
	same(t, "meters", first.GetHello().GetMeters(), false)
	same(t, "usage", first.GetUsage(), (*nodelink.Usage)(nil))
}
