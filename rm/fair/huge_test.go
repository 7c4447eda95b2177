package fair

import (
	"fmt"
	"runtime"
	"testing"
	"time"

	"github.com/sluice-scheduler/sluice/internal/resource"
)

func TestHugeValues(t *testing.T) {
	huge := vector(resource.MaxAmount, resource.MaxAmount)
	policy := preempting()
	for path, weight := range map[string]float64{"root.heavy": 1e300, "root.half": 1e300, "root.light": 1e-300, "root.idle": 0} {
		policy.with(path, func(q *Settings) { q.Weight = weight })
	}
	policy.with("root.half", func(q *Settings) { q.Max = Bound{EveryDimension: {25, true}} })
	policy.with("root.heavy", func(q *Settings) { q.Max = Bound{"cpus": {Value: 1e300}} })
	w := newWorld(t, policy)
	for range 10_000 {
		w.addNode(huge)
	}
	idle, light := w.want("root.idle", huge, 1e6), w.want("root.light", huge, 1e6)
	half, heavy := w.want("root.half", huge, 1e6), w.want("root.heavy", huge, 7000)
	gang := w.submit(&Ask{App: w.addApp("root.gang", "bob", "gang"), Size: huge, Gang: true}, 1e6)
	w.pass(4 * time.Second)
	w.checkShares()
	if got := [...]int{w.held(half), w.held(heavy), w.held(light), w.held(idle), w.held(gang)}; got != [...]int{2500, 7000, 500, 0, 0} || w.notices > 0 {
		t.Errorf("they hold %v, with %d notices", got, w.notices)
	}
}

func TestAMillionLeases(t *testing.T) {
	const leases = 1_000_000
	w, size := newWorld(t, preempting()), vector(1<<26, 1<<26)
	for range 1000 {
		w.addNode(size.Times(leases / 1000))
	}
	w.want("root.hog", size, leases)
	for ask, l := w.s.Next(); ask != nil; ask, l = w.s.Next() {
		l.Owner = ask
	}
	starved := w.want("root.starved", size, leases)
	for range 3 {
		w.now = w.now.Add(time.Second)
		w.s.Advance(w.now)
	}
	// One review does a bounded part of the work.
	if notices := len(w.s.TakeEffects().Notices); w.s.root.used != w.s.total || notices == 0 || notices > leases/100 || notices != len(starved.holds()) {
		t.Errorf("%v of %v is leased; %d notices make room for %d", w.s.root.used, w.s.total, notices, len(starved.holds()))
	}
}

// Each review tries every master that waits, and a queue for each user is the default.
func TestWaitingMastersCostNoMoreAmongManyQueues(t *testing.T) {
	const users, appsEach = 1000, 11
	w := newWorld(t, queues{})
	w.addNode(vector(2000*users, 2048*users))
	for i := range users * appsEach {
		user := fmt.Sprint("user", i%users)
		w.submit(&Ask{App: w.addApp(UserQueue(user), user, "app"), Size: vector(1000, 1024), Master: true}, 1)
	}
	serve := func() {
		for ask, l := w.s.Next(); ask != nil; ask, l = w.s.Next() {
			l.Owner = ask
		}
	}
	serve()
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	w.s.Advance(w.now.Add(2 * reviewInterval))
	serve()
	runtime.ReadMemStats(&after)
	waiting := uint64(w.s.Waiting())
	if each := (after.TotalAlloc - before.TotalAlloc) / max(waiting, 1); waiting != users*(appsEach-1) || each > 2048 {
		t.Errorf("%d masters wait, and a review takes %d bytes for each", waiting, each)
	}
}
