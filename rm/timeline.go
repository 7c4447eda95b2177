package rm

import (
	"slices"
	"sync"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/sluice-scheduler/sluice/api"
	"github.com/sluice-scheduler/sluice/internal/resource"
	"github.com/sluice-scheduler/sluice/offers"
)

const (
	sampleEvery    = time.Second
	timelinePoints = 300
)

var timelineSpans = [...]time.Duration{timelinePoints * sampleEvery, time.Hour, 24 * time.Hour}

// offerTally has the most that each agent has offered at once since the last sample. Offers are answered within a step,
// so a look at the open ones would find none. It is nil while nothing samples.
type offerTally map[string]resource.Vector

func (t offerTally) add(list []offers.Offer) {
	if t == nil {
		return
	}
	// An agent makes an offer for each role.
	together := make(offerTally, len(list))
	for _, offer := range list {
		together[offer.Agent] = together[offer.Agent].Add(cpuAndMem(offers.Sum(offer.Parts)))
	}
	for agent, size := range together {
		t[agent] = t[agent].Max(size)
	}
}

func cpuAndMem(v resource.Vector) resource.Vector {
	return resource.Vector{MilliCPU: v.MilliCPU, MemMiB: v.MemMiB}
}

// point is one sample or several. Of those, offered is the largest and the rest are sums.
type point struct {
	at                          time.Time
	offered, held, leased, used resource.Vector
	// measured counts the samples that know what is used.
	samples, measured int64
}

// sample runs on the loop, and starts the next tally of offers.
func (m *Manager) sample() point {
	p := point{at: m.now, held: cpuAndMem(m.held()), leased: cpuAndMem(m.leased), samples: 1}
	for _, size := range m.link.offered {
		p.offered = p.offered.Add(size)
	}
	m.link.offered = offerTally{}
	if used, known := m.reallyUsed(); known {
		p.used, p.measured = used, 1
	}
	return p
}

func (p *point) absorb(next point) {
	p.offered, p.held, p.leased, p.used = p.offered.Max(next.offered), p.held.Add(next.held), p.leased.Add(next.leased), p.used.Add(next.used)
	p.samples, p.measured = p.samples+next.samples, p.measured+next.measured
}

func (p point) proto() *api.TimelinePoint {
	mean := func(sum resource.Vector, count int64) *api.Resources {
		if count == 0 {
			return nil
		}
		return &api.Resources{MilliCpu: sum.MilliCPU / count, MemMib: sum.MemMiB / count}
	}
	return &api.TimelinePoint{
		At: timestamppb.New(p.at), Offered: p.offered.Proto(),
		Held: mean(p.held, p.samples), Leased: mean(p.leased, p.samples), Used: mean(p.used, p.measured),
	}
}

// timeline keeps the latest points of each of timelineSpans.
type timeline struct {
	mu     sync.Mutex
	points [len(timelineSpans)][]point
}

func (t *timeline) add(sample point) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for i, span := range timelineSpans {
		points, next := t.points[i], sample
		next.at = sample.at.Truncate(span / timelinePoints)
		// A clock that was set back adds to the last point, so that the points stay in order.
		if last := len(points) - 1; last >= 0 && !next.at.After(points[last].at) {
			points[last].absorb(next)
			continue
		}
		t.points[i] = append(slices.DeleteFunc(points, func(p point) bool { return next.at.Sub(p.at) >= span }), next)
	}
}

// over returns the points of the shortest span that covers the one wanted, or else of the longest.
func (t *timeline) over(wanted time.Duration) (points []*api.TimelinePoint, step time.Duration) {
	i, _ := slices.BinarySearch(timelineSpans[:len(timelineSpans)-1], wanted)
	t.mu.Lock()
	defer t.mu.Unlock()
	return mapAll(t.points[i], point.proto), timelineSpans[i] / timelinePoints
}
