package rm

import (
	"cmp"
	"crypto/hmac"
	"crypto/sha256"
	"time"

	"connectrpc.com/connect"

	"github.com/sluice-scheduler/sluice/api"
	"github.com/sluice-scheduler/sluice/elastic"
	"github.com/sluice-scheduler/sluice/internal/nodelink"
	"github.com/sluice-scheduler/sluice/internal/resource"
	"github.com/sluice-scheduler/sluice/rm/store"
)

const nodeKeyBytes = 32

// admit checks who a joining node is. Its first join spends the secret, and binds the node's key.
func (m *Manager) admit(hello *nodelink.Hello) (*node, error) {
	n := m.nodes.byID[hello.GetNode()]
	digest := sha256.Sum256(hello.GetKey())
	switch {
	case n == nil || n.agent.ID != hello.GetAgent() || len(hello.GetKey()) != nodeKeyBytes:
	case n.keyDigest == nil && hmac.Equal(n.secret, hello.GetSecret()):
		n.secret, n.keyDigest = nil, digest[:]
		m.saveNode(n)
		return n, nil
	case hmac.Equal(n.keyDigest, digest[:]):
		return n, nil
	}
	return nil, refuse(connect.CodeUnauthenticated, "this manager did not start the node %.100q on the agent %.100q, or has given it up",
		hello.GetNode(), hello.GetAgent())
}

// join makes the books agree with a node's first report on a stream.
func (m *Manager) join(n *node, first *nodelink.Report) (*link, error) {
	hello := first.GetHello()
	if m.nodes.byID[n.id] != n {
		return nil, refuse(connect.CodeUnauthenticated, "the node %s has been given up", n.id)
	}
	if hello.GetEpoch() > m.store.Epoch {
		return nil, refuse(connect.CodeFailedPrecondition, "the node has seen epoch %d, and this manager has only %d", hello.GetEpoch(), m.store.Epoch)
	}
	m.dropLink(n)
	grantsSent := n.facts != nil
	n.link, n.facts = m.newLink(n, hello), m.factsOf(hello)
	m.order(n, order{kind: welcomeOrder, facts: n.facts})
	m.noteNode(api.Event_NODE_JOINED, n, n.facts.problem)

	m.usageJoined(n, first)
	m.catchUpReshapes(n, first)
	reported := make(map[*lease]*nodelink.Grant, len(hello.GetLeases()))
	for _, grant := range hello.GetLeases() {
		reported[m.leaseReported(n, grant)] = grant
	}
	for _, ended := range first.GetEnded() {
		m.endingReported(n, ended)
	}
	missing := m.ending(api.Ending_LOST, "node %s on %s had no record of it after the manager's restart", n.id, n.host)
	for _, l := range n.leases.where(everything) {
		if reported[l] == nil && !grantsSent {
			m.endLease(l, missing)
			continue
		}
		// The node keeps every ending until it is acknowledged, so what it lacks never reached it.
		if !l.agreesWith(reported[l]) {
			m.order(n, admissionOf(l))
		}
		if l.attempt != nil && l.attempt.stored {
			m.startAttempt(l)
		}
	}
	m.recallClaims(n, missing)
	m.confirmByHello(n, hello)
	for _, r := range n.reshapes {
		m.sendReshape(r)
	}

	var blocks []elastic.Block
	for _, b := range first.GetArrived() {
		blocks = append(blocks, blockOf(b))
	}
	n.devices = first.GetDevices()
	n.agent.Joined(blocks, hello.GetProblem() == "", hello.GetEnforcement() == "cgroup v1", m.now)
	m.expectNews(n)
	m.workersReady(n, first.GetReady())
	m.loadReported(n, first)
	m.settle(n.agent)
	m.announce(n)
	m.noteHeard(n)
	m.forgetReleased(n, hello.GetLeases())
	m.stoppingReported(n, first)
	m.consider(n.agent)
	m.timers.Set(&n.review, m.now)
	return n.link, nil
}

// agreesWith reports whether a node's record, if it has one, lacks nothing that a repeated grant would bring.
func (l *lease) agreesWith(record *nodelink.Grant) bool {
	return record != nil && record.GetQueue() == l.app.queue && record.GetMoved() == l.app.moved && record.GetTtl().AsDuration() == l.ttl &&
		record.GetPreemptAt() == nil && !l.underNotice()
}

func (m *Manager) announce(n *node) {
	if problem := n.facts.problem; problem != "" {
		m.log.Warn("a node takes no leases", "node", n.id, "host", n.host, "problem", problem)
		n.agent.problem, n.agent.problemAt, m.fleet.troubled = problem, m.now, n.agent
		m.timers.Set(&n.expiry, m.now.Add(unfitLifetime))
		return
	}
	m.log.Info("a node joined", "node", n.id, "host", n.host, "enforcement", n.facts.enforcement, "leases", n.leases.size())
	n.agent.problem = ""
	m.timers.Set(&n.expiry, time.Time{})
	if !n.facts.agentAuthenticates && !m.fleet.openAgentSeen {
		m.fleet.openAgentSeen = true
		m.log.Warn(openAgentsWarning, "host", n.host)
	}
}

// NodeKey returns the key that a node checks tokens with. It may be called from any goroutine.
func (m *Manager) NodeKey(node string) []byte {
	derive := hmac.New(sha256.New, m.key)
	derive.Write([]byte("lease tokens of " + node))
	return derive.Sum(nil)
}

func (m *Manager) factsOf(hello *nodelink.Hello) *nodeFacts {
	return &nodeFacts{
		url: hello.GetUrl(), certificate: hello.GetCertificateSha256(), tokenKey: m.NodeKey(hello.GetNode()), yarn: m.config.Yarn,
		enforcement: hello.GetEnforcement(), problem: hello.GetProblem(),
		agentAuthenticates: hello.GetAgentAuthenticates(), pid: hello.GetPid(), protocol: hello.GetProtocol(), socket: hello.GetSocket(),
		recalls: hello.GetRecalls(),
	}
}

func (m *Manager) report(n *node, from *link, r *nodelink.Report) {
	if n.link != from {
		return
	}
	if r.GetHurry() {
		m.hurry(from)
	}
	m.meters.noteStarts(r)
	for _, b := range r.GetArrived() {
		n.agent.Arrived(blockOf(b), m.now)
	}
	for _, answer := range r.GetReshaped() {
		m.reshapeAnswered(n, answer)
	}
	for _, ended := range r.GetEnded() {
		if m.endingReported(n, ended); ended.GetReturned() {
			m.workerReturned(n, ended.GetGrant().GetWorker().GetReturnsAs())
		}
	}
	for _, answer := range r.GetRecalled() {
		m.settleClaim(n, answer.GetLease(), cmp.Or(answer.GetEnding(), m.unrecorded(n.id)))
	}
	m.workersReady(n, r.GetReady())
	for _, id := range r.GetRenewed() {
		if l := m.liveOn(n, id); l != nil {
			m.setTTL(l, l.ttl)
		}
	}
	if len(r.GetDevices()) > 0 {
		n.devices = r.GetDevices()
	}
	for _, id := range r.GetKilled() {
		n.agent.WriteOff(id)
		m.expectNews(n)
	}
	m.loadReported(n, r)
	m.usageReported(n, r.GetUsage())
	m.stoppingReported(n, r)
	if len(r.GetKilled()) > 0 {
		m.shake(n.agent)
	} else {
		m.settle(n.agent)
	}
}

func (m *Manager) stoppingReported(n *node, r *nodelink.Report) {
	if r.GetStoppingIn() != nil {
		m.drainNode(n, drainBy(m.now.Add(r.GetStoppingIn().AsDuration()), "Mesos wants it off its agent"))
	}
}

func (m *Manager) left(n *node, from *link) {
	if n.link == from {
		m.dropLink(n)
		n.agent.Left()
		m.shake(n.agent)
		m.awaitReturn(n)
	}
}

// leaseReported returns the live lease that a node's record stands for, or has the node end it.
func (m *Manager) leaseReported(n *node, grant *nodelink.Grant) *lease {
	l := m.leases.byID[grant.GetLease()]
	if l == nil {
		l = m.adopt(n, grant)
	}
	n.noteIfSpent(grant.GetLease(), l)
	if l != nil && l.node == n && l.ending == nil {
		// A job's lease comes from the store, which may have missed its last change.
		if grant.GetVersion() > l.version || l.worker == nil && grant.GetWorker() != nil {
			m.correct(l, shapeOf(grant))
		}
		return l
	}
	ending := cmp.Or(n.released[grant.GetLease()], m.ending(api.Ending_RELEASED, "its owner no longer holds it"))
	if l != nil && l.node == n {
		ending = l.ending
	}
	m.order(n, order{kind: releaseOrder, id: grant.GetLease(), ending: ending})
	return nil
}

func (m *Manager) endingReported(n *node, ended *nodelink.Ended) {
	id := ended.GetGrant().GetLease()
	l := m.leases.byID[id]
	if l == nil {
		l = m.adopt(n, ended.GetGrant())
	}
	n.noteIfSpent(id, l)
	if n.released[id] != nil {
		delete(n.released, id)
		m.store.Delete(store.Released, id)
	}
	acknowledge := func() { m.order(n, order{kind: acknowledgeOrder, id: id}) }
	switch {
	case l == nil || l.node != n:
	case l.ending == nil:
		m.endLease(l, ended.GetEnding())
	case l.ending.GetCause() == api.Ending_RELEASED && l.attempt == nil:
		// The owner heard of the end from the node, and let go before this report came.
		l.ending = ended.GetEnding()
		l.app.noteEnding(l)
	}
	if l != nil && l.attempt != nil {
		m.confirmStopped(n, func(before *lease) bool { return before == l })
		m.whenStored(acknowledge)
	} else {
		acknowledge()
	}
}

// noteIfSpent follows the report of a lease, which the books may lack.
func (n *node) noteIfSpent(id string, booked *lease) {
	if booked == nil {
		if n.spent == nil {
			n.spent = map[string]bool{}
		}
		n.spent[id] = true
	}
}

// liveOn returns a live lease of a node's, or nil.
func (m *Manager) liveOn(n *node, id string) *lease {
	if l := m.leases.byID[id]; l != nil && l.node == n && l.live() {
		return l
	}
	return nil
}

func blockOf(b *nodelink.Block) elastic.Block {
	return elastic.Block{ID: b.GetId(), Size: resource.FromProto(b.GetSize()), Age: b.GetAge().AsDuration(), Ports: b.GetPorts()}
}
