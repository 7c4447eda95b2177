package rm

import (
	"fmt"
	"math"
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/sluice-scheduler/sluice/api"
	"github.com/sluice-scheduler/sluice/internal/nodelink"
	"github.com/sluice-scheduler/sluice/internal/resource"
	"github.com/sluice-scheduler/sluice/rm/store"
)

func (r *rig) usageOf(request *api.UsageRequest) *api.UsageResponse {
	r.t.Helper()
	query, err := parseUsageRequest(request)
	r.check(err)
	summarize, err := r.lookUpUsage(query)
	r.check(err)
	return summarize()
}

// wantHours compares each row's leased CPU-hours, by queue. Every lease has an eighth of a GiB for each CPU.
func (r *rig) wantHours(want map[string]float64) {
	r.t.Helper()
	rows := r.usageOf(nil).GetRows()
	for _, row := range rows {
		if got := row.GetLeased(); !near(got.GetCpuHours(), want[row.GetQueue()]) || !near(got.GetGibHours()*8, want[row.GetQueue()]) {
			r.t.Errorf("%s has leased %v; want %v CPU-hours", row.GetQueue(), got, want[row.GetQueue()])
		}
	}
	if len(rows) != len(want) {
		r.t.Errorf("the rows are %v; want %v", rows, want)
	}
}

func near(a, b float64) bool { return math.Abs(a-b) < 1e-6 }

// restartAt starts the next manager at a time on the rig's clock, where restart would go back to the real one.
func (r *rig) restartAt(at time.Time) {
	r.restart()
	for _, h := range r.usage.holdings {
		h.since = at
	}
	r.usage.usageLedger, r.startedAt, r.clock = usageLedger{}, at, at
	r.check(r.restoreUsage())
}

func TestUsageFollowsLeasesThroughResizesMovesAndEnds(t *testing.T) {
	r, _, leases := withLeases(t, askFor(1, 2))
	first, second := r.leases.byID[leases[0].GetId()], r.leases.byID[leases[1].GetId()]
	r.wait(90 * time.Minute)
	r.wantHours(map[string]float64{"root.alice": 3})

	r.run(func() { r.correct(first, &shape{size: resource.Vector{MilliCPU: 500, MemMiB: 64}, version: 1}) })
	r.wait(2 * time.Hour)
	r.run(func() { r.check(r.moveApp(first.app, "root.other", false)) })
	r.wait(time.Hour)
	r.run(func() { r.release(second, r.released()) })
	r.wait(time.Hour)
	r.run(func() { r.release(first, r.released()) })
	r.wait(time.Hour)
	r.wantHours(map[string]float64{"root.alice": 6, "root.other": 2})
	if len(r.usage.holdings) > 0 {
		t.Errorf("accounts with no lease are still kept: %v", r.usage.holdings)
	}
}

func TestUseIsUnknownUntilANodeMeasuresIt(t *testing.T) {
	r, _, _ := withLeases(t, askFor(1, 1))
	r.wait(time.Hour)
	if total := r.usageOf(nil).GetTotal(); total.GetUsed() != nil || !near(total.GetUnmeasured().GetCpuHours(), 1) {
		t.Errorf("an old node's leases are summed as %v", total)
	}
	if used, known := r.reallyUsed(); known {
		t.Errorf("an old node's leases are said to use %v", used)
	}

	r.hello.Meters = true
	r.rejoin()
	r.wait(time.Hour)
	now := resource.Vector{MilliCPU: 250, MemMiB: 32}
	r.send(&nodelink.Report{Usage: &nodelink.Usage{Now: now.Proto(), Spent: []*nodelink.Spent{
		{Queue: "root.alice", User: "alice", CpuMicros: 900e6, MibMillis: 32 * 3600e3},
		{Queue: "no queue", User: "alice", CpuMicros: 900e6},
	}}})
	total := r.usageOf(nil).GetTotal()
	if !near(total.GetLeased().GetCpuHours(), 2) || !near(total.GetUnmeasured().GetCpuHours(), 1) ||
		!near(total.GetUsed().GetCpuHours(), 0.25) || !near(total.GetUsed().GetGibHours(), 1.0/32) {
		t.Errorf("the total is %v", total)
	}
	if used, known := r.reallyUsed(); !known || used != now {
		t.Errorf("present use is %v, %v; want %v", used, known, now)
	}
	r.cutLink()
	if used, known := r.reallyUsed(); known {
		t.Errorf("a node that is out of reach is said to use %v", used)
	}
}

func TestUsageCountsEachHourOnceAcrossRestarts(t *testing.T) {
	r, _, leases := withLeases(t, &api.Ask{Id: 1, Size: oneCPU.Proto(), Count: 2, Ttl: year})
	r.configure = func(c *Config) { c.NodeCutoff = wholeDay }
	r.submit("job", &api.SubmitRequest{Copies: 1, Command: &api.Command{}})
	if r.liveLeases < 3 {
		r.grow()
	}
	r.wait(time.Hour)
	r.run(r.saveUsage)
	// It crashes with half an hour unsaved, and is away for another, half way through which one lease ends.
	r.wait(30 * time.Minute)
	ended := r.exit(leases[0].GetId(), 0)
	ended.Ending.At = timestamppb.New(r.clock.Add(15 * time.Minute))
	r.restartAt(r.clock.Add(30 * time.Minute))
	r.wait(6 * time.Minute)
	r.rejoin(ended)
	r.wantHours(map[string]float64{"root.alice": 1.75 + 2*2.1})

	r.rejoin(ended)
	r.run(r.saveUsage)
	r.restartAt(r.clock)
	r.rejoin(ended)
	r.wantHours(map[string]float64{"root.alice": 1.75 + 2*2.1})
}

func TestUsageIsSummedOverARangeAndFiltered(t *testing.T) {
	r := newRig(t)
	midnight := r.clock.Truncate(wholeDay).Add(20 * wholeDay)
	r.wait(midnight.Sub(r.clock))
	for who, cpus := range map[usageAccount]int64{{"root.a", "ann"}: 1, {"root.a.x", "bob"}: 10, {"root.ab", "ann"}: 100} {
		r.usage.spread(who, usageSums{leased: hoursOf(resource.Vector{MilliCPU: cpus * 1000}, 20*wholeDay)}, midnight, 20*wholeDay)
	}
	r.run(r.saveUsage)
	r.restartAt(midnight)
	r.run()
	ago := func(hours float64) *timestamppb.Timestamp {
		return timestamppb.New(midnight.Add(-time.Duration(hours * float64(time.Hour))))
	}
	for want, request := range map[string]*api.UsageRequest{
		"480 to 0: root.a ann 480, root.a.x bob 4800, root.ab ann 48000": {},
		"3 to 1: root.a  2, root.a.x  20":                                {Since: ago(2.5), Until: ago(1.5), Queue: "a", By: api.UsageRequest_QUEUE},
		"1 to 0:  ann 101,  bob 10":                                      {Since: ago(1), Until: ago(-5), Queue: "root", By: api.UsageRequest_USER},
		"240 to 24: root.a.x bob 2160":                                   {Since: ago(230), Until: ago(30), User: "bob"},
	} {
		got := r.usageOf(request)
		rows := mapAll(got.GetRows(), func(row *api.UsageRow) string {
			return fmt.Sprintf("%s %s %.0f", row.GetQueue(), row.GetUser(), row.GetLeased().GetCpuHours())
		})
		if text := fmt.Sprintf("%v to %v: %s",
			midnight.Sub(got.GetSince().AsTime()).Hours(), midnight.Sub(got.GetUntil().AsTime()).Hours(), strings.Join(rows, ", ")); text != want {
			t.Errorf("%v gives %q; want %q", request, text, want)
		}
	}
	if _, err := r.lookUpUsage(usageQuery{since: midnight.Add(time.Hour)}); err == nil {
		t.Error("a range in the future was summed")
	}
	for _, bad := range []*api.UsageRequest{{Queue: "a..b"}, {By: 7}, {Since: &timestamppb.Timestamp{Nanos: -1}}} {
		if _, err := parseUsageRequest(bad); err == nil {
			t.Errorf("%v was taken", bad)
		}
	}
}

func TestOldUsageLeavesTheStore(t *testing.T) {
	r := newRig(t)
	r.usage.add(usageAccount{"root.a", "ann"}, usageSums{leased: resourceHours{1, 1}}, r.clock)
	for _, step := range []struct {
		after   time.Duration
		records int
	}{{0, 3}, {hoursKept + time.Hour, 2}, {daysKept, 1}} {
		r.wait(step.after)
		r.run(r.saveUsage)
		if records, err := store.Load[store.UsageRecord](r.store, store.Usage); err != nil || len(records) != step.records {
			t.Errorf("after %v more the store has %v, %v; want %d records", step.after, records, err, step.records)
		}
	}
}

func TestTooManyRowsCostTheOldestHoursAndNoneOfTheSum(t *testing.T) {
	const users, hours = 1000, maxUsageRows/1000 + 10
	var ledger usageLedger
	now := time.Date(2030, 1, 10, 0, 0, 0, 0, time.UTC)
	for user := range users {
		ledger.spread(usageAccount{"root.a", fmt.Sprint(user)}, usageSums{leased: resourceHours{cpu: hours}}, now, hours*time.Hour)
	}
	ledger.trim(now)
	entries, _, _ := ledger.between(now.Add(-hours*time.Hour), now)
	if got := (usageQuery{}).sum(entries).GetTotal().GetLeased().GetCpuHours(); ledger.hours.rows != maxUsageRows || !near(got, users*hours) {
		t.Errorf("%d rows of hours are kept, and the sum is %v", ledger.hours.rows, got)
	}
}
