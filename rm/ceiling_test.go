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
