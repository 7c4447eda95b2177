package rm

import (
	"slices"
	"testing"

	"golang.org/x/time/rate"

	"github.com/sluice-scheduler/sluice/api"
	"github.com/sluice-scheduler/sluice/internal/nodelink"
)

// overworked returns a manager with no prompt message to spare, whose node holds room for a lease more than its app has.
func overworked(t *testing.T, hurries bool) (*rig, *session) {
	r, s, leases := withLeases(t, askFor(1, 2))
	r.hello.Hurries = hurries
	r.rejoin()
	r.request(s, &api.SessionRequest{Release: []string{leases[1].GetId()}})
	r.linkPace = rate.NewLimiter(0, 0)
	return r, s
}

func TestABusyManagerHoldsPlainOrdersUntilTheyAreNeeded(t *testing.T) {
	for name, need := range map[string]func(*rig){
		"a second passes":  func(r *rig) { r.wait(longestHold) },
		"the node hurries": func(r *rig) { r.send(&nodelink.Report{Hurry: true}) },
		"another order presses": func(r *rig) {
			r.run(func() { r.order(r.nodes.byID[r.hello.GetNode()], order{kind: retireOrder}) })
		},
	} {
		r, s := overworked(t, true)
		if r.request(s, &api.SessionRequest{Asks: []*api.Ask{askFor(2, 1)}}); len(heard(s).GetGranted()) != 1 || len(r.grants) != 1 {
			t.Fatalf("the client has no grant, or the node has %d", len(r.grants))
		}
		if need(r); len(r.grants) != 2 {
			t.Errorf("when %s the node has %d grants", name, len(r.grants))
		}
	}
}

func TestSomeOrdersAreNeverHeld(t *testing.T) {
	withTTL := askFor(2, 1)
	withTTL.Ttl = minute
	for name, c := range map[string]struct {
		hurries, hurried bool
		ask              *api.Ask
	}{
		"for an older node":         {false, false, askFor(2, 1)},
		"for a node that is called": {true, true, askFor(2, 1)},
		"of a lease with a ttl":     {true, false, withTTL},
	} {
		r, s := overworked(t, c.hurries)
		r.send(&nodelink.Report{Hurry: c.hurried})
		if r.request(s, &api.SessionRequest{Asks: []*api.Ask{c.ask}}); len(r.grants) != 2 {
			t.Errorf("the grant %s was held", name)
		}
	}
	r, s := overworked(t, true)
	if r.run(func() { r.killApp(s.app, r.ending(api.Ending_KILLED, "killed")) }); len(r.grants) != 0 {
		t.Error("a kill was held")
	}
}

func TestALeaseReleasedWhileItsGrantIsHeldIsOnlyNamed(t *testing.T) {
	for protocol, want := range map[uint32][]orderKind{1: {grantOrder, releaseOrder}, nodelink.PassedSince: {passedOrder}} {
		r, s := overworked(t, true)
		r.hello.Protocol = protocol
		r.rejoin()
		r.request(s, &api.SessionRequest{Asks: []*api.Ask{askFor(2, 1)}})
		id := heard(s).GetGranted()[0].GetId()
		r.request(s, &api.SessionRequest{Release: []string{id}})
		if got := mapAll(r.stream.batch, func(o order) orderKind { return o.kind }); !slices.Equal(got, want) {
			t.Errorf("for protocol %d the orders held are %v", protocol, got)
		}
		if r.wait(longestHold); len(r.grants) != 1 || !r.spent[id] {
			t.Errorf("a node of protocol %d has %d leases, or no word of %s", protocol, len(r.grants), id)
		}
	}
}

func TestALeaseThatItsNodeKnowsIsReleasedInFull(t *testing.T) {
	r, s := overworked(t, true)
	r.request(s, &api.SessionRequest{Asks: []*api.Ask{askFor(2, 1)}})
	id := heard(s).GetGranted()[0].GetId()
	r.wait(longestHold)
	// Whatever is held in the same place now is not its first grant.
	r.run(func() { r.stream.batch = append(r.stream.batch, admissionOf(r.leases.byID[id])) })
	r.request(s, &api.SessionRequest{Release: []string{id}})
	if r.wait(longestHold); r.grants[id] != nil {
		t.Error("the node still has it")
	}
}

func TestABusyManagerGathersOnlyThePartsOfAnAsk(t *testing.T) {
	r, s := overworked(t, true)
	r.grantPace = rate.NewLimiter(0, 0)
	l := s.app.leases.where((*lease).live)[0]
	tell := func(moreFollow bool) {
		news := grantNotice(l)
		news.moreFollow = moreFollow
		r.run(func() { r.tell(s.app, news) })
	}
	heard(s)
	if tell(true); heard(s) != nil {
		t.Error("a part was not held")
	}
	if r.wait(grantHold); len(heard(s).GetGranted()) != 1 {
		t.Error("a part was held for too long")
	}
	tell(true)
	if tell(false); len(heard(s).GetGranted()) != 2 {
		t.Error("the last part was held")
	}
}
