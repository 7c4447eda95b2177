package elastic

import "github.com/sluice-scheduler/sluice/internal/resource"

// SetLimit bounds the CPU and memory of the node's leases, until the node is gone. It hides room from new leases
// and stops growth. What was placed stays, even past the limit: see Excess.
func (a *Agent) SetLimit(limit resource.Vector) {
	if a.limited && limit == a.limit {
		return
	}
	if a.limited && !limit.Fits(a.limit) {
		a.cluster.LookAgain()
	}
	a.limit, a.limited, a.slack = limit, true, true
	a.change()
}

// Excess returns by how much the leases, granted or only placed, are past the limit.
func (a *Agent) Excess() resource.Vector { return a.load.Sub(a.within(a.load, resource.Vector{})) }

// Withheld returns the room, held or to be had from Mesos, that only the limit hides.
func (a *Agent) Withheld() resource.Vector {
	if !a.limited {
		return resource.Vector{}
	}
	sum := func(r Room) resource.Vector { return r.Held.Add(r.Aged).Add(r.Offered.Max(r.Declined)) }
	return sum(a.wholeRoom()).Beyond(sum(a.Room()))
}

// Room returns the agent's, within its limit.
func (a *Agent) Room() Room {
	room := a.wholeRoom()
	if a.limited {
		room.Held = a.within(room.Held, resource.Vector{})
		room.Offered = a.within(room.Offered, room.Held)
		room.Aged = a.within(room.Aged, room.Held.Add(room.Offered))
		room.Declined = a.within(room.Declined, room.Held.Add(room.Aged))
	}
	return room
}

// goal is what the node should hold: its leases and as much of what is set aside as the limit allows, or else its floor.
func (a *Agent) goal() resource.Vector {
	goal := a.load.Add(a.within(a.aside, a.load))
	if a.keeping != nil {
		goal = goal.Max(a.floor())
	}
	return goal
}

// within returns as much of more as the limit allows on top of base.
func (a *Agent) within(more, base resource.Vector) resource.Vector {
	if a.limited {
		more.MilliCPU = min(more.MilliCPU, max(a.limit.MilliCPU-base.MilliCPU, 0))
		more.MemMiB = min(more.MemMiB, max(a.limit.MemMiB-base.MemMiB, 0))
	}
	return more
}
