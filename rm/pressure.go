package rm

import (
	"time"

	"github.com/sluice-scheduler/sluice/api"
	"github.com/sluice-scheduler/sluice/internal/deadline"
	"github.com/sluice-scheduler/sluice/internal/nodelink"
	"github.com/sluice-scheduler/sluice/internal/resource"
	"github.com/sluice-scheduler/sluice/rm/fair"
)

const (
	// evictionPause lets freed memory show in a node's reports before more leases go.
	evictionPause = 3 * time.Second
	// wariness is how long a host that ran short keeps its reserve out of new leases, and is not overcommitted.
	// Otherwise an evicted lease would come straight back, and be evicted again.
	wariness = 5 * time.Minute
)

// memoryState is how a host stands to its reserve.
type memoryState struct {
	reserveMiB, availableMiB int64
	short                    bool
	waryUntil                deadline.Entry[func()]
	evictedAt                time.Time
}

func (s *memoryState) wary() bool { return !s.waryUntil.At().IsZero() }

// pressureReported follows each new estimate, with or without a Pressure.
func (m *Manager) pressureReported(n *node, p *nodelink.Pressure) {
	h := &n.agent.load
	if p == nil {
		h.reserveMiB, h.availableMiB = h.ReserveMiB(m.config.Load.MemoryReserveMiB), h.AvailableMiB()
		h.short = h.availableMiB < h.reserveMiB
		return
	}
	h.reserveMiB, h.availableMiB, h.short = p.GetAvailableMib()+p.GetShortMib(), p.GetAvailableMib(), true
	h.waryUntil.Value = n.agent.limitByLoad
	m.timers.Set(&h.waryUntil, m.now.Add(wariness))
	if m.now.Sub(h.evictedAt) >= evictionPause {
		m.relieve(n, p)
	}
}

// relieve ends just enough leases, without notice, since the kernel would give none.
func (m *Manager) relieve(n *node, p *nodelink.Pressure) {
	h, short := &n.agent.load, p.GetShortMib()
	frees := map[*fair.Lease]int64{}
	for id, mib := range p.GetUsedMib() {
		if l := m.liveOn(n, id); l != nil {
			frees[l.charge] = mib
		} else {
			short -= mib // It has ended, and is still dying.
		}
	}
	for _, charge := range m.scheduler.ShortageVictims(n.agent.slot, short, func(l *fair.Lease) int64 { return frees[l] }) {
		// One ending may bring on another, as in a job that gives up.
		if l := charge.Owner.(*lease); l.live() {
			ending := m.ending(api.Ending_PREEMPTED, "%s ran short of memory: %s was available, against a reserve of %s; work outside Sluice used %s, and this lease %s",
				n.host, resource.FormatMem(h.availableMiB), resource.FormatMem(h.reserveMiB), resource.FormatMem(h.Outside.MemMiB), resource.FormatMem(frees[charge]))
			m.log.Warn("evicting a lease", "lease", l.id, "user", l.app.user, "why", ending.GetMessage())
			m.release(l, ending)
			h.evictedAt = m.now
		}
	}
}
