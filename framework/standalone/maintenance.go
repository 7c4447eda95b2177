package standalone

import (
	"net/http"
	"slices"
	"strings"
	"time"

	mesos "github.com/mesos/mesos-go/api/v1/lib"
	"github.com/mesos/mesos-go/api/v1/lib/allocator"
	"github.com/mesos/mesos-go/api/v1/lib/maintenance"
	"github.com/mesos/mesos-go/api/v1/lib/scheduler"
)

// notice is what one framework has been asked about one agent's maintenance.
type notice struct {
	offer      string // the outstanding inverse offer, if any
	quietUntil time.Time
	status     allocator.InverseOfferStatus
}

// is needs both the hostname and the address to match, as Mesos does.
func (a *agent) is(machine mesos.MachineID) bool {
	return strings.EqualFold(machine.GetHostname(), a.info.Hostname) && machine.GetIP() == loopback
}

// unavailability is nil unless the agent is in the schedule.
func (c *Cluster) unavailability(a *agent) *mesos.Unavailability {
	for _, window := range c.schedule.Windows {
		if slices.ContainsFunc(window.MachineIDs, a.is) {
			return &window.Unavailability
		}
	}
	return nil
}

func (c *Cluster) updateSchedule(schedule maintenance.Schedule) *refusal {
	if slices.ContainsFunc(schedule.Windows, func(w maintenance.Window) bool { return len(w.MachineIDs) == 0 }) {
		return refuse(http.StatusBadRequest, "List of machines in the maintenance window is empty")
	}
	var affected []*agent
	for _, c.schedule = range []maintenance.Schedule{c.schedule, schedule} {
		for _, a := range c.agents {
			if c.unavailability(a) != nil {
				affected = append(affected, a)
			}
		}
	}
	for _, a := range affected {
		c.rescindOn(a)
		clear(a.notices)
	}
	c.allocate()
	return nil
}

// rescindOn takes back an agent's offers and inverse offers.
func (c *Cluster) rescindOn(a *agent) {
	c.rescind(func(o *offer) bool { return o.agent == a })
	for f, n := range a.notices {
		if n.offer != "" {
			f.stream.send(&scheduler.Event{
				Type:                scheduler.Event_RESCIND_INVERSE_OFFER,
				RescindInverseOffer: &scheduler.Event_RescindInverseOffer{InverseOfferID: mesos.OfferID{Value: n.offer}},
			})
			n.offer = ""
		}
	}
}

// askToVacate sends inverse offers to the frameworks that hold anything, even an offer, on an agent in the schedule.
func (c *Cluster) askToVacate(a *agent) {
	window := c.unavailability(a)
	if window == nil || !a.active() {
		return
	}
	for _, h := range c.holdings(a) {
		f := h.claim.framework
		if a.notices[f] == nil {
			a.notices[f] = &notice{status: allocator.InverseOfferStatus{Status: allocator.InverseOfferStatus_UNKNOWN.Enum(), FrameworkID: *f.info.ID}}
		}
		n := a.notices[f]
		if f.stream == nil || n.offer != "" || c.cfg.clock.Now().Before(n.quietUntil) {
			continue
		}
		n.offer = c.nextOfferID()
		f.stream.send(&scheduler.Event{Type: scheduler.Event_INVERSE_OFFERS, InverseOffers: &scheduler.Event_InverseOffers{
			InverseOffers: []mesos.InverseOffer{{
				OfferID: mesos.OfferID{Value: n.offer}, URL: c.urlOf(a), FrameworkID: *f.info.ID, AgentID: a.info.ID, Unavailability: *window,
			}},
		}})
	}
}

// answer records an answer to inverse offers. Either kind only delays the next asking.
func (c *Cluster) answer(f *framework, ids []mesos.OfferID, status allocator.InverseOfferStatus_Status, filters *mesos.Filters) {
	now := c.cfg.clock.Now()
	for _, a := range c.agents {
		if n := a.notices[f]; n != nil && slices.Contains(ids, mesos.OfferID{Value: n.offer}) {
			n.offer, n.quietUntil = "", now.Add(refusalTime(filters))
			n.status.Status, n.status.Timestamp = &status, mesos.TimeInfo{Nanoseconds: now.UnixNano()}
		}
	}
}

func (c *Cluster) maintenanceStatus() (status maintenance.ClusterStatus) {
	for _, window := range c.schedule.Windows {
		for _, machine := range window.MachineIDs {
			entry := maintenance.ClusterStatus_DrainingMachine{ID: machine}
			if a := c.findAgent(func(a *agent) bool { return a.is(machine) }); a != nil {
				for _, n := range a.notices {
					entry.Statuses = append(entry.Statuses, n.status)
				}
			}
			status.DrainingMachines = append(status.DrainingMachines, entry)
		}
	}
	return status
}
