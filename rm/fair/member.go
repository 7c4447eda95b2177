package fair

import (
	"math/bits"

	"github.com/sluice-scheduler/sluice/internal/resource"
)

// lastResort ranks a queue of weight zero behind any that has a weight.
const lastResort = 1e304

// member is a queue, an app or an ask, as its parent sees it: a place in a line.
type member struct {
	// The member's node in its parent's line. subtreeShapes is the union over this member, left and right.
	left, right   *member
	subtreeShapes uint64
	// shapes has the bit of every size that waits at or beneath this member, and that no limit here holds back.
	shapes uint64
	// rank and serial order a line, the lowest first. They do not change while the member is in it.
	rank   float64
	serial uint64

	parent *member
	// line holds exactly the children whose shapes are not zero.
	line *member
	// Exactly one of these is set. An ask's rank and shapes are set directly, and it uses nothing below.
	ask   *Ask
	app   *App
	queue *Queue

	used resource.Vector
	// waiting counts the leases that are wanted at or beneath this member.
	waiting  int64
	inParent int
}

// Used returns the sum of the leases placed.
func (m *member) Used() resource.Vector { return m.used }

func (m *member) name() string {
	if m.queue != nil {
		return m.queue.Path
	}
	return m.app.Name
}

// firstAsk follows the fairest path to an ask whose size is open.
func (m *member) firstAsk(open uint64) *Ask {
	for m != nil && m.ask == nil {
		open &= m.shapes
		m = first(m.line, open)
	}
	if m == nil {
		return nil
	}
	return m.ask
}

func (s *Scheduler) addWaiting(m *member, change int64) {
	s.exactShares = nil
	for ; m != nil; m = m.parent {
		m.waiting += change
	}
}

func (s *Scheduler) charge(m *member, size resource.Vector) {
	s.exactShares = nil
	for ; m != nil; m = m.parent {
		m.used = m.used.Add(size)
		s.refresh(m)
	}
}

// refresh moves a queue or app to where its use and its children now put it.
func (s *Scheduler) refresh(m *member) {
	if shapes := s.shapesAllowed(m); shapes != 0 {
		m.move(s.rankOf(m), shapes)
	} else if m.shapes != 0 {
		m.move(0, 0)
	}
}

// propagate tells the ancestors that the sizes waiting in m's line may have changed.
func (s *Scheduler) propagate(m *member) {
	for ; m != nil && m.shapes != s.shapesAllowed(m); m = m.parent {
		s.refresh(m)
	}
}

func (s *Scheduler) shapesAllowed(m *member) uint64 {
	shapes := shapesOf(m.line)
	switch q := m.queue; {
	case shapes == 0:
	case q == nil && !m.app.running:
		return 0
	case q != nil && q.limits():
		for rest := shapes &^ sharedBit; rest != 0; rest &= rest - 1 {
			if sz := s.sizes.byBit[bits.TrailingZeros64(rest)]; !s.admits(q, sz.vector, leasesAndReservations) {
				shapes &^= sz.bit
			}
		}
	}
	return shapes
}

func (m *member) move(rank float64, shapes uint64) {
	if m.parent != nil && m.shapes != 0 {
		m.parent.line = remove(m.parent.line, m)
	}
	m.rank, m.shapes = rank, shapes
	if m.parent != nil && shapes != 0 {
		m.parent.line = insert(m.parent.line, m)
	}
}

// rankOf puts queues below their minimum first, by how far below; then the rest, by share over weight.
func (s *Scheduler) rankOf(m *member) float64 {
	if m.parent == nil || m.parent.queue.settings.Order == FIFO {
		return 0
	}
	share := m.counted(m.used).DominantShare(s.total)
	q := m.queue
	if q == nil {
		return share
	}
	if q.min != (resource.Vector{}) {
		if filled := s.minFilled(q, q.used); filled < 1 {
			return filled - 1
		}
	}
	if q.settings.Weight == 0 {
		return lastResort * (1 + share)
	}
	return min(share/q.settings.Weight, lastResort/2)
}

// counted returns the part of an amount that m's parent looks at.
func (m *member) counted(amount resource.Vector) resource.Vector {
	if m.parent != nil && m.parent.queue.settings.Order == MemoryFair {
		return resource.Vector{MemMiB: amount.MemMiB}
	}
	return amount
}

// minFilled returns how much of its minimum a queue would have with used; from 1 up, it has it all.
// Resources that the minimum leaves out count too, or a minimum of memory would put CPU-only asks first for ever.
func (s *Scheduler) minFilled(q *Queue, used resource.Vector) float64 {
	used, least := q.counted(used), q.counted(q.min)
	if least.IsZero() {
		return 1
	}
	filled := used.DominantShare(least)
	if whole := least.DominantShare(s.total); whole > 0 {
		filled = max(filled, used.DominantShare(s.total)/whole)
	}
	return filled
}
