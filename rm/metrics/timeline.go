package metrics

import (
	"slices"
	"sync"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/sluice-scheduler/sluice/api"
	"github.com/sluice-scheduler/sluice/internal/resource"
)

const (
	// SamplePeriod is how often a Timeline is to be given a Sample.
	SamplePeriod   = time.Second
	timelinePoints = 300
)

var timelineSpans = [...]time.Duration{timelinePoints * SamplePeriod, time.Hour, 24 * time.Hour}

// A Sample is what the dashboard draws of one moment.
type Sample struct {
	At time.Time
	// Offered is the most that was on offer since the last sample.
	Offered, Held, Leased resource.Vector
	// Used is what leases really use, if UsedKnown.
	Used      resource.Vector
	UsedKnown bool
}

// A point is one sample or several. Of those, offered is the largest, and the rest are as accumulate leaves them.
type point struct {
	at                          time.Time
	offered, held, leased, used resource.Vector
	// measured counts the samples that know what is used.
	samples, measured int64
}

func (p *point) add(s Sample) {
	p.offered = p.offered.Max(s.Offered)
	p.held = accumulate(p.held, s.Held)
	p.leased = accumulate(p.leased, s.Leased)
	p.samples++
	if s.UsedKnown {
		p.used = accumulate(p.used, s.Used)
		p.measured++
	}
}

// accumulate sums CPU and memory. Of whole units such as GPUs it keeps the largest, since their mean would round down to nothing.
func accumulate(soFar, sample resource.Vector) resource.Vector {
	next := soFar.Max(sample)
	next.MilliCPU, next.MemMiB = soFar.MilliCPU+sample.MilliCPU, soFar.MemMiB+sample.MemMiB
	return next
}

func (p point) proto() *api.TimelinePoint {
	mean := func(sum resource.Vector, count int64) *api.Resources {
		if count == 0 {
			return nil
		}
		sum.MilliCPU, sum.MemMiB = sum.MilliCPU/count, sum.MemMiB/count
		return sum.Proto()
	}
	return &api.TimelinePoint{
		At: timestamppb.New(p.at), Offered: p.offered.Proto(),
		Held: mean(p.held, p.samples), Leased: mean(p.leased, p.samples), Used: mean(p.used, p.measured),
	}
}

// A Timeline keeps the latest points of each of timelineSpans. Any goroutine may use it. The zero value is empty.
type Timeline struct {
	mu     sync.Mutex
	points [len(timelineSpans)][]point
	latest Sample
}

// Add enters a sample in each span.
func (t *Timeline) Add(sample Sample) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.latest = sample
	for i, span := range timelineSpans {
		points, at := t.points[i], sample.At.Truncate(span/timelinePoints)
		// A clock that was set back adds to the last point, so that the points stay in order.
		if len(points) == 0 || at.After(points[len(points)-1].at) {
			points = slices.DeleteFunc(points, func(p point) bool { return at.Sub(p.at) >= span })
			points = append(points, point{at: at})
		}
		points[len(points)-1].add(sample)
		t.points[i] = points
	}
}

// Over returns the points of the shortest span that covers the one wanted, or else of the longest.
func (t *Timeline) Over(wanted time.Duration) (points []*api.TimelinePoint, step time.Duration) {
	i, _ := slices.BinarySearch(timelineSpans[:len(timelineSpans)-1], wanted)
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, p := range t.points[i] {
		points = append(points, p.proto())
	}
	return points, timelineSpans[i] / timelinePoints
}

// Latest returns the last sample as a point of its own.
func (t *Timeline) Latest() *api.TimelinePoint {
	t.mu.Lock()
	defer t.mu.Unlock()
	p := point{at: t.latest.At}
	p.add(t.latest)
	return p.proto()
}
