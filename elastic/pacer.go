package elastic

import "time"

// reviveInterval spares the master, which answers each REVIVE by offering every free agent.
const reviveInterval = 100 * time.Millisecond

// pacer keeps offers flowing exactly while they are wanted.
type pacer struct {
	connected  bool
	suppressed bool
	// stale means that what was turned down, or freed, since the last REVIVE may be of use now.
	stale      bool
	lastRevive time.Time
	// revives counts them; each one clears Mesos's filters.
	revives uint64
	// due is set while a REVIVE is being held back.
	due time.Time
}

func (p *pacer) step(now time.Time, wanted bool, effects *Effects) {
	p.due = time.Time{}
	switch allowed := p.lastRevive.Add(reviveInterval); {
	case !p.connected:
	case !wanted:
		effects.Suppress = !p.suppressed
		p.suppressed = true
	case !p.suppressed && !p.stale:
	case now.Before(allowed):
		p.due = allowed
	default:
		effects.Revive = true
		p.suppressed, p.stale, p.lastRevive = false, false, now
		p.revives++
	}
}
