package standalone

import (
	"cmp"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"time"

	mesos "github.com/mesos/mesos-go/api/v1/lib"
	"github.com/mesos/mesos-go/api/v1/lib/scheduler"
)

// claim is one framework under one of its roles: the unit that offers go to.
type claim struct {
	framework  *framework
	role       string
	suppressed bool
	held       quantities // offered or used
	offersMade int        // breaks ties, so that equals take turns
	filters    map[*agent][]filter
}

// filter hides any subset of what was refused.
type filter struct {
	refused bundle
	until   time.Time
}

// holding is resources on one agent charged to one claim, by an offer, a task or an executor.
type holding struct {
	claim     *claim
	agent     *agent
	resources bundle
}

func hold(cl *claim, a *agent, resources bundle) holding {
	a.free = a.free.minus(resources)
	cl.held.add(resources, +1)
	return holding{cl, a, resources}
}

// release frees the resources. A second call does nothing.
func (h *holding) release() {
	h.agent.free = h.agent.free.plus(h.resources)
	h.claim.held.add(h.resources, -1)
	h.resources = nil
}

type offer struct {
	id string
	holding
}

func (c *Cluster) allocatePeriodically() {
	c.allocate()
	c.tick = c.after(c.cfg.AllocationInterval, c.allocatePeriodically)
}

// allocate offers all that is free on each agent to whoever is furthest below a fair share and will have it.
// Agents go in random order, so under a quota it is chance that picks the agent whose offer gets the headroom.
func (c *Cluster) allocate() {
	made := map[*framework][]mesos.Offer{}
	for _, i := range rand.Perm(len(c.agents)) {
		a := c.agents[i]
		if !a.active() || len(a.free) == 0 {
			continue
		}
		for _, cl := range c.claimsByShare() {
			if resources := c.withinQuota(cl.role, a.free.offerableTo(cl.role)); cl.wants(a, resources, c.cfg.clock.Now()) {
				made[cl.framework] = append(made[cl.framework], c.makeOffer(cl, a, resources))
			}
		}
	}
	for f, offers := range made {
		f.stream.send(&scheduler.Event{Type: scheduler.Event_OFFERS, Offers: &scheduler.Event_Offers{Offers: offers}})
	}
	for _, a := range c.agents {
		c.askToVacate(a)
	}
}

// claimsByShare orders the active claims by dominant resource fairness: first among roles, then within each.
func (c *Cluster) claimsByShare() []*claim {
	var active []*claim
	roleHeld, roleOffers := map[string]quantities{}, map[string]int{}
	for _, f := range c.frameworks {
		for role, cl := range f.claims {
			if roleHeld[role] == nil {
				roleHeld[role] = quantities{}
			}
			for name, held := range cl.held {
				roleHeld[role][name] += held
			}
			roleOffers[role] += cl.offersMade
			if f.stream != nil && !cl.suppressed {
				active = append(active, cl)
			}
		}
	}
	slices.SortFunc(active, func(a, b *claim) int {
		return cmp.Or(
			cmp.Compare(c.dominantShare(roleHeld[a.role]), c.dominantShare(roleHeld[b.role])),
			cmp.Compare(roleOffers[a.role], roleOffers[b.role]),
			strings.Compare(a.role, b.role),
			cmp.Compare(c.dominantShare(a.held), c.dominantShare(b.held)),
			cmp.Compare(a.offersMade, b.offersMade),
			strings.Compare(a.framework.id, b.framework.id),
		)
	})
	return active
}

func (c *Cluster) dominantShare(held quantities) (share float64) {
	for name, total := range c.capacity {
		if total > 0 {
			share = max(share, float64(held[name])/float64(total))
		}
	}
	return share
}

func (cl *claim) wants(a *agent, resources bundle, now time.Time) bool {
	// Mesos keeps agents with GPUs for the frameworks that say they can use them.
	if a.total.scalar("gpus") > 0 && !capable(&cl.framework.info, mesos.FrameworkInfo_Capability_GPU_RESOURCES) {
		return false
	}
	if a.remote && !capable(&cl.framework.info, mesos.FrameworkInfo_Capability_REGION_AWARE) {
		return false
	}
	cl.filters[a] = slices.DeleteFunc(cl.filters[a], func(f filter) bool { return !now.Before(f.until) })
	return len(resources) > 0 && cl.bigEnough(resources) &&
		!slices.ContainsFunc(cl.filters[a], func(f filter) bool { return f.refused.contains(resources) })
}

// bigEnough applies min_allocatable_resources: the framework's own for this role, else Mesos's default.
func (cl *claim) bigEnough(resources bundle) bool {
	own := cl.framework.info.OfferFilters[cl.role].MinAllocatableResources
	if own == nil {
		return resources.scalar("cpus") >= thousandths(0.01) || resources.scalar("mem") >= thousandths(32)
	}
	return len(own.Quantities) == 0 || slices.ContainsFunc(own.Quantities, func(q mesos.OfferFilters_ResourceQuantities) bool {
		for name, least := range q.Quantities {
			if resources.scalar(name) < thousandths(least.Value) {
				return false
			}
		}
		return true
	})
}

// setSuppressed follows a new list of suppressed roles. Leaving that list counts as a REVIVE.
func (cl *claim) setSuppressed(suppressed bool) {
	if cl.suppressed && !suppressed {
		clear(cl.filters)
	}
	cl.suppressed = suppressed
}

func (c *Cluster) nextOfferID() string {
	c.offersMade++
	return fmt.Sprintf("%s-O%d", c.id, c.offersMade-1)
}

func (c *Cluster) urlOf(a *agent) *mesos.URL {
	scheme := "http"
	if c.cfg.TLS != nil {
		scheme = "https"
	}
	return &mesos.URL{
		Scheme:  scheme,
		Address: mesos.Address{Hostname: &a.info.Hostname, IP: new(loopback), Port: a.info.GetPort()},
		Path:    new("/slave(1)"),
	}
}

func (c *Cluster) makeOffer(cl *claim, a *agent, resources bundle) mesos.Offer {
	o := &offer{c.nextOfferID(), hold(cl, a, resources)}
	c.offers[o.id] = o
	cl.offersMade++
	wire := mesos.Offer{
		ID:             mesos.OfferID{Value: o.id},
		FrameworkID:    *cl.framework.info.ID,
		AgentID:        *a.info.ID,
		Hostname:       a.info.Hostname,
		URL:            c.urlOf(a),
		Unavailability: c.unavailability(a),
		Resources:      resources.wire(cl.role),
		Attributes:     a.info.Attributes,
		AllocationInfo: &mesos.Resource_AllocationInfo{Role: &cl.role},
	}
	if !capable(&cl.framework.info, mesos.FrameworkInfo_Capability_RESERVATION_REFINEMENT) {
		beforeRefinement(wire.Resources)
	}
	for _, ct := range a.containers {
		if ct.framework == cl.framework && !ct.bare {
			wire.ExecutorIDs = append(wire.ExecutorIDs, ct.info.ExecutorID)
		}
	}
	return wire
}

// withdraw ends an offer and returns what it held, which is free again.
func (c *Cluster) withdraw(o *offer) bundle {
	resources := o.resources
	o.release()
	delete(c.offers, o.id)
	return resources
}

func (c *Cluster) rescind(match func(*offer) bool) (count int) {
	for _, o := range sortedByKey(c.offers) {
		if match(o) {
			c.withdraw(o)
			o.claim.framework.stream.send(&scheduler.Event{
				Type:    scheduler.Event_RESCIND,
				Rescind: &scheduler.Event_Rescind{OfferID: mesos.OfferID{Value: o.id}},
			})
			count++
		}
	}
	return count
}

func (c *Cluster) decline(f *framework, call *scheduler.Call_Decline) {
	for _, id := range call.OfferIDs {
		if o := c.offers[id.Value]; o != nil && o.claim.framework == f {
			c.addFilter(o.claim, o.agent, c.withdraw(o), call.Filters)
		}
	}
}

func (c *Cluster) addFilter(cl *claim, a *agent, refused bundle, filters *mesos.Filters) {
	if wait := refusalTime(filters); wait > 0 && len(refused) > 0 {
		until := c.cfg.clock.Now().Add(max(wait, c.cfg.AllocationInterval))
		cl.filters[a] = append(cl.filters[a], filter{refused, until})
	}
}

func refusalTime(filters *mesos.Filters) time.Duration {
	if wait := filters.GetRefuseSeconds(); wait >= 0 {
		return seconds(wait)
	}
	return seconds(mesos.Default_Filters_RefuseSeconds)
}
