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
		Offer{ID: "1", Role: "batch", Parts: []Part{{"cpus", 500, Origin{}, nil}, {"mem", 64, Origin{}, nil}}},
		Offer{ID: "2", Role: "batch", Parts: []Part{{"cpus", 1000, Origin{}, nil}, {"cpus", 2000, reserved, nil}}},
	).Of("agent")
	same(t, bundle.Take(resource.Vector{MilliCPU: 3000}), []Claim{{"batch", []Part{{"cpus", 2000, reserved, nil}, {"cpus", 1000, Origin{}, nil}}}})
	same(t, bundle.Left(), resource.Vector{MilliCPU: 500, MemMiB: 64})
	same(t, bundle.IDs("batch"), []string{"1", "2"})
}

func TestAClaimNeverSpansRoles(t *testing.T) {
	bundle := bookOf(
		Offer{ID: "1", Role: "query", Parts: []Part{{"cpus", 1000, Origin{}, nil}}},
		Offer{ID: "2", Role: "batch", Parts: []Part{{"cpus", 1000, reserved, nil}}},
	).Of("agent")
	same(t, bundle.Take(resource.Vector{MilliCPU: 1500}),
		[]Claim{{"batch", []Part{{"cpus", 1000, reserved, nil}}}, {"query", []Part{{"cpus", 500, Origin{}, nil}}}})
	same(t, bundle.Roles(), []string{"query", "batch"})
}

func TestANodeNeedsOneRoleWithItsSizeAndAPort(t *testing.T) {
	node := resource.Vector{MilliCPU: 100, MemMiB: 64}
	book := bookOf(
		Offer{ID: "1", Role: "query", Parts: []Part{{"cpus", 1000, Origin{}, nil}, {"mem", 64, Origin{}, nil}}},
		Offer{ID: "2", Role: "batch", Parts: []Part{{"mem", 64, Origin{}, nil}}, Ports: []PortRange{{10, 11, Origin{}}, {20, 22, reserved}}},
	)
	_, found := book.Of("agent").RoleWith(node)
	same(t, found, false)
	book.Add(Offer{ID: "3", Agent: "agent", Role: "batch", Parts: []Part{{"cpus", 100, Origin{}, nil}}})
	role, _ := book.Of("agent").RoleWith(node)
	same(t, role, "batch")
	book.Of("agent").Turn = 4
	same(t, book.Of("agent").TakePort(role), PortRange{21, 21, reserved})
}

func TestEachPortIsTakenOnceWithItsReservation(t *testing.T) {
	bundle := bookOf(
		Offer{ID: "1", Role: "batch", Parts: []Part{{"ports", 4, Origin{}, nil}}, Ports: []PortRange{{10, 11, Origin{}}, {65534, 65535, Origin{}}}},
		Offer{ID: "2", Role: "batch", Parts: []Part{{"ports", 3, reserved, nil}}, Ports: []PortRange{{20, 22, reserved}}},
	).Of("agent")
	bundle.Turn = 1
	same(t, bundle.TakePort("batch"), PortRange{21, 21, reserved})
	same(t, bundle.Take(resource.Of("ports", 3)), []Claim{{"batch", []Part{{"ports", 2, reserved, []uint32{20, 22}}, {"ports", 1, Origin{}, []uint32{11}}}}})
	same(t, bundle.Take(resource.Of("ports", 9)), []Claim{{"batch", []Part{{"ports", 3, Origin{}, []uint32{10, 65534, 65535}}}}})
	same(t, bundle.Left(), resource.Vector{})
}

func TestARescindedOfferIsNeitherUsedNorAnswered(t *testing.T) {
	book := bookOf(
		Offer{ID: "1", Role: "batch", Parts: []Part{{"cpus", 1000, Origin{}, nil}}},
		Offer{ID: "2", Role: "batch", Parts: []Part{{"mem", 64, Origin{}, nil}}},
	)
	same(t, []string{book.Rescind("1"), book.Rescind("1")}, []string{"agent", ""})
	bundle := book.Drain()[0]
	same(t, bundle.Left(), resource.Vector{MemMiB: 64})
	same(t, bundle.IDs("batch"), []string{"2"})
	same(t, len(book.Drain()), 0)
}
