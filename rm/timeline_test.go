package rm

import (
	"testing"
	"time"

	"github.com/sluice-scheduler/sluice/internal/resource"
	"github.com/sluice-scheduler/sluice/offers"
)

func milliCPUs(milli int64) resource.Vector { return resource.Vector{MilliCPU: milli} }

func TestASampleCountsEachAgentsLargestOfferOnce(t *testing.T) {
	r := newRig(t)
	offer := func(list ...offers.Offer) { r.Events().Offers(list); r.run() }
	if offer(offerOf("0", "a", milliCPUs(9000))); r.link.offered != nil {
		t.Fatal("offers are tallied though nothing samples")
	}
	r.sample()
	offer(offerOf("1", "a", milliCPUs(1000)), offerOf("2", "a", milliCPUs(2000)), offerOf("3", "b", milliCPUs(500)))
	r.Events().Subscribed(Subscription{})
	offer(offerOf("4", "a", milliCPUs(2500)), offerOf("5", "b", milliCPUs(700)))
	for _, want := range []int64{3700, 0} {
		if got := r.sample().offered.MilliCPU; got != want {
			t.Errorf("offered is %d, not %d", got, want)
		}
	}
}

func TestASampleKnowsUseOnlyWhereItIsMeasured(t *testing.T) {
	r, _, leases := withLeases(t, askFor(1, 2))
	want := resource.FromProto(leases[0].GetSize()).Times(2)
	p := r.sample()
	if p.leased != want || !want.Fits(p.held) || p.proto().GetUsed() != nil {
		t.Errorf("with %v leased and nothing measured: %v", want, p.proto())
	}
	r.usage.present = map[*node]resource.Vector{r.nodes.byID[leases[0].GetNode()]: milliCPUs(120)}
	if got := r.sample().proto(); got.GetUsed().GetMilliCpu() != 120 {
		t.Errorf("with 0.12 CPU in use: %v", got)
	}
}

func TestTheTimelineIsBoundedAndAveragesLongerSpans(t *testing.T) {
	var line timeline
	now := time.Unix(0, 0)
	for i := range int64(25 * 3600) {
		now = time.Unix(i, 0)
		odd := milliCPUs(i % 2 * 1000)
		line.add(point{at: now, offered: odd, leased: odd, used: odd, samples: 1, measured: i % 2})
	}
	for wanted, wantStep := range map[time.Duration]time.Duration{
		0: time.Second, 5 * time.Minute: time.Second, 6 * time.Minute: 12 * time.Second, 100 * time.Hour: 288 * time.Second,
	} {
		points, step := line.over(wanted)
		if len(points) != timelinePoints || step != wantStep || now.Sub(points[len(points)-1].GetAt().AsTime()) >= step {
			t.Fatalf("%v has %d points of %v", wanted, len(points), step)
		}
		p := points[0]
		if step > time.Second && (p.GetOffered().GetMilliCpu() != 1000 || p.GetLeased().GetMilliCpu() != 500 || p.GetUsed().GetMilliCpu() != 1000) {
			t.Errorf("%v begins with %v", wanted, p)
		}
	}
	line.add(point{at: now.Add(-time.Hour), samples: 1})
	if points, _ := line.over(0); !points[len(points)-1].GetAt().AsTime().Equal(now) {
		t.Error("a clock that was set back put the points out of order")
	}
}
