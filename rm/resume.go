package rm

import (
	"maps"
	"slices"
	"time"

	"connectrpc.com/connect"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/sluice-scheduler/sluice/api"
	"github.com/sluice-scheduler/sluice/internal/deadline"
	"github.com/sluice-scheduler/sluice/internal/nodelink"
	"github.com/sluice-scheduler/sluice/internal/resource"
	"github.com/sluice-scheduler/sluice/rm/fair"
	"github.com/sluice-scheduler/sluice/rm/store"
)

// attach gives an app a new stream, and makes the books agree with what its client holds.
func (m *Manager) attach(s *session, who applicant, hello *api.Hello) error {
	switch known := m.apps.byID[who.id]; {
	case known == nil:
	case known.job != nil:
		return refuse(connect.CodeFailedPrecondition, "this key names the detached job %s", known.id)
	case known.killed != nil:
		return refuse(connect.CodeFailedPrecondition, "the app %s has ended: %s", known.id, known.killed.GetMessage())
	}
	a, err := m.admitApp(who)
	if err != nil {
		return err
	}
	if a.session != nil {
		m.hangUp(a.session, notice{kind: hangUpNotice, err: refuse(connect.CodeAborted, "a newer stream has taken over the app %s", a.id)})
	}
	a.session, a.presented, s.app = s, true, a
	m.timers.Set(&a.grace, time.Time{})
	m.dropAsks(a)
	m.dropClaims(a)
	m.tell(a, notice{kind: welcomeNotice, welcome: &api.Welcome{
		App: a.id, User: a.user, Queue: a.queue, Grace: durationpb.New(m.config.ClientGrace), DevUser: m.config.DevUser,
	}})
	m.resume(a, hello)
	return nil
}

func (m *Manager) resume(a *app, hello *api.Hello) {
	held := make(map[string]*api.HeldLease, len(hello.GetHeld()))
	for _, claim := range hello.GetHeld() {
		held[claim.GetId()] = claim
		m.checkClaim(a, claim)
	}
	resumed := make(map[uint64]*api.ResumedAsk, len(hello.GetAsks()))
	for _, r := range hello.GetAsks() {
		resumed[r.GetAsk().GetId()] = r
	}
	for _, l := range a.leases.where((*lease).live) {
		r := resumed[l.ask]
		switch {
		case held[l.id] != nil:
			if held[l.id].GetVersion() < l.version {
				m.tell(a, changeNotice(l))
			}
		case l.cut != nil && held[l.cut.from] != nil && held[l.cut.from].GetVersion() < l.cut.version:
			m.tell(a, changeNotice(l))
		case r != nil && l.index >= r.GetNextIndex() && stillWanted(r) > 0 && l.answers(r.GetAsk()) > 0:
			r.Received += l.answers(r.GetAsk())
			m.tell(a, grantNotice(l))
		case l.tethered():
			m.release(l, m.ending(api.Ending_RELEASED, "its owner no longer holds it"))
		}
	}
	for _, l := range a.leases.where((*lease).underNotice) {
		m.tell(a, preemptionNotice(l))
	}
	for _, r := range hello.GetAsks() {
		id, wanted := r.GetAsk().GetId(), stillWanted(r)
		if a.lastAsk = max(a.lastAsk, id); wanted > 0 && a.asks[id] == nil {
			m.enterAsk(a, r.GetAsk(), wanted, r.GetNextIndex())
		}
	}
}

func stillWanted(r *api.ResumedAsk) int64 {
	if r.GetAsk().GetEachNode() {
		return 1
	}
	return askCount(r.GetAsk()) - int64(r.GetReceived())
}

// answers returns how many of an ask's leases this one stands for: none if the ask is another under the same id, and more after a merge.
func (s *shape) answers(wish *api.Ask) uint32 {
	switch size := resource.FromProto(wish.GetSize()); {
	case s.size == size || s.worker != nil:
		return 1
	case s.version > 0:
		return max(uint32(s.size.DominantShare(size)), 1)
	}
	return 0
}

// checkClaim tells a client if a lease that it presents has not survived, or waits for the node to say.
func (m *Manager) checkClaim(a *app, claim *api.HeldLease) {
	id := claim.GetId()
	l, n := m.leases.byID[id], m.nodes.byID[claim.GetNode()]
	switch owner, ask, index, _ := parseLeaseID(id); {
	case owner == a.id && l != nil:
		if !l.live() {
			m.tell(a, notice{kind: endedNotice, id: id, ending: l.ending})
		}
	case id == leaseID(a.id, ask, index) && n != nil && (n.facts == nil || n.facts.recalls) && a.claims[id] == nil:
		if a.claims == nil {
			a.claims = map[string]*node{}
		}
		if n.claims == nil {
			n.claims = map[string]*app{}
		}
		a.claims[id], n.claims[id] = n, a
		m.order(n, order{kind: recallOrder, id: id})
	default:
		m.tell(a, notice{kind: endedNotice, id: id, ending: m.unrecorded(claim.GetNode())})
	}
}

func (m *Manager) unrecorded(node string) *api.Ending {
	return m.ending(api.Ending_LOST, "neither the manager nor the node %.100q has a record of it", node)
}

func (a *app) dropClaim(id string) {
	if n := a.claims[id]; n != nil {
		delete(n.claims, id)
		delete(a.claims, id)
	}
}

func (m *Manager) dropClaims(a *app) {
	for id := range a.claims {
		a.dropClaim(id)
	}
}

// recallClaims asks a node about the claims that its first report has left standing.
// An earlier manager may have acknowledged their endings, and died before their owners heard.
func (m *Manager) recallClaims(n *node, missing *api.Ending) {
	if !n.facts.recalls {
		m.settleClaims(n, missing)
	}
	for _, id := range slices.Sorted(maps.Keys(n.claims)) {
		m.order(n, order{kind: recallOrder, id: id})
	}
}

// settleClaims ends the claims on a node that can say no more.
func (m *Manager) settleClaims(n *node, ending *api.Ending) {
	for _, id := range slices.Sorted(maps.Keys(n.claims)) {
		m.settleClaim(n, id, ending)
	}
}

func (m *Manager) settleClaim(n *node, id string, ending *api.Ending) {
	if a := n.claims[id]; a != nil {
		a.dropClaim(id)
		m.tell(a, notice{kind: endedNotice, id: id, ending: ending})
	}
}

// adopt books a lease of an earlier manager's from its node's record. It returns nil if nobody wants it.
func (m *Manager) adopt(n *node, grant *nodelink.Grant) *lease {
	id, ttl := grant.GetLease(), grant.GetTtl().AsDuration()
	owner, _, _, wellFormed := parseLeaseID(id)
	queue, err := fair.QueuePath(grant.GetQueue())
	known := m.apps.byID[owner]
	// A detached lease that is not on the books was never stored, so it never started.
	if !wellFormed || err != nil || grant.GetDetached() || n.released[id] != nil {
		return nil
	}
	if grant.GetWorker().GetIdle() {
		l := m.idleLease(n, grant)
		if l != nil {
			m.charge(l)
		}
		return l
	}
	if known != nil && (known.killed != nil || known.job != nil || known.presented && ttl == 0 && known.claims[id] != n) {
		return nil
	}
	a := m.openApp(identity{id: owner, user: grant.GetUser(), name: grant.GetAppName()}, queue)
	if grant.GetMoved() && !a.moved {
		_ = m.moveApp(a, queue, true) // Forced, it cannot fail.
	}
	claimed := a.claims[id] != nil
	a.dropClaim(id)
	l := recordedLease(a, n, grant)
	a.startedAt = deadline.Earliest(a.startedAt, l.grantedAt)
	m.charge(l)
	// Both clocks start afresh: the manager's downtime uses up no client's time.
	m.setTTL(l, ttl)
	if ttl == 0 && a.session == nil {
		m.timers.Set(&a.grace, m.now.Add(m.config.ClientGrace))
	}
	if claimed && l.version > 0 {
		m.tell(a, changeNotice(l))
	}
	if l.underNotice() {
		m.tell(a, preemptionNotice(l))
	}
	if k := a.asks[l.ask]; k != nil && k.each != nil {
		m.markCovered(k, n.agent)
	}
	return l
}

func recordedLease(a *app, n *node, grant *nodelink.Grant) *lease {
	l := &lease{id: grant.GetLease(), app: a, node: n, master: grant.GetMaster(), shape: shapeOf(grant), grantedAt: grant.GetGrantedAt().AsTime()}
	_, l.ask, l.index, _ = parseLeaseID(l.id)
	return l
}

// rememberReleased keeps a lease that lives by its ttl from coming back, should the manager die before its node has heard.
func (m *Manager) rememberReleased(l *lease, ending *api.Ending) {
	l.node.noteReleased(l.id, ending)
	m.store.Put(store.Released, l.id, &store.ReleasedRecord{Node: l.node.id, Ending: ending})
}

func (n *node) noteReleased(id string, ending *api.Ending) {
	if n.released == nil {
		n.released = map[string]*api.Ending{}
	}
	n.released[id] = ending
}

// forgetReleased drops the records of the leases that a node no longer has.
func (m *Manager) forgetReleased(n *node, has []*nodelink.Grant) {
	if len(n.released) == 0 {
		return
	}
	before := n.released
	n.released = nil
	for _, grant := range has {
		if ending := before[grant.GetLease()]; ending != nil {
			n.noteReleased(grant.GetLease(), ending)
			delete(before, grant.GetLease())
		}
	}
	for _, id := range slices.Sorted(maps.Keys(before)) {
		m.store.Delete(store.Released, id)
	}
}

// charge books a lease that the scheduler did not place.
func (m *Manager) charge(l *lease) {
	l.era = l.node.agent.Adopt(l.size)
	l.charge = m.scheduler.Charge(l.app.share, l.node.agent.slot, l.size, l.master)
	m.book(l)
}
