package rm

import (
	"testing"

	"github.com/sluice-scheduler/sluice/api"
	"github.com/sluice-scheduler/sluice/elastic"
	"github.com/sluice-scheduler/sluice/internal/nodelink"
	"github.com/sluice-scheduler/sluice/internal/resource"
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
