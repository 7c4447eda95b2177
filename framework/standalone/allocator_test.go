package standalone

import (
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	mesos "github.com/mesos/mesos-go/api/v1/lib"
	"github.com/mesos/mesos-go/api/v1/lib/scheduler"
)

// brief writes resources in the syntax of an agent's flag.
func brief(resources []mesos.Resource) string {
	var parts []string
	for _, r := range resources {
		name := r.Name
		if role := r.ReservationRole(); r.IsReserved("") {
			name += "(" + role + ")"
		}
		value := plainValue(mesos.Attribute{Type: r.GetType(), Scalar: r.Scalar, Ranges: r.Ranges, Set: r.Set})
		parts = append(parts, fmt.Sprint(name, ":", value))
	}
	return strings.Join(parts, ";")
}

func TestFrameworksShareByDominantResource(t *testing.T) {
	// One framework's task takes 14% of the memory and the other's 33% of the cpus, so the first launches twice as many.
	for _, roles := range [][2]string{{"a", "b"}, {"shared", "shared"}} {
		tc := startCluster(t, Config{Agents: []Agent{{Hostname: "a", Resources: "cpus:9;mem:18432"}}})
		memHeavy, cpuHeavy := tc.join("one", frameworkInfo(roles[0])), tc.join("two", frameworkInfo(roles[1]))
		sizes := map[*testScheduler]string{memHeavy: "cpus:0.5;mem:2560", cpuHeavy: "cpus:3;mem:1024"}
		for turn, s := range []*testScheduler{memHeavy, cpuHeavy, memHeavy, memHeavy, cpuHeavy, memHeavy} {
			id := fmt.Sprint("t", turn)
			s.accept(s.offer(), commandTask(id, sizes[s], "exec sleep 600"))
			s.update(id, mesos.TASK_RUNNING)
			tc.clock.advance(time.Second)
		}
		equal(t, "used", fmt.Sprint(tc.slaves()[0]["used_resources"]), "map[cpus:8 disk:0 gpus:0 mem:12288]")
	}
}

func TestEqualFrameworksTakeTurns(t *testing.T) {
	tc := startCluster(t, Config{})
	first, second := tc.join("one", frameworkInfo("r")), tc.join("two", frameworkInfo("r"))
	for _, s := range []*testScheduler{first, second, first, second} {
		offer := s.offer()
		equal(t, "offered to", offer.FrameworkID, *s.info.ID)
		s.accept(offer)
		tc.clock.advance(time.Second)
	}
}

func TestReservationsGoToTheirRoleAndItsDescendants(t *testing.T) {
	tc := startCluster(t, Config{Agents: []Agent{{Hostname: "a", Resources: "cpus:1;cpus(eng):2;mem:0;ports:[]"}}})
	s := tc.join("p", frameworkInfo("eng/ml", "engineering"), "eng/ml")
	equal(t, "to an outsider", brief(s.offer().Resources), "cpus:1")
	offer := s.revive()
	equal(t, "to a child", offer.AllocationInfo.GetRole()+" "+brief(offer.Resources), "eng/ml cpus(eng):2")
	s.launch(offer)

	old := tc.join("p", mesos.FrameworkInfo{User: "u", Name: "old", Role: new("eng")})
	offer = old.offer()
	equal(t, "old format", fmt.Sprint(offer.Resources[0].GetRole(), len(offer.Resources[0].Reservations)), "eng0")
	old.launch(offer, commandTask("t", "cpus(eng):2", "true"))
	old.update("t", mesos.TASK_RUNNING)
	old.update("t", mesos.TASK_FINISHED)
	old.launch(offer, commandTask("t", "cpus(eng):2", "true"))
	old.update("t", mesos.TASK_LOST) // DROPPED needs PARTITION_AWARE
}

func TestScrapsAndGPUsAreWithheld(t *testing.T) {
	tc := startCluster(t, Config{Agents: []Agent{
		{Hostname: "scraps", Resources: "cpus:0.009;mem:31"}, {Hostname: "gpu", Resources: "cpus:1;mem:64;gpus:1"},
	}})
	s := tc.join("p", frameworkInfo("r"))
	s.quiet()

	s.info.Principal = new("p")
	update := func() {
		s.send(&scheduler.Call{Type: scheduler.Call_UPDATE_FRAMEWORK, FrameworkID: s.info.ID,
			UpdateFramework: &scheduler.Call_UpdateFramework{FrameworkInfo: s.info}}, http.StatusOK)
		tc.clock.advance(time.Second)
	}
	s.info.Capabilities = append(s.info.Capabilities, mesos.FrameworkInfo_Capability{Type: mesos.FrameworkInfo_Capability_GPU_RESOURCES})
	update()
	equal(t, "with GPU_RESOURCES", s.offer().Hostname, "gpu")
	s.info.OfferFilters = map[string]mesos.OfferFilters{"r": {MinAllocatableResources: &mesos.OfferFilters_MinAllocatableResources{}}}
	update()
	equal(t, "with no minimum", s.offer().Hostname, "scraps")
}

func TestFilterHidesOnlyWhatWasRefused(t *testing.T) {
	tc := startCluster(t, Config{})
	s := tc.join("p", frameworkInfo("r"))
	e, _ := s.run(placeholder("t", "cpus:1"))
	refuse := func(offer mesos.Offer) {
		s.call(&scheduler.Call{Type: scheduler.Call_DECLINE, Decline: &scheduler.Call_Decline{
			OfferIDs: []mesos.OfferID{offer.ID}, Filters: &mesos.Filters{RefuseSeconds: new(1e300)},
		}})
		tc.clock.advance(time.Minute)
		s.quiet()
	}
	refuse(s.revive())
	e.report("t", mesos.TASK_FINISHED)
	s.update("t", mesos.TASK_FINISHED)
	tc.clock.advance(time.Second)
	refuse(s.offer())
	equal(t, "after REVIVE", brief(s.revive().Resources), "cpus:3.9;mem:960;ports:[31000-31009]")
}

func TestTickRunsOnTheWallClock(t *testing.T) {
	c, err := Start(Config{Dir: t.TempDir(), Agents: []Agent{{Hostname: "a"}}, AllocationInterval: time.Millisecond})
	check(t, err)
	defer func() { check(t, c.Close()) }()
	s := (&testCluster{Cluster: c, t: t}).join("p", frameworkInfo("r"))
	first := s.offer()
	s.accept(first)
	equal(t, "offered again", brief(s.offer().Resources), brief(first.Resources))
}
