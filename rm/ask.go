package rm

import (
	"cmp"
	"fmt"
	"strings"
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
	// placed counts the members of pending that are not settled, and backed those of a gang that wait only for the rest.
	placed, backed int64
	pending        []*placement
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
	k.Ask = m.wishOf(wish)
	k.App, k.Owner = a.share, k
	if err := m.scheduler.CheckSize(a.queue, k.Size); err != nil {
		m.tellRefusal(a, k.id, err.Error())
		return
	}
	a.asks[k.id] = k
	m.scheduler.SetWanted(&k.Ask, wanted)
	m.doubt(k)
}

// wishOf translates a checked ask for the scheduler.
func (m *Manager) wishOf(wish *api.Ask) fair.Ask {
	k := fair.Ask{Size: resource.FromProto(wish.GetSize()), Priority: wish.GetPriority(), Gang: wish.GetGang(), Master: wish.GetMaster()}
	p := wish.GetPlacement()
	if wish.GetNode() == "" && len(p.GetMust())+len(p.GetPrefer())+len(p.GetAvoid()) == 0 && !p.GetSpread() {
		return k
	}
	k.Placement = &fair.Placement{
		Must: mapAll(p.GetMust(), m.selectorOf), Prefer: mapAll(p.GetPrefer(), m.selectorOf), Avoid: mapAll(p.GetAvoid(), m.selectorOf),
		Wait: defaultPlacementWait, Spread: p.GetSpread(),
	}
	if p.GetWait() != nil {
		k.Placement.Wait = p.GetWait().AsDuration()
	}
	if name := wish.GetNode(); name != "" {
		k.Placement.Must = append(k.Placement.Must, m.selectorOf(&api.Selector{Key: hostKey, Values: []string{name}}))
	}
	return k
}

// selectorOf lets a node's id stand for its agent.
func (m *Manager) selectorOf(selector *api.Selector) fair.Selector {
	values := selector.GetValues()
	if strings.EqualFold(strings.TrimSpace(selector.GetKey()), hostKey) {
		values = mapAll(values, func(name string) string {
			if n := m.nodes.byID[strings.ToLower(strings.TrimSpace(name))]; n != nil {
				return n.agent.ID
			}
			return name
		})
	}
	return fair.Select(selector.GetKey(), values...)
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
	m.tell(k.app, notice{kind: closedNotice, closed: &api.AskClosed{Ask: k.id, Reason: m.lastWords(k)}})
	m.dropAsk(k)
}

func (m *Manager) dropAsk(k *ask) {
	m.unplaceAll(k)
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
