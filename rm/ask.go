package rm

import (
	"cmp"
	"fmt"
	"time"

	"github.com/sluice-scheduler/sluice/api"
	"github.com/sluice-scheduler/sluice/internal/resource"
	"github.com/sluice-scheduler/sluice/rm/fair"
)

// ask is unfinished while it is in its app's asks.
type ask struct {
	fair.Ask
	app       *app
	id        uint64
	ttl       time.Duration
	since     time.Time
	nextIndex uint32
	// placed counts the members of pending that are not settled.
	placed  int64
	pending []*placement
}

// missing counts the leases not yet granted.
func (k *ask) missing() int64 { return k.Wanted() + k.placed }

// enterAsk starts an ask on its way, or tells the app why not.
func (m *Manager) enterAsk(a *app, wish *api.Ask, wanted int64, nextIndex uint32) {
	if err := checkAsk(wish); err != nil {
		m.tellRefusal(a, wish.GetId(), err.Error())
		return
	}
	if len(a.asks) >= maxAsksPerApp {
		m.tellRefusal(a, wish.GetId(), fmt.Sprintf("the app has %d unfinished asks, which is the limit", maxAsksPerApp))
		return
	}
	k := &ask{app: a, id: wish.GetId(), ttl: wish.GetTtl().AsDuration(), since: m.now, nextIndex: nextIndex}
	k.Ask = fair.Ask{
		App: a.share, Size: resource.FromProto(wish.GetSize()), Priority: wish.GetPriority(),
		Node: m.agentName(wish.GetNode()), Owner: k,
	}
	a.asks[k.id] = k
	m.scheduler.SetWanted(&k.Ask, wanted)
	m.doubt(k)
}

func (m *Manager) refuseAsk(k *ask, reason string) {
	m.dropAsk(k)
	m.tellRefusal(k.app, k.id, reason)
	m.finishIfIdle(k.app)
}

func (m *Manager) tellRefusal(a *app, id uint64, reason string) {
	a.failure = cmp.Or(a.failure, reason)
	m.tell(a, notice{kind: closedNotice, closed: &api.AskClosed{Ask: id, Refused: true, Reason: reason}})
}

func (m *Manager) withdraw(k *ask) {
	m.tell(k.app, notice{kind: closedNotice, closed: &api.AskClosed{Ask: k.id, Reason: m.explain(k)}})
	m.dropAsk(k)
}

func (m *Manager) dropAsk(k *ask) {
	for _, p := range k.pending {
		if !p.settled {
			m.unplace(p)
		}
	}
	if k.Wanted() > 0 {
		m.scheduler.SetWanted(&k.Ask, 0)
	}
	delete(k.app.asks, k.id)
	delete(m.fleet.doubted, k)
}

func (m *Manager) dropAsks(a *app) {
	for _, k := range a.asks {
		m.dropAsk(k)
	}
}
