package fair

import "github.com/sluice-scheduler/sluice/internal/resource"

// masterFits applies MasterShare. That is taken of what Sluice can get, and not of the total,
// or masters could fill the little that other frameworks leave, and none of them get a worker.
func (s *Scheduler) masterFits(ask *Ask, c counting) bool {
	return s.masterFitsIn(s.attainableShares, ask, c)
}

// masterFitsIn lets a queue have one master whatever its share, or a small share would run nothing.
// A gang that is gathering members was let in whole, and the first of them must not shut out the rest.
func (s *Scheduler) masterFitsIn(shares func() *division, ask *Ask, c counting) bool {
	q := ask.App.Queue
	masters := q.mastersUsed
	if c == leasesAndReservations {
		masters = masters.Add(q.reserved.masters)
	}
	if q.settings.MasterShare < 0 || masters.IsZero() || ask == s.gathering && !ask.reservation.atLimit {
		return true
	}
	return ratio(ask.App.counted(masters.Add(ask.NextStep())), s.masterBase(shares(), q)) <= q.settings.MasterShare
}

// masterBase is what MasterShare is a part of: the queue's fair share or, where it has none, what others leave it.
func (s *Scheduler) masterBase(shares *division, q *Queue) resource.Vector {
	base := shares.of(&q.member)
	for name, left := range q.max.clip(shares.total.Beyond(s.root.used.Sub(q.used))).All {
		if base.Get(name) == 0 {
			base = base.Add(resource.Of(name, left))
		}
	}
	return base
}

// parkMaster parks an ask that MasterShare holds back. Only offers show what Sluice can get,
// so one that the total would allow counts as waiting for room, and draws them.
func (s *Scheduler) parkMaster(ask *Ask) {
	if !s.masterFitsIn(s.fairShares, ask, ask.heeds()) {
		s.park(ask, &ask.App.Queue.masters)
		return
	}
	s.noteShortage(&ask.wasShort)
	s.park(ask, &s.mastersAwaitingOffers, &ask.App.Queue.masters)
	s.attainableForMasters = s.attainable()
}

// wakeMasters follows a gain of room.
func (s *Scheduler) wakeMasters() {
	if len(s.mastersAwaitingOffers.groups) > 0 && !s.attainable().Fits(s.attainableForMasters) {
		s.wakeAll(&s.mastersAwaitingOffers)
	}
}
