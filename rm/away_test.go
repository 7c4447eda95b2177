package rm

import (
	"testing"
	"time"

	"github.com/sluice-scheduler/sluice/internal/resource"
	"github.com/sluice-scheduler/sluice/rm/fair"
)

func TestAnAgentThatIsAwayCountsInNoShareButIsWaitedFor(t *testing.T) {
	r := newRig(t)
	large := AgentInfo{ID: "large", Host: "large", Size: resource.Vector{MilliCPU: 16000, MemMiB: 8192}}
	for _, away := range []bool{true, false, true} {
		large.Away = away
		r.wait(time.Second)
		r.Events().Agents([]AgentInfo{testAgent, large}, r.clock, nil)
		r.run()
		want := testAgent.Size
		if !away {
			want = want.Add(large.Size)
		}
		if reason := r.neverFits(&fair.Ask{Size: oneCPU.Times(10)}, 1); r.scheduler.Total() != want || reason != "" {
			t.Errorf("away=%v: the total is %v, not %v, or an ask is refused: %s", away, r.scheduler.Total(), want, reason)
		}
	}
	r.Events().Agents([]AgentInfo{testAgent}, r.clock, nil)
	if r.run(); r.fleet.total != testAgent.Size || !r.fleet.away.IsZero() {
		t.Errorf("with the agent gone, the total is %v, and %v is away", r.fleet.total, r.fleet.away)
	}
}
