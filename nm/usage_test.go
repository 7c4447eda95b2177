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

// expectBurns waits for some burns to be counted for a queue, and fails if there is more than the kernel has
// counted for the whole node, or else one burn more. In an emulator, starting a process costs as much as a burn.
func (s *usageSeen) expectBurns(queue string, count time.Duration) {
	s.t.Helper()
	s.await(func() bool { return s.cpu[queue] >= count*burnTime*9/10 })
	most, counted := s.container.CPUTime()
	if !counted {
		most = (count + 1) * burnTime
	}
	if got := s.cpu[queue]; got > most {
		s.t.Errorf("%s has %v of CPU time after %d burns of %v; the most is %v", queue, got, count, burnTime, most)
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
	// dd holds its block while nobody reads the pipe. Files are page cache only where a disk is behind them.
	r.caller("app.1.0").start(&api.ExecStart{Command: shell(`case $(stat -fc %T .) in ext*|xfs|btrfs) head -c 40M /dev/zero >cached; esac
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
