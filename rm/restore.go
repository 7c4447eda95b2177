package rm

import (
	"cmp"
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/sluice-scheduler/sluice/api"
	"github.com/sluice-scheduler/sluice/internal/resource"
	"github.com/sluice-scheduler/sluice/rm/store"
)

// restore reads the nodes, pools and jobs of earlier managers. Other leases come back with their nodes' reports.
func (m *Manager) restore() error {
	nodes, nodesErr := store.Load[store.NodeRecord](m.store, store.Nodes)
	jobs, jobsErr := store.Load[store.JobRecord](m.store, store.Jobs)
	attempts, attemptsErr := store.Load[store.AttemptRecord](m.store, store.Attempts)
	pools, poolsErr := store.Load[store.PoolRecord](m.store, store.Pools)
	if err := errors.Join(nodesErr, jobsErr, attemptsErr, poolsErr); err != nil {
		return err
	}
	for _, id := range slices.Sorted(maps.Keys(nodes)) {
		record := nodes[id]
		n := m.addNode(id, m.agentFor(record.GetAgent(), record.GetHost()), record.GetExecutor())
		n.keyDigest = record.GetKeySha256()
		n.agent.Expect(id)
		m.awaitReturn(n)
	}
	for _, id := range slices.Sorted(maps.Keys(pools)) {
		if p := m.addPool(id, pools[id].GetOwner(), pools[id].GetSpec()); !p.spec.GetShared() {
			m.crewFor(p, p.owner)
		}
	}
	leasesOf := map[string][]*lease{}
	for id, record := range attempts {
		if owner, askID, index, _ := parseLeaseID(id); jobs[owner] == nil {
			m.store.Delete(store.Attempts, id)
		} else {
			leasesOf[owner] = append(leasesOf[owner], m.storedLease(id, askID, index, record))
		}
	}
	oldestFirst := slices.SortedFunc(maps.Keys(jobs), func(a, b string) int {
		return jobs[a].GetStartedAt().AsTime().Compare(jobs[b].GetStartedAt().AsTime())
	})
	for _, id := range oldestFirst {
		m.restoreJob(id, jobs[id], leasesOf[id])
	}
	return nil
}

func (m *Manager) storedLease(id string, ask uint64, index uint32, record *store.AttemptRecord) *lease {
	l := &lease{
		id: id, ask: ask, index: index, node: m.nodes.byID[record.GetNode()], grantedAt: record.GetGrantedAt().AsTime(),
		attempt: &attempt{Attempt: record.GetAttempt(), stored: true}, ending: record.GetEnding(),
		shape: &shape{size: resource.FromProto(record.GetSize()), devices: record.GetDevices(), ports: record.GetPorts()},
	}
	if l.node == nil {
		l.node = &node{id: record.GetNode(), host: record.GetHost()}
		l.ending = cmp.Or(l.ending, m.ending(api.Ending_LOST, "node %s on %s is gone", l.node.id, l.node.host))
	}
	return l
}

func (m *Manager) restoreJob(id string, record *store.JobRecord, leases []*lease) {
	a := m.openApp(identity{id: id, user: record.GetUser(), name: record.GetRequest().GetApp().GetName()}, record.GetQueue())
	j := &job{app: a, request: record.GetRequest()}
	a.job, a.startedAt = j, record.GetStartedAt().AsTime()
	slices.SortFunc(leases, func(x, y *lease) int { return cmp.Compare(x.index, y.index) })
	latest := map[uint32]*lease{}
	for _, l := range leases {
		if l.app = a; l.size.IsZero() {
			l.size = resource.FromProto(j.request.GetSize())
		}
		latest[l.attempt.GetCopy()] = l
		j.unstarted, j.nextIndex = max(j.unstarted, l.attempt.GetCopy()+1), l.index+1
		if l.live() {
			m.charge(l)
		} else {
			m.list(l)
		}
	}
	for _, l := range leases {
		if !l.live() && latest[l.attempt.GetCopy()] == l {
			j.score(l)
		}
	}
	if record.GetState() == api.App_KILLED {
		a.killed = &api.Ending{Cause: api.Ending_KILLED, Message: record.GetMessage(), At: record.GetEndedAt()}
	}
	switch {
	case record.GetEndedAt() != nil:
		a.failure = record.GetMessage()
		m.closeApp(a, record.GetEndedAt().AsTime())
		m.rememberJob(a)
	case a.killed != nil:
		m.windUp(a, (*lease).live, a.killed)
	default:
		// On the loop, since asking may involve Mesos.
		m.post(func() {
			m.refill(j)
			m.finishIfIdle(a)
		})
	}
}

// recoveryWindow is ample for a node that is up to find a restarted manager.
const recoveryWindow = 10 * time.Second

// recovering reports whether an id that is unknown now may yet turn up in a node's report.
func (m *Manager) recovering() bool {
	unheard := func(n *node) bool { return n.facts == nil && n.keyDigest != nil }
	return m.now.Sub(m.startedAt) < recoveryWindow && len(m.nodes.where(unheard)) > 0
}
