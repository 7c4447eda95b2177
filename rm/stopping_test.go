package rm

import (
	"testing"
	"time"

	"github.com/sluice-scheduler/sluice/api"
	"github.com/sluice-scheduler/sluice/internal/nodelink"
)

func TestAPreemptedCopyStartsAgainOnlyOnceItsNodeHasStoppedIt(t *testing.T) {
	for name, restart := range map[string]bool{"one manager": false, "across a restart": true} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			id := r.submit("preempted", &api.SubmitRequest{}).id
			r.grow()
			first := r.starts[0]
			r.cutLink()
			r.run(func() { r.release(r.leases.byID[first], r.ending(api.Ending_PREEMPTED, "its room was taken")) })
			if restart {
				r.restart()
			}
			// The node has yet to hear, and then to answer.
			for _, then := range []func(){func() { r.wait(time.Minute) }, func() { r.rejoin() }} {
				if then(); !r.apps.byID[id].isLive() || r.scheduler.Waiting() > 0 || len(r.starts) > 1 {
					t.Fatalf("after the starts %v, the job is %v", r.starts, r.describeApp(r.apps.byID[id], 1))
				}
			}
			r.send(&nodelink.Report{Ended: []*nodelink.Ended{{Grant: &nodelink.Grant{Lease: first}, Ending: r.leases.byID[first].ending}}})
			if r.scheduler.Waiting() == 0 && len(r.starts) == 1 {
				t.Fatal("the copy is not tried again")
			}
		})
	}
}

func TestAnIDThatANodeHasSpentIsNotGrantedThereAgain(t *testing.T) {
	r, _, unheard := withLeases(t, askFor(1, 1))
	r.restart()
	s := r.connect(&api.Hello{Asks: []*api.ResumedAsk{{Ask: askFor(1, 1)}}})
	r.rejoin()
	if granted := heard(s).GetGranted(); len(granted) != 1 || granted[0].GetId() == unheard[0].GetId() {
		t.Fatalf("the node was told to end %s, and the client is granted %v", unheard[0].GetId(), granted)
	}
}
