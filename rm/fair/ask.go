package fair

import "github.com/sluice-scheduler/sluice/internal/resource"

// Ask is a wish for leases of one size. Fill in the exported fields, then call SetWanted.
type Ask struct {
	App  *App
	Size resource.Vector
	// Priority orders the asks of one app, the highest first.
	Priority int32
	// Node, if set, is a name that the node must have.
	Node string
	// Owner is the caller's.
	Owner any

	member member
	wanted int64
	// shape is set exactly while wanted is above zero.
	shape *shape
}

// Wanted returns how many of the ask's leases are still to be placed.
func (a *Ask) Wanted() int64 { return a.wanted }

// SetWanted sets how many more leases the ask wants. Zero withdraws it.
func (s *Scheduler) SetWanted(ask *Ask, wanted int64) {
	if ask.member.ask == nil {
		s.enrol(&ask.member, &ask.App.member)
		ask.member.ask = ask
	}
	s.setWanted(ask, wanted)
	ask.App.propagate(s.total)
}

// setWanted leaves the ask's ancestors to the caller.
func (s *Scheduler) setWanted(ask *Ask, wanted int64) {
	s.waiting += wanted - ask.wanted
	switch {
	case ask.wanted == 0 && wanted > 0:
		ask.shape = s.shapes.acquire(demand{ask.Size, ask.Node})
		ask.show(ask.shape.bit)
	case ask.wanted > 0 && wanted == 0:
		ask.show(0)
		s.shapes.release(ask)
		ask.shape = nil
	}
	ask.wanted = wanted
}

// show puts the ask in its app's line under a shape's bit, or with zero takes it out.
func (a *Ask) show(bit uint64) { a.member.move(-float64(a.Priority), bit) }

// park takes an ask of a blocked shape out of line, since the shared bit cannot hide it.
func (s *Scheduler) park(ask *Ask) {
	if ask.shape.parked == nil {
		ask.shape.parked = map[*Ask]struct{}{}
	}
	ask.shape.parked[ask] = struct{}{}
	ask.show(0)
	ask.App.propagate(s.total)
}

// wake opens the blocked shapes that fit the room gained since the last call.
func (s *Scheduler) wake() {
	gained := s.nodes.takeGained()
	if len(gained) == 0 || len(s.shapes.blocked) == 0 {
		return
	}
	// Past a few nodes, asking the index is cheaper than trying each.
	const fewNodes = 8
	s.wakeWhere("", func(d demand) bool {
		if len(gained) > fewNodes {
			return s.nodes.find(d) != nil
		}
		return bestOf(gained, d.size) != nil
	})
	for _, node := range gained {
		for _, name := range node.names {
			s.wakeWhere(name, func(d demand) bool { return d.size.Fits(node.reach) })
		}
	}
}

func (s *Scheduler) wakeWhere(node string, fits func(demand) bool) {
	blocked := s.shapes.blocked[node]
	for i := len(blocked) - 1; i >= 0; i-- {
		if sh := blocked[i]; fits(sh.demand) {
			s.shapes.unblock(sh)
			for ask := range sh.parked {
				ask.show(sh.bit)
				ask.App.propagate(s.total)
			}
			clear(sh.parked)
		}
	}
}
