package fleet

import (
	"cmp"
	"maps"
	"math/rand/v2"
	"slices"
	"strconv"
	"time"

	mesos "github.com/mesos/mesos-go/api/v1/lib"
	"github.com/mesos/mesos-go/api/v1/lib/scheduler"

	"github.com/sluice-scheduler/sluice/internal/nudge"
)

// Mesos's defaults. An offer needs either of the least amounts.
const (
	allocationInterval, heartbeatInterval = time.Second, 15 * time.Second
	leastMilliCPU, leastMemMiB            = 10, 32
)

type offer struct {
	holding
	to *framework
}

// filter hides any subset of what was refused.
type filter struct {
	refused amount
	until   time.Time
}

// keepTime allocates at each interval and after a REVIVE. As in Mesos, revivals that pile up share one round.
func (m *master) keepTime() {
	rounds, heartbeats := time.Tick(allocationInterval), time.Tick(heartbeatInterval)
	for {
		next := m.allocate
		select {
		case <-rounds:
		case <-m.revived:
		case <-heartbeats:
			next = m.beat
		}
		m.locked(next)
	}
}

func (m *master) beat() {
	for _, f := range m.frameworks {
		f.send(&scheduler.Event{Type: scheduler.Event_HEARTBEAT})
	}
}

// allocate takes the agents in random order. All that is free on one goes to the framework with the lowest dominant
// share that does not filter it, and counts towards that share at once. Equals go by how many offers they have had.
func (m *master) allocate() {
	active := slices.DeleteFunc(slices.Collect(maps.Values(m.frameworks)), func(f *framework) bool { return f.stream == nil || f.suppressed })
	if len(active) == 0 {
		return
	}
	made, now := map[*framework][]mesos.Offer{}, time.Now()
	for _, i := range rand.Perm(len(m.agents)) {
		a := m.agents[i]
		if a.free.milliCPU < leastMilliCPU && a.free.memMiB < leastMemMiB {
			continue
		}
		slices.SortFunc(active, func(f, g *framework) int {
			return cmp.Or(
				cmp.Compare(m.share(f.Offered, f.Tasks, f.Overhead), m.share(g.Offered, g.Tasks, g.Overhead)),
				cmp.Compare(f.offersMade, g.offersMade), cmp.Compare(f.role, g.role))
		})
		if first := slices.IndexFunc(active, func(f *framework) bool { return !f.filters(a, now) }); first >= 0 {
			made[active[first]] = append(made[active[first]], m.makeOffer(active[first], a))
		}
	}
	for f, offers := range made {
		f.send(&scheduler.Event{Type: scheduler.Event_OFFERS, Offers: &scheduler.Event_Offers{Offers: offers}})
	}
}

func (m *master) share(meters ...Meter) float64 {
	var cpu, mem, gpus float64
	for _, meter := range meters {
		cpu, mem, gpus = cpu+float64(meter.MilliCPU), mem+float64(meter.MemMiB), gpus+float64(meter.GPUs)
	}
	return max(cpu/float64(m.total.milliCPU), mem/float64(m.total.memMiB), gpus/float64(max(m.total.gpus, 1)))
}

func (f *framework) filters(a *agent, now time.Time) bool {
	if len(f.refusals[a]) == 0 {
		return false
	}
	f.refusals[a] = slices.DeleteFunc(f.refusals[a], func(r filter) bool { return now.After(r.until) })
	return slices.ContainsFunc(f.refusals[a], func(r filter) bool { return r.refused.contains(a.free) })
}

func (m *master) makeOffer(f *framework, a *agent) mesos.Offer {
	m.serial++
	f.offersMade++
	id, o := "O"+strconv.Itoa(m.serial), &offer{hold(a, &f.Offered, a.free), f}
	m.offers[id] = o
	to := &mesos.Resource_AllocationInfo{Role: &f.role}
	return mesos.Offer{
		ID: mesos.OfferID{Value: id}, FrameworkID: f.id, AgentID: *a.info.ID, Hostname: a.info.Hostname,
		Resources: o.wire(to), Attributes: a.info.Attributes, AllocationInfo: to,
	}
}

// withdraw ends an offer, and returns its agent, or nil if the framework has no such offer, and what it held.
func (m *master) withdraw(f *framework, id string) (*agent, amount) {
	o := m.offers[id]
	if o == nil || o.to != f {
		return nil, amount{}
	}
	delete(m.offers, id)
	defer o.release()
	return o.agent, o.amount
}

func (f *framework) refuse(a *agent, refused amount, filters *mesos.Filters) {
	if wait := time.Duration(filters.GetRefuseSeconds() * float64(time.Second)); wait > 0 && a != nil {
		f.refusals[a] = append(f.refusals[a], filter{refused, time.Now().Add(max(wait, allocationInterval))})
	}
}

func (m *master) revive(f *framework) {
	f.suppressed = false
	clear(f.refusals)
	nudge.Send(m.revived)
}
