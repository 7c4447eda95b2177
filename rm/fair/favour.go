package fair

import (
	"slices"
	"time"

	"github.com/sluice-scheduler/sluice/internal/resource"
)

// favours is the asks that are served ahead of their turn: those with room set aside, and the gang that is gathering.
type favours struct {
	asks []*Ask
	gang *Ask
	// stale is set while one of them may fit.
	stale bool
}

// favour is one ask's.
type favour struct {
	holds []*hold
	// until ends the gathering, and is zero between gatherings. pausedUntil keeps the next from starting.
	until, pausedUntil time.Time
	span               time.Duration
	// shortfall is how far from fitting the ask was when the gathering began.
	shortfall float64
	// fruitless is where the last gathering got no closer.
	fruitless *Node
}

// hold sets a node's room aside for one lease.
type hold struct {
	ask  *Ask
	node *Node
	// A claim is a hold that preemption makes good. It lapses at until; other holds go when their gathering ends.
	claim bool
	until time.Time
}

// Aside returns what is set aside on the node, and the part of it that may rest on aged room.
func (n *Node) Aside() (all, claimed resource.Vector) {
	for _, h := range n.holds {
		if h.claim {
			claimed = claimed.Add(h.ask.Size)
		}
	}
	return n.aside, claimed
}

func (a *Ask) holds() []*hold {
	if a.favour == nil {
		return nil
	}
	return a.favour.holds
}

func (a *Ask) claims() bool { return len(a.holds()) > 0 && a.holds()[0].claim }

func (s *Scheduler) addFavour(ask *Ask) *favour {
	if ask.favour == nil {
		ask.favour = new(favour)
	}
	if len(ask.favour.holds) == 0 && ask != s.favours.gang {
		s.favours.asks = append(s.favours.asks, ask)
	}
	s.favours.stale = true
	return ask.favour
}

func (s *Scheduler) addHold(h *hold) {
	f := s.addFavour(h.ask)
	f.holds, h.node.holds = append(f.holds, h), append(h.node.holds, h)
	s.setAside(h.node, h.node.aside.Add(h.ask.Size))
	s.effects.Shortage = true
}

func (s *Scheduler) dropHold(h *hold) {
	same := func(other *hold) bool { return other == h }
	f, node := h.ask.favour, h.node
	f.holds, node.holds = slices.DeleteFunc(f.holds, same), slices.DeleteFunc(node.holds, same)
	s.setAside(node, node.aside.Sub(h.ask.Size))
	s.nodes.noteGain(node)
	s.endFavourIfSpent(h.ask)
}

func (s *Scheduler) setAside(node *Node, aside resource.Vector) {
	node.aside = aside
	s.nodes.update(node)
	s.effects.Aside = append(s.effects.Aside, node)
}

func (s *Scheduler) endFavourIfSpent(ask *Ask) {
	if len(ask.favour.holds) == 0 && ask != s.favours.gang {
		s.favours.asks = slices.DeleteFunc(s.favours.asks, func(other *Ask) bool { return other == ask })
		ask.favour.until = time.Time{}
	}
}

// trimFavour drops the holds that an ask no longer has a use for, the newest first.
func (s *Scheduler) trimFavour(ask *Ask) {
	if ask.wanted == 0 && ask == s.favours.gang {
		s.favours.gang = nil
		s.endFavourIfSpent(ask)
	}
	for holds := ask.holds(); int64(len(holds)) > ask.wanted; holds = ask.holds() {
		s.cancel(holds[len(holds)-1])
	}
}

// cancel drops a hold, and reprieves the leases that were to go for it.
func (s *Scheduler) cancel(h *hold) {
	s.dropHold(h)
	s.reprieve(h.node)
}

// unfavour gives up all that is set aside for an ask. A gang gives back its members too.
func (s *Scheduler) unfavour(ask *Ask) {
	if ask == s.favours.gang {
		s.favours.gang = nil
		s.endFavourIfSpent(ask)
		s.effects.Disbanded = append(s.effects.Disbanded, ask)
	}
	for len(ask.holds()) > 0 {
		s.cancel(ask.holds()[len(ask.holds())-1])
	}
}

// serveFavoured places a favoured ask if one fits.
func (s *Scheduler) serveFavoured() (*Ask, *Lease) {
	if !s.favours.stale {
		return nil, nil
	}
	for _, ask := range s.favours.asks {
		if !s.waitsForRoom(ask) {
			continue
		}
		for _, h := range ask.holds() {
			if h.ready() && ask.Placement.allows(h.node) {
				s.dropHold(h)
				lease := s.place(ask, h.node)
				lease.MayUseAged = h.claim
				s.reprieve(h.node)
				return ask, lease
			}
		}
		// Room that the victims' owner frees elsewhere is the starved ask's too.
		if ask == s.favours.gang || ask.claims() {
			if node := s.find(ask); node != nil {
				if holds := ask.holds(); len(holds) > 0 && !ask.Gang {
					s.cancel(holds[len(holds)-1])
				}
				return ask, s.place(ask, node)
			}
		}
	}
	s.favours.stale = false
	return nil, nil
}

func (h *hold) ready() bool {
	room := h.node.room.Held.Add(h.node.room.Offered)
	if h.claim {
		room = room.Add(h.node.room.Aged)
	}
	return h.ask.Size.Fits(room.Beyond(h.node.used))
}
