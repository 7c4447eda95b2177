package ledger

import (
	"math"
	"time"

	"github.com/sluice-scheduler/sluice/api"
	"github.com/sluice-scheduler/sluice/internal/list"
	"github.com/sluice-scheduler/sluice/internal/resource"
	"github.com/sluice-scheduler/sluice/rm/message"
	"github.com/sluice-scheduler/sluice/rm/store"
)

// recentLeasesKept is how many ended leases are remembered, besides the pinned ones. docs/reference/limits.md states it.
const recentLeasesKept = 100_000

// A handle finds a lease in the leaseTable, from when it is listed until it is forgotten. Indexes hold handles and not
// pointers, so the garbage collector does not walk them.
type handle uint32

// leaseKey finds a lease among its app's.
type leaseKey struct{ ask, index uint64 }

// leaseTable has every live lease, and the ended ones that are remembered.
type leaseTable struct {
	// Both are indexed by handle. A record is nil while a summary stands for it.
	slots   []slot
	records []*Lease
	free    []handle

	all        sequence[handle]
	lastSerial uint64

	// recent is a ring of the leases that were the last to end. oldest is zero until it is full.
	recent []summary
	oldest int
	apps   references[*App]
	nodes  references[*Node]
}

type slot struct {
	// serial is zero while the slot is free.
	serial uint64
	// summary is the lease's place in the ring, once it has one.
	summary uint32
}

// summary is an ended lease with no pointer in it. It says all there is to say of a plain lease that its owner released,
// which most are, so their records are let go.
type summary struct {
	serial                uint64
	handle                handle
	app, node             reference
	index                 uint32
	ask                   uint64
	milliCPU, memMiB      int64
	grantedAt, releasedAt int64
}

func (t *leaseTable) init() { t.all.serialOf = func(h handle) uint64 { return t.slots[h].serial } }

func (t *leaseTable) add(l *Lease) {
	if last := len(t.free) - 1; last >= 0 {
		l.handle, t.free = t.free[last], t.free[:last]
	} else {
		l.handle = handle(len(t.slots))
		t.slots, t.records = append(t.slots, slot{}), append(t.records, nil)
	}
	t.lastSerial++
	t.slots[l.handle].serial, t.records[l.handle] = t.lastSerial, l
	t.all.add(t.lastSerial, l.handle)
	a := l.App
	if a.byKey == nil {
		a.byKey = map[leaseKey]handle{}
	}
	a.byKey[leaseKey{l.Ask, uint64(l.Index)}] = l.handle
	a.leases.add(t.lastSerial, l.handle)
}

func (t *leaseTable) remove(h handle, a *App, key leaseKey) {
	t.slots[h].serial, t.records[h] = 0, nil
	t.free = append(t.free, h)
	t.all.removed()
	delete(a.byKey, key)
	a.leases.removed()
	if a.leases.size == 0 {
		a.byKey = nil // A map keeps the room of all that it once held.
		a.forgetIfUnneeded()
	}
}

// keepRecent puts an ended lease in the ring, in the place of the oldest if that is full.
func (t *leaseTable) keepRecent(l *Lease, plain bool) {
	s := summary{
		serial: t.slots[l.handle].serial, handle: l.handle, ask: l.Ask, index: l.Index,
		app: t.apps.add(l.App, &l.App.reference), node: t.nodes.add(l.Node, &l.Node.reference),
	}
	if plain {
		s.milliCPU, s.memMiB = l.Shape.Size.MilliCPU, l.Shape.Size.MemMiB
		s.grantedAt, s.releasedAt = l.GrantedAt.UnixNano(), l.App.ledger.env.Now.UnixNano()
		t.records[l.handle] = nil
	}
	at := len(t.recent)
	if at < recentLeasesKept {
		t.recent = append(t.recent, s)
	} else {
		at = t.oldest
		t.oldest = (at + 1) % recentLeasesKept
		t.evict(&t.recent[at])
		t.recent[at] = s
	}
	t.slots[l.handle].summary = uint32(at)
}

func (t *leaseTable) evict(s *summary) {
	a := t.apps.drop(s.app)
	t.nodes.drop(s.node)
	switch l := t.records[s.handle]; {
	case t.slots[s.handle].serial != s.serial:
	case l == nil:
		t.remove(s.handle, a, leaseKey{s.ask, uint64(s.index)})
	case !l.Pinned:
		l.Forget()
	}
}

// get returns a lease's record. One that is made from a summary is kept, since the caller may add to it.
func (t *leaseTable) get(h handle) *Lease {
	if t.records[h] == nil {
		t.records[h] = t.read(h)
	}
	return t.records[h]
}

// read is get for a caller that changes nothing.
func (t *leaseTable) read(h handle) *Lease {
	if l := t.records[h]; l != nil {
		return l
	}
	s, l := &t.recent[t.slots[h].summary], new(Lease)
	t.outline(s, l)
	l.Shape = &message.Shape{Size: resource.Vector{MilliCPU: s.milliCPU, MemMiB: s.memMiB}}
	l.Ending, l.GrantedAt = releasedAt(time.Unix(0, s.releasedAt)), time.Unix(0, s.grantedAt)
	return l
}

// outline fills in whose the lease was, and where.
func (t *leaseTable) outline(s *summary, l *Lease) {
	l.App, l.Node = t.apps.items[s.app].value, t.nodes.items[s.node].value
	l.Of, l.On, l.Ask, l.Index, l.handle = &l.App.App, &l.Node.Node, s.ask, s.index, s.handle
}

// scan shows keep only an outline of a summarised lease, so that a long search allocates nothing.
func (t *leaseTable) scan(from *sequence[handle], page *Page, withEnded bool, keep func(*Lease) bool) []*Lease {
	outline := &Lease{Ending: &api.Ending{Cause: api.Ending_RELEASED}, Shape: new(message.Shape)}
	return list.Map(from.scan(page, func(h handle) bool {
		if l := t.records[h]; l != nil {
			return (withEnded || l.Live()) && keep(l)
		}
		if withEnded {
			t.outline(&t.recent[t.slots[h].summary], outline)
		}
		return withEnded && keep(outline)
	}), t.read)
}

// Lease finds a live or remembered lease by its id, or returns nil.
func (g *Ledger) Lease(text string) *Lease {
	if id, ok := message.ParseLeaseID(text); ok {
		if a := g.App(id.App); a != nil {
			return a.Lease(id.Ask, id.Index)
		}
	}
	return nil
}

// Leases returns a page of the leases that keep passes, in the order of their grants.
func (g *Ledger) Leases(page *Page, withEnded bool, keep func(*Lease) bool) []*Lease {
	return g.leases.scan(&g.leases.all, page, withEnded, keep)
}

// Lease finds one of the app's live or remembered leases, or returns nil.
func (a *App) Lease(ask uint64, index uint32) *Lease {
	if h, found := a.byKey[leaseKey{ask, uint64(index)}]; found {
		return a.ledger.leases.get(h)
	}
	return nil
}

// Leases is Ledger.Leases for one app.
func (a *App) Leases(page *Page, withEnded bool, keep func(*Lease) bool) []*Lease {
	return a.ledger.leases.scan(&a.leases, page, withEnded, keep)
}

// LiveLeases returns those that keep passes, in the order of their grants.
func (a *App) LiveLeases(keep func(*Lease) bool) []*Lease {
	if a.Held == 0 {
		return nil
	}
	return a.Leases(Whole(), false, keep)
}

// Holds reports whether a live lease of the app's matches.
func (a *App) Holds(match func(*Lease) bool) bool {
	return a.Held > 0 && len(a.Leases(&Page{Effort: math.MaxInt, Room: 1}, false, match)) > 0
}

// Listed counts the app's live and remembered leases.
func (a *App) Listed() int { return a.leases.size }

// Forget drops an ended lease, which is the job of whoever pinned it.
func (l *Lease) Forget() {
	a := l.App
	if l.Loss != nil {
		a.Losses--
		a.ledger.env.Store.Delete(store.Losses, l.ID())
	}
	a.ledger.leases.remove(l.handle, a, leaseKey{l.Ask, uint64(l.Index)})
}
