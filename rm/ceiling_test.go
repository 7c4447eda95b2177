package rm

import (
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/sluice-scheduler/sluice/api"
	"github.com/sluice-scheduler/sluice/elastic"
	"github.com/sluice-scheduler/sluice/internal/nodelink"
	"github.com/sluice-scheduler/sluice/internal/resource"
	"github.com/sluice-scheduler/sluice/offers"
	"github.com/sluice-scheduler/sluice/rm/store"
)

func TestABlockCountsAgainstTheCeilingUntilMesosLetsGoOfIt(t *testing.T) {
	for name, lose := range map[string]func(*rig, Task){
		"reported killed": func(r *rig, block Task) { r.send(&nodelink.Report{Killed: []string{block.ID}}) },
		"not in a hello":  func(r *rig, _ Task) { clear(r.blocks); r.rejoin() },
	} {
		t.Run(name, func(t *testing.T) {
			r := scaledRig(t, Scaling{Ceiling: resource.Vector{MilliCPU: 2000}})
			s := r.connect(nil)
			r.request(s, &api.SessionRequest{Asks: []*api.Ask{askFor(1, 1)}})
			launch := r.offer()
			r.receive(launch)
			block, before := Task{launch.Blocks[0].ID, launch.Agent}, r.cluster.Committed()
			r.request(s, &api.SessionRequest{Goodbye: true})
			if lose(r, block); r.cluster.Committed() != before {
				t.Fatalf("%v counts, and Mesos still has %v", r.cluster.Committed(), before)
			}
			r.Events().Update(Update{Task: block, State: TaskEnded})
			if r.run(); r.cluster.Committed() != elastic.Overhead {
				t.Fatalf("%v still counts", r.cluster.Committed())
			}
		})
	}
}

func TestAnExecutorCountsAgainstTheCeilingUntilItHasExited(t *testing.T) {
	for _, news := range []string{"before its anchor's end", "after it", "never"} {
		t.Run(news, func(t *testing.T) {
			r := scaledRig(t, Scaling{Ceiling: resource.Vector{MilliCPU: 2000}})
			r.request(r.connect(nil), &api.SessionRequest{Asks: []*api.Ask{askFor(1, 1)}})
			r.grow()
			n, want := r.nodes.byID[r.hello.GetNode()], elastic.ExecutorSize
			if news == "before its anchor's end" {
				r.Events().Exited(n.id)
				want = resource.Vector{}
			}
			r.Events().Update(Update{Task: n.anchor(), State: TaskEnded})
			if r.run(); r.cluster.Committed() != want {
				t.Fatalf("%v counts; want %v", r.cluster.Committed(), want)
			}
			if news == "never" {
				r.wait(exitPatience)
			} else {
				r.Events().Exited(n.id)
			}
			if r.run(); !r.cluster.Committed().IsZero() {
				t.Fatalf("%v still counts", r.cluster.Committed())
			}
		})
	}
}

// underCeiling returns a rig whose node has one lease, in the block that it also returns.
func underCeiling(t *testing.T) (*rig, *session, Task) {
	r := scaledRig(t, Scaling{Ceiling: resource.Vector{MilliCPU: 5000}})
	s := r.connect(nil)
	r.request(s, &api.SessionRequest{Asks: []*api.Ask{askFor(1, 1)}})
	launch := r.offer()
	r.receive(launch)
	return r, s, Task{launch.Blocks[0].ID, launch.Agent}
}

func (r *rig) update(task Task, state TaskState) {
	r.Events().Update(Update{Task: task, State: state})
	r.run()
}

func (r *rig) wantCommitted(when string, milliCPU int64) {
	r.t.Helper()
	if got := r.cluster.Committed().MilliCPU; got != milliCPU {
		r.t.Fatalf("%s, %dm of CPU count against the ceiling; want %dm", when, got, milliCPU)
	}
}

// launchesElsewhere reports whether the offer of a second agent is used.
func (r *rig) launchesElsewhere() bool {
	r.offers++
	r.launches = nil
	r.Events().Offers([]offers.Offer{offerOf(strconv.Itoa(r.offers), "other", testAgent.Size)})
	r.run()
	return len(r.launches) > 0
}

func TestARetiredBlockCountsWhileItsAgentIsUnreachable(t *testing.T) {
	r, s, block := underCeiling(t)
	r.request(s, &api.SessionRequest{Goodbye: true})
	if r.wait(2 * time.Second); len(r.blocks) > 0 {
		t.Fatalf("the node still has %v", r.blocks)
	}
	r.update(block, TaskUnreachable)
	r.wantCommitted("while the agent is away", 1110)
	r.update(block, TaskAlive)
	r.wantCommitted("when it is back", 1110)
	r.update(block, TaskEnded)
	r.wantCommitted("after the block's end", 110)
}

func TestANodeThatReportsLateCountsAsItsWholeAgent(t *testing.T) {
	r, _, _ := underCeiling(t)
	r.restart()
	r.update(r.node().anchor(), TaskAlive)
	s := r.connect(nil)
	r.request(s, &api.SessionRequest{Asks: []*api.Ask{askFor(2, 1)}})
	r.wait(2 * recoveryWindow)
	r.wantCommitted("before the report", testAgent.Size.MilliCPU)
	if r.launchesElsewhere() {
		t.Fatal("1110m were added to what may be 4110m, under a ceiling of 5000m")
	}
	if why := r.describeApp(s.app, 1).GetWaiting()[0]; why.GetCause() != api.AskWaiting_CEILING || !strings.Contains(why.GetReason(), "whole agents of 1 nodes") {
		t.Errorf("the ask waits so: %v", why)
	}
	r.rejoin()
	r.wantCommitted("after it", 1110)
}

func TestAnUnlistedAgentsSizeComesFromTheStore(t *testing.T) {
	r, _, _ := underCeiling(t)
	r.check(r.store.Close())
	s, err := store.Open(r.path)
	r.check(err)
	r.Manager, err = New(r.config, s, nil, r.key)
	r.check(err)
	r.wantCommitted("before any word from Mesos", testAgent.Size.MilliCPU)
}

func TestABlockThatOnlyMesosKnowsCountsUntilItArrivesOrEnds(t *testing.T) {
	for name, want := range map[string]int64{"arrives": 2110, "ends": 1110} {
		t.Run(name, func(t *testing.T) {
			r, _, known := underCeiling(t)
			r.restart()
			r.rejoin()
			r.wantCommitted("before Mesos has answered", testAgent.Size.MilliCPU)
			unknown := Task{r.node().id + ".late", testAgent.ID}
			for _, task := range []Task{r.node().anchor(), known, unknown} {
				r.update(task, TaskAlive)
			}
			r.wantCommitted("with a block on its way", testAgent.Size.MilliCPU)
			if name == "arrives" {
				r.send(&nodelink.Report{Arrived: []*nodelink.Block{{Id: unknown.ID, Size: oneCPU.Proto()}}})
			} else {
				r.update(unknown, TaskEnded)
			}
			r.wantCommitted("afterwards", want)
		})
	}
}

func TestNothingIsAddedUnderACeilingWhileAStrayTaskLives(t *testing.T) {
	r := scaledRig(t, Scaling{Ceiling: resource.Vector{MilliCPU: 5000}})
	stray := Task{"node-forgotten.1", testAgent.ID}
	r.update(stray, TaskAlive)
	r.request(r.connect(nil), &api.SessionRequest{Asks: []*api.Ask{askFor(1, 1)}})
	if r.launchesElsewhere() || !slices.Contains(r.kills, stray) {
		t.Fatalf("the launches are %v, and the kills %v", r.launches, r.kills)
	}
	if r.update(stray, TaskEnded); !r.launchesElsewhere() {
		t.Error("nothing was launched after its end")
	}
}

func TestANodeThatIsGivenUpCountsUntilItHasExited(t *testing.T) {
	r, _, _ := underCeiling(t)
	r.cutLink()
	r.wait(r.config.NodeCutoff + cutoffMargin)
	if r.wantCommitted("while it is being killed", 1110); r.node() != nil {
		t.Fatal("the node was not given up")
	}
	r.Events().Exited(r.hello.GetNode())
	r.run()
	r.wantCommitted("after its exit", 0)
}
