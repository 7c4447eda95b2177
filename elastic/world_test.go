package elastic

import (
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/sluice-scheduler/sluice/internal/resource"
	"github.com/sluice-scheduler/sluice/offers"
)

const tick = 10 * time.Millisecond

var testConfig = Config{Linger: time.Second, BlockAge: 20 * time.Second, Prefix: "x"}

func vector(milliCPU, memMiB int64) resource.Vector {
	return resource.Vector{MilliCPU: milliCPU, MemMiB: memMiB}
}

type lease struct {
	size    resource.Vector
	era     Era
	granted bool
}

// world is one agent under a Cluster, with a Mesos that takes a tick to do anything.
// It keeps its own books, and checks the invariants that hold at every step.
type world struct {
	t       *testing.T
	cluster *Cluster
	agent   *Agent
	now     time.Time
	size    resource.Vector

	wanted []resource.Vector
	leases []*lease

	// tasks has every block that Mesos counts; arrived has the time at which each reached the node.
	tasks           map[string]resource.Vector
	arrived         map[string]time.Time
	inFlight        []string
	started, joined bool
	suppressed      bool
	nextOffer       time.Time
	offered         int
	revives         []time.Time
	launched        int
}

func newWorld(t *testing.T, size resource.Vector) *world {
	w := &world{
		t: t, cluster: New(testConfig), now: time.Unix(1e9, 0), size: size, suppressed: true,
		tasks: map[string]resource.Vector{}, arrived: map[string]time.Time{},
	}
	w.agent = w.cluster.AddAgent("agent", nil)
	w.cluster.Subscribed()
	return w
}

func (w *world) held(keep func(id string) bool) (sum resource.Vector) {
	for id, size := range w.tasks {
		if keep == nil || keep(id) {
			sum = sum.Add(size)
		}
	}
	return sum
}

func (w *world) load(grantedOnly bool) (sum resource.Vector) {
	for _, l := range w.leases {
		if l.granted || !grantedOnly {
			sum = sum.Add(l.size)
		}
	}
	return sum
}

func (w *world) hasArrived(id string) bool { return !w.arrived[id].IsZero() }

func (w *world) ask(size resource.Vector, count int) {
	w.wanted = append(w.wanted, slices.Repeat([]resource.Vector{size}, count)...)
	w.cluster.LookAgain()
}

func (w *world) release(i int) {
	if l := w.leases[i]; l.granted {
		w.agent.Release(l.size, l.era, w.now)
	} else {
		w.agent.Unplace(l.size, l.era, w.now)
	}
	w.leases = slices.Delete(w.leases, i, i+1)
}

func (w *world) run(span time.Duration) {
	for end := w.now.Add(span); w.now.Before(end); {
		w.step()
	}
}

func (w *world) step() {
	w.now = w.now.Add(tick)
	w.deliver()
	offer := w.offer()
	w.cluster.Advance(w.now)
	w.wanted = slices.DeleteFunc(w.wanted, func(size resource.Vector) bool {
		room := w.agent.Room()
		fits := size.Fits(room.Held.Add(room.Offered).Beyond(w.agent.load))
		if fits {
			w.leases = append(w.leases, &lease{size: size, era: w.agent.Place(size)})
		}
		return fits
	})
	for _, l := range w.leases {
		l.granted = l.granted || w.agent.Grant(l.size)
	}
	w.apply(w.cluster.Step(w.now, len(w.wanted) > 0), offer)

	granted, there := w.load(true), w.held(w.hasArrived)
	if !granted.Fits(there) {
		w.t.Fatalf("not backed: %v is granted on %v", granted, there)
	}
	if !w.held(nil).Add(Overhead).Fits(w.size) {
		w.t.Fatalf("%v is held of %v", w.held(nil), w.size)
	}
	for id, since := range w.arrived {
		if w.now.Sub(since) >= testConfig.BlockAge && w.load(false).Add(w.tasks[id]).Fits(there) && w.tasks[id].Get(resource.GPUs) == 0 {
			w.t.Fatalf("not neighbourly: the old block %v is kept, with %v of %v in use", w.tasks[id], w.load(false), there)
		}
	}
}

func (w *world) deliver() {
	if w.started && !w.joined {
		w.joined = true
		w.agent.Joined(nil, true, false, w.now)
	}
	for _, id := range w.inFlight {
		w.arrived[id] = w.now
		w.agent.Arrived(Block{ID: id, Size: w.tasks[id]}, w.now)
	}
	w.inFlight = nil
}

func (w *world) offer() (id string) {
	free := w.size.Sub(w.held(nil))
	if w.started {
		free = free.Sub(Overhead)
	}
	if w.suppressed || w.now.Before(w.nextOffer) || free.IsZero() {
		return ""
	}
	w.offered++
	w.nextOffer = w.now.Add(time.Second)
	offer := offers.Offer{ID: strconv.Itoa(w.offered), Agent: "agent", Role: "r", Ports: []offers.PortRange{{First: 1, Last: 9}}}
	for name, amount := range free.All {
		offer.Parts = append(offer.Parts, offers.Part{Name: name, Amount: amount})
	}
	w.cluster.Offer(offer)
	return offer.ID
}

func (w *world) apply(effects Effects, offer string) {
	answered := effects.Declines
	for _, accept := range effects.Accepts {
		answered = append(answered, accept.Offers...)
		w.started = w.started || accept.Node != nil
		for _, block := range accept.Blocks {
			w.tasks[block.ID], w.inFlight = offers.Sum(block.Parts), append(w.inFlight, block.ID)
			w.launched++
		}
	}
	if offer != "" && !slices.Equal(answered, []string{offer}) {
		w.t.Fatalf("the offer %s got the answers %v", offer, answered)
	}
	for _, retire := range effects.Retires {
		delete(w.tasks, retire.Block)
		delete(w.arrived, retire.Block)
		w.cluster.LookAgain()
	}
	if effects.Revive {
		if n := len(w.revives); n > 0 && w.now.Sub(w.revives[n-1]) < reviveInterval {
			w.t.Fatalf("two revives within %v", w.now.Sub(w.revives[n-1]))
		}
		w.revives, w.nextOffer = append(w.revives, w.now), w.now
	}
	w.suppressed = effects.Suppress || w.suppressed && !effects.Revive
}

func (w *world) wantHeld(want resource.Vector) {
	w.t.Helper()
	if got := w.held(nil); got != want {
		w.t.Fatalf("%v is held; want %v", got, want)
	}
}
