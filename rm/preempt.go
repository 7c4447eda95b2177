package rm

import "github.com/sluice-scheduler/sluice/api"

// obeyScheduler carries out what the scheduler has decided besides placements.
func (m *Manager) obeyScheduler() {
	for {
		effects := m.scheduler.TakeEffects()
		if effects.Shortage {
			m.cluster.LookAgain()
		}
		for _, slot := range effects.Aside {
			agentOf(slot).SetAside(slot.Aside())
		}
		for _, charge := range effects.Notices {
			if l := charge.Owner.(*lease); l.live() {
				m.tell(l.app, preemptionNotice(l))
				m.order(l.node, grantOf(l))
			}
		}
		for _, charge := range effects.Evictions {
			if l := charge.Owner.(*lease); l.underNotice() {
				_, reason := charge.Notice()
				m.log.Info("preempting a lease", "lease", l.id, "user", l.app.user, "why", reason)
				m.release(l, m.ending(api.Ending_PREEMPTED, "its room was taken after %v of notice: %s", m.config.PreemptionNotice, reason))
			}
		}
		for _, charge := range effects.Yields {
			m.release(charge.Owner.(*lease), m.ending(api.Ending_PREEMPTED, "the worker was idle, and its room was asked for"))
		}
		for _, gang := range effects.Disbanded {
			m.disband(gang.Owner.(*ask))
		}
		// Only these change the books, and so can lead to more.
		if len(effects.Evictions)+len(effects.Yields)+len(effects.Disbanded) == 0 {
			return
		}
	}
}

func (l *lease) underNotice() bool {
	if !l.live() {
		return false
	}
	at, _ := l.charge.Notice()
	return !at.IsZero()
}

func preemptionNotice(l *lease) notice {
	at, reason := l.charge.Notice()
	return notice{kind: preemptNotice, preemption: &api.Preemption{Lease: l.id, At: timestamp(at), Reason: reason}}
}
