package offers

import (
	"testing"

	"github.com/sluice-scheduler/sluice/internal/resource"
)

// scatteredPorts is an agent whose ports are no single range, and of which one may be reserved.
func scatteredPorts(turn uint32, first Origin) *Bundle {
	bundle := bookOf(
		Offer{ID: "1", Role: "batch", Parts: []Part{{"ports", 1, first, nil}}, Ports: []PortRange{{10, 10, first}}},
		Offer{ID: "2", Role: "batch", Parts: []Part{{"ports", 3, Origin{}, nil}}, Ports: []PortRange{{20, 20, Origin{}}, {30, 31, Origin{}}}},
	).Of("agent")
	bundle.Turn = turn
	return bundle
}

func TestEveryPortHasItsTurnHoweverTheRangesAreCut(t *testing.T) {
	for turn, want := range []uint32{10, 20, 30, 31, 10} {
		same(t, scatteredPorts(uint32(turn), Origin{}).TakePort("batch").First, want)
	}
	for turn, want := range []uint32{20, 30, 31, 20} {
		same(t, scatteredPorts(uint32(turn), reserved).Take(resource.Of("ports", 2))[0].Parts[1].Ports, []uint32{want})
	}
}

func TestARetryTakesEveryOtherPortBeforeItRepeatsOne(t *testing.T) {
	var tried []uint32
	for range 9 {
		// The turn comes round to the same value, and the only reserved port is the first to fail.
		bundle := scatteredPorts(0, reserved)
		tried = append(tried, bundle.TakePort("batch", tried...).First)
		same(t, bundle.Left(), resource.Of("ports", 3))
	}
	same(t, tried, []uint32{10, 20, 30, 31, 10, 20, 30, 31, 10})
}
