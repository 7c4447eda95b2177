// Package offers is the book of what Mesos has offered and Sluice has not yet answered.
// It is a state machine with no clock, lock or I/O.
package offers

import (
	"slices"

	"github.com/sluice-scheduler/sluice/internal/resource"
)

// Offer is some of one agent's resources, for one role.
type Offer struct {
	ID, Agent, Host, Role string
	// Attributes has the agent's text and scalar attributes.
	Attributes map[string]string
	Parts      []Part
	// Ports has the numbers behind the parts named "ports". Any one of them will do for a node.
	Ports []PortRange
}

// Origin is where resources came from. A launch must name it again.
type Origin struct {
	// Reservation is the adapter's record of a reservation. Equal reservations have equal records.
	Reservation string
	Reserved    bool
}

// Part is an amount of one resource, in the units of resource.Vector.
type Part struct {
	Name   string
	Amount int64
	Origin Origin
	// Ports has the numbers of ports that were taken.
	Ports []uint32
}

// PortRange includes both ends.
type PortRange struct {
	First, Last uint32
	Origin      Origin
}

// Book holds the open offers. The zero value is not usable; call NewBook.
type Book struct {
	byAgent map[string]*Bundle
	byOffer map[string]*Bundle
	// bundles is in order of arrival, so that the same events always give the same answers.
	bundles []*Bundle
}

// NewBook returns an empty book.
func NewBook() *Book {
	return &Book{byAgent: map[string]*Bundle{}, byOffer: map[string]*Bundle{}}
}

// Add enters an offer, and takes over its slices.
func (b *Book) Add(offer Offer) {
	if b.byOffer[offer.ID] != nil {
		return
	}
	bundle := b.byAgent[offer.Agent]
	if bundle == nil {
		bundle = &Bundle{Agent: offer.Agent}
		b.byAgent[offer.Agent] = bundle
		b.bundles = append(b.bundles, bundle)
	}
	b.byOffer[offer.ID] = bundle
	bundle.offers = append(bundle.offers, offer)
}

// Rescind strikes out an offer, and returns its agent or "".
func (b *Book) Rescind(id string) (agent string) {
	bundle := b.byOffer[id]
	if bundle == nil {
		return ""
	}
	delete(b.byOffer, id)
	bundle.offers = slices.DeleteFunc(bundle.offers, func(o Offer) bool { return o.ID == id })
	return bundle.Agent
}

// Of returns an agent's offers, or nil.
func (b *Book) Of(agent string) *Bundle { return b.byAgent[agent] }

// Agents yields those that have offers, in order of arrival.
func (b *Book) Agents(yield func(agent string) bool) {
	for _, bundle := range b.bundles {
		if !yield(bundle.Agent) {
			return
		}
	}
}

// Drain empties the book. Every offer in the result is owed an answer.
func (b *Book) Drain() []*Bundle {
	bundles := b.bundles
	if len(bundles) > 0 {
		*b = *NewBook()
	}
	return bundles
}

// Take is Drain for only some of the agents.
func (b *Book) Take(wanted func(agent string) bool) (taken []*Bundle) {
	b.bundles = slices.DeleteFunc(b.bundles, func(bundle *Bundle) bool {
		if !wanted(bundle.Agent) {
			return false
		}
		for _, offer := range bundle.offers {
			delete(b.byOffer, offer.ID)
		}
		delete(b.byAgent, bundle.Agent)
		taken = append(taken, bundle)
		return true
	})
	return taken
}

// Sum adds up parts.
func Sum(parts []Part) resource.Vector {
	var sum resource.Vector
	for _, part := range parts {
		sum = sum.Add(resource.Of(part.Name, part.Amount))
	}
	return sum
}
