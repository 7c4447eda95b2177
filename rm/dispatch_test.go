package rm

import (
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
