package rm

import (
	"maps"
	"slices"
	"time"

	"github.com/sluice-scheduler/sluice/api"
	"github.com/sluice-scheduler/sluice/internal/resource"
)

const (
	wholeDay = 24 * time.Hour
	// Hours answer for the past week, and days for the past year.
	hoursKept = 8 * wholeDay
	daysKept  = 400 * wholeDay
	// maxUsageRows bounds the hours' rows, and again the days'. Beyond it the oldest go early.
	maxUsageRows = 50_000
)

// usageAccount is who usage is counted for.
type usageAccount struct{ queue, user string }

type resourceHours struct{ cpu, gib float64 }

func hoursOf(size resource.Vector, span time.Duration) resourceHours {
	return resourceHours{float64(size.MilliCPU) / 1000, float64(size.MemMiB) / 1024}.times(span.Hours())
}

func resourceHoursFrom(h *api.ResourceHours) resourceHours {
	return resourceHours{h.GetCpuHours(), h.GetGibHours()}
}

func (h resourceHours) plus(o resourceHours) resourceHours {
	return resourceHours{h.cpu + o.cpu, h.gib + o.gib}
}

// times rounds, so that no sum is fused with it and equal amounts stay equal.
func (h resourceHours) times(f float64) resourceHours {
	return resourceHours{float64(h.cpu * f), float64(h.gib * f)}
}

func (h resourceHours) proto() *api.ResourceHours {
	return &api.ResourceHours{CpuHours: h.cpu, GibHours: h.gib}
}

// usageSums is as api.UsageRow.
type usageSums struct{ leased, used, unmeasured resourceHours }

func (s usageSums) plus(o usageSums) usageSums {
	return usageSums{s.leased.plus(o.leased), s.used.plus(o.used), s.unmeasured.plus(o.unmeasured)}
}

// usageLedger has everything twice, by the hour and by the day. So nothing is ever moved from one record to another,
// which a crash could leave half done.
type usageLedger struct {
	hours, days usageSeries
	// unsaved has the rows that have changed or gone since the last save.
	unsaved map[usageRowID]struct{}
}

// usageSeries is a run of buckets of one length.
type usageSeries struct {
	// buckets goes by Unix time.
	buckets map[int64]map[usageAccount]*usageSums
	rows    int
	// from is the time before which buckets have been dropped.
	from time.Time
}

type usageRowID struct {
	usageAccount
	start  int64
	length time.Duration
}

func (g *usageLedger) series(length time.Duration) *usageSeries {
	if length == time.Hour {
		return &g.hours
	}
	return &g.days
}

// row makes the row if need be.
func (g *usageLedger) row(id usageRowID) *usageSums {
	s := g.series(id.length)
	row := s.buckets[id.start][id.usageAccount]
	if row == nil {
		if s.buckets == nil {
			s.buckets = map[int64]map[usageAccount]*usageSums{}
		}
		if s.buckets[id.start] == nil {
			s.buckets[id.start] = map[usageAccount]*usageSums{}
		}
		row = new(usageSums)
		s.buckets[id.start][id.usageAccount] = row
		s.rows++
	}
	return row
}

func (g *usageLedger) touch(id usageRowID) {
	if g.unsaved == nil {
		g.unsaved = map[usageRowID]struct{}{}
	}
	g.unsaved[id] = struct{}{}
}

// add counts sums in the hour and the day of one moment.
func (g *usageLedger) add(who usageAccount, sums usageSums, at time.Time) {
	for _, length := range [...]time.Duration{time.Hour, wholeDay} {
		id := usageRowID{who, at.Truncate(length).Unix(), length}
		row := g.row(id)
		*row = row.plus(sums)
		g.touch(id)
	}
}

// spread shares sums out over the span that ends at until.
func (g *usageLedger) spread(who usageAccount, sums usageSums, until time.Time, span time.Duration) {
	for at, left := until.Add(-span), span; left > 0; {
		part := min(left, at.Truncate(time.Hour).Add(time.Hour).Sub(at))
		share := float64(part) / float64(span)
		g.add(who, usageSums{sums.leased.times(share), sums.used.times(share), sums.unmeasured.times(share)}, at)
		at, left = at.Add(part), left-part
	}
}

// trim drops the oldest buckets while they are past their time, or the rows too many. The present one stays.
func (g *usageLedger) trim(now time.Time) {
	for length, kept := range map[time.Duration]time.Duration{time.Hour: hoursKept, wholeDay: daysKept} {
		s := g.series(length)
		for _, start := range slices.Sorted(maps.Keys(s.buckets)) {
			end := time.Unix(start, 0).Add(length)
			if end.After(now) || now.Sub(end) < kept && s.rows <= maxUsageRows {
				break
			}
			for who := range s.buckets[start] {
				g.touch(usageRowID{who, start, length})
			}
			s.rows -= len(s.buckets[start])
			delete(s.buckets, start)
			if end.After(s.from) {
				s.from = end
			}
		}
	}
}

type usageEntry struct {
	usageAccount
	usageSums
}

// between copies the rows of every bucket that overlaps a range, and says what range those cover. A zero since is the beginning.
func (g *usageLedger) between(since, until time.Time) (entries []usageEntry, from, to time.Time) {
	length := time.Hour
	if since.Before(g.hours.from) {
		length = wholeDay
	}
	s := g.series(length)
	if from = since.Truncate(length); from.Before(s.from) {
		from = s.from
	}
	to = until.Add(length - 1).Truncate(length)
	oldest := until
	for start, bucket := range s.buckets {
		if at := time.Unix(start, 0); !at.Before(from) && at.Before(to) {
			for who, row := range bucket {
				entries = append(entries, usageEntry{who, *row})
			}
			if at.Before(oldest) {
				oldest = at
			}
		}
	}
	if since.IsZero() {
		from = oldest
	}
	return entries, from, to
}
