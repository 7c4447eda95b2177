package offers

import (
	"reflect"
	"testing"

	"github.com/sluice-scheduler/sluice/internal/resource"
)

var reserved = Origin{Reservation: "batch", Reserved: true}

func bookOf(list ...Offer) *Book {
	book := NewBook()
	for _, offer := range list {
		offer.Agent = "agent"
		book.Add(offer)
	}
	return book
}

func same(t *testing.T, got, want any) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v, want %+v", got, want)
	}
}

func TestOffersOfOneRoleMergeAndReservedGoesFirst(t *testing.T) {
	bundle := bookOf(
		Offer{ID: "1", Role: "batch", Parts: []Part{{"cpus", 500, Origin{}}, {"mem", 64, Origin{}}}},
		Offer{ID: "2", Role: "batch", Parts: []Part{{"cpus", 1000, Origin{}}, {"cpus", 2000, reserved}}},
	).Of("agent")
	same(t, bundle.Take(resource.Vector{MilliCPU: 3000}), []Claim{{"batch", []Part{{"cpus", 2000, reserved}, {"cpus", 1000, Origin{}}}}})
	same(t, bundle.Left(), resource.Vector{MilliCPU: 500, MemMiB: 64})
	same(t, bundle.IDs("batch"), []string{"1", "2"})
}

func TestAClaimNeverSpansRoles(t *testing.T) {
	bundle := bookOf(
		Offer{ID: "1", Role: "query", Parts: []Part{{"cpus", 1000, Origin{}}}},
		Offer{ID: "2", Role: "batch", Parts: []Part{{"cpus", 1000, reserved}}},
	).Of("agent")
	same(t, bundle.Take(resource.Vector{MilliCPU: 1500}),
		[]Claim{{"batch", []Part{{"cpus", 1000, reserved}}}, {"query", []Part{{"cpus", 500, Origin{}}}}})
	same(t, bundle.Roles(), []string{"query", "batch"})
}

func TestANodeNeedsOneRoleWithItsSizeAndAPort(t *testing.T) {
	node := resource.Vector{MilliCPU: 100, MemMiB: 64}
	book := bookOf(
		Offer{ID: "1", Role: "query", Parts: []Part{{"cpus", 1000, Origin{}}, {"mem", 64, Origin{}}}},
		Offer{ID: "2", Role: "batch", Parts: []Part{{"mem", 64, Origin{}}}, Ports: []PortRange{{10, 11, Origin{}}, {20, 22, reserved}}},
	)
	_, found := book.Of("agent").RoleWith(node)
	same(t, found, false)
	book.Add(Offer{ID: "3", Agent: "agent", Role: "batch", Parts: []Part{{"cpus", 100, Origin{}}}})
	role, _ := book.Of("agent").RoleWith(node)
	same(t, role, "batch")
	same(t, book.Of("agent").Port(role, 4), PortRange{21, 21, reserved})
}

func TestARescindedOfferIsNeitherUsedNorAnswered(t *testing.T) {
	book := bookOf(
		Offer{ID: "1", Role: "batch", Parts: []Part{{"cpus", 1000, Origin{}}}},
		Offer{ID: "2", Role: "batch", Parts: []Part{{"mem", 64, Origin{}}}},
	)
	same(t, []string{book.Rescind("1"), book.Rescind("1")}, []string{"agent", ""})
	bundle := book.Drain()[0]
	same(t, bundle.Left(), resource.Vector{MemMiB: 64})
	same(t, bundle.IDs("batch"), []string{"2"})
	same(t, len(book.Drain()), 0)
}
