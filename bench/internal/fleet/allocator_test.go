package fleet

import (
	"fmt"
	"math"
	"testing"

	mesos "github.com/mesos/mesos-go/api/v1/lib"
	"github.com/mesos/mesos-go/api/v1/lib/scheduler"
	"github.com/mesos/mesos-go/api/v1/lib/scheduler/calls"

	"github.com/sluice-scheduler/sluice/internal/mailbox"
)

func (m *master) join(name string) *framework {
	return m.subscribe(&scheduler.Call_Subscribe{FrameworkInfo: &mesos.FrameworkInfo{Name: name, Roles: []string{name}}}, mailbox.New[*scheduler.Event]())
}

// The example of the DRF paper (Ghodsi and others, 2011, section 4.1).
func TestSharesAreThoseOfDominantResourceFairness(t *testing.T) {
	m := newMaster(Alike(1, 9000, 18<<10))
	a, b := m.join("a"), m.join("b")
	sizes := map[*framework]amount{a: {milliCPU: 1000, memMiB: 4 << 10}, b: {milliCPU: 3000, memMiB: 1 << 10}}
	for range 5 {
		m.allocate()
		for id, o := range m.offers {
			launch := calls.OpLaunch(mesos.TaskInfo{TaskID: mesos.TaskID{Value: id}, Resources: sizes[o.to].wire(nil)})
			m.accept(o.to, calls.Accept(calls.OfferOperations{launch}.WithOffers(mesos.OfferID{Value: id})).With(calls.RefuseSeconds(0)).Accept)
		}
	}
	if len(a.tasks) != 3 || len(b.tasks) != 2 || math.Abs(m.share(a.Tasks)-m.share(b.Tasks)) > 1e-9 {
		t.Errorf("a has %d tasks and b %d; want 3 and 2, at equal shares", len(a.tasks), len(b.tasks))
	}
}

func TestOffersCountAsSharesAndHeedFilters(t *testing.T) {
	m := newMaster(Alike(10, 1000, 1024))
	a, b := m.join("a"), m.join("b")
	round := func(want string, refuser *framework) {
		t.Helper()
		m.allocate()
		if got := fmt.Sprint(a.Offered.MilliCPU/1000, b.Offered.MilliCPU/1000); got != want {
			t.Fatalf("the offers are of %s agents; want %s", got, want)
		}
		for id, o := range m.offers {
			if on, held := m.withdraw(o.to, id); o.to == refuser {
				refuser.refuse(on, held, nil)
			}
		}
	}
	round("5 5", nil)
	b.suppressed = true
	round("10 0", a)
	round("0 0", nil)
	m.revive(b)
	round("0 10", nil)
	m.revive(a)
	round("5 5", nil)
}
