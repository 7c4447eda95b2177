package fair

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/sluice-scheduler/sluice/internal/resource"
)

func vector(milliCPU, memMiB int64) resource.Vector {
	return resource.Vector{MilliCPU: milliCPU, MemMiB: memMiB}
}

func oneNode(size resource.Vector) *Scheduler {
	s := New()
	s.SetTotal(size)
	s.SetRoom(s.AddNode(nil), Room{Held: size})
	return s
}

func want(s *Scheduler, queue string, size resource.Vector, count int64) *Ask {
	ask := &Ask{App: s.AddApp(queue), Size: size}
	s.SetWanted(ask, count)
	return ask
}

func drain(s *Scheduler) map[*Ask]int {
	placed := map[*Ask]int{}
	for ask, _ := s.Next(); ask != nil; ask, _ = s.Next() {
		placed[ask]++
	}
	return placed
}

func TestExampleOfTheDRFPaper(t *testing.T) {
	s := oneNode(vector(9000, 18<<10))
	a, b := want(s, "root.a", vector(1000, 4<<10), 100), want(s, "root.b", vector(3000, 1<<10), 100)
	if placed := drain(s); placed[a] != 3 || placed[b] != 2 {
		t.Errorf("got %d and %d tasks; want 3 and 2", placed[a], placed[b])
	}
}

func TestWeightsApplyAtEveryLevel(t *testing.T) {
	s := oneNode(vector(120_000, 0))
	s.SetWeight("root.a", 3)
	s.SetWeight("root.a.x", 2)
	s.SetWeight("root.idle", 100)
	s.SetWeight("root.spare", 0)
	cpu := vector(1000, 0)
	x, y, b, spare := want(s, "root.a.x", cpu, 999), want(s, "root.a.y", cpu, 999), want(s, "root.b", cpu, 999), want(s, "root.spare", cpu, 9)
	if p := drain(s); p[x] != 60 || p[y] != 30 || p[b] != 30 || p[spare] != 0 {
		t.Errorf("got %d, %d, %d and %d; want 60, 30, 30 and 0", p[x], p[y], p[b], p[spare])
	}
}

func TestRoomIsUsedInOrderOfCost(t *testing.T) {
	s, unit := New(), vector(1000, 1024)
	s.SetRoom(s.AddNode("cold"), Room{Offered: unit, Cold: true})
	s.SetRoom(s.AddNode("growing"), Room{Offered: unit.Times(2)})
	s.SetRoom(s.AddNode("roomy"), Room{Held: unit.Times(3)})
	s.SetRoom(s.AddNode("snug"), Room{Held: unit})
	want(s, "root.a", unit, 9)
	var order []string
	for ask, node := s.Next(); ask != nil; ask, node = s.Next() {
		order = append(order, node.Owner.(string))
	}
	if got := strings.Join(order, " "); got != "snug roomy roomy roomy growing growing cold" {
		t.Errorf("got %s", got)
	}
}

func TestShortageIsReportedOncePerSize(t *testing.T) {
	s := oneNode(vector(1000, 0))
	for i, c := range []struct {
		milliCPU int64
		short    bool
	}{{500, false}, {2000, true}, {2000, false}, {3000, true}} {
		want(s, "root.a", vector(c.milliCPU, 0), 1)
		if drain(s); s.TakeShortage() != c.short {
			t.Errorf("ask %d: the shortage is not %v", i, c.short)
		}
	}
}

func TestQueuesMadeOnDemandGoWithTheirApps(t *testing.T) {
	s := New()
	s.SetWeight("root.kept", 2)
	apps := []*App{s.AddApp("root.a.b.c"), s.AddApp("root.a.b"), s.AddApp("root.kept.x")}
	for _, app := range apps {
		s.RemoveApp(app)
	}
	if len(s.queues) != 2 || s.queues["root.kept"] == nil {
		t.Errorf("the queues are %v", s.queues)
	}
}

func TestQueuePath(t *testing.T) {
	for name, want := range map[string]string{"etl": "root.etl", " root.etl.nightly ": "root.etl.nightly", "équipe": "root.équipe"} {
		if got, err := QueuePath(name); got != want || err != nil {
			t.Errorf("%q: got %q, %v", name, got, err)
		}
	}
	for _, name := range []string{"", "a..b", "a.", "a b", "a\nb", strings.Repeat("a.", maxQueueDepth) + "a"} {
		if got, err := QueuePath(name); err == nil {
			t.Errorf("%q: got %q", name, got)
		}
	}
}

// BenchmarkChurn releases a lease and places the next, on a full cluster with a backlog.
func BenchmarkChurn(b *testing.B) {
	for _, scale := range []int{1, 10} {
		nodes, queues := 1000*scale, 100*scale
		b.Run(fmt.Sprintf("nodes=%d/queues=%d", nodes, queues), func(b *testing.B) {
			random, s, agent := rand.New(rand.NewPCG(1, 2)), New(), vector(16_000, 65_536)
			s.SetTotal(agent.Times(int64(nodes)))
			for range nodes {
				s.SetRoom(s.AddNode(nil), Room{Held: agent})
			}
			for i := range 10 * queues {
				q := i % queues
				want(s, fmt.Sprintf("root.a%d.b%d.c%d", q%10, q/10%10, q/100), vector(500<<random.IntN(4), 512<<random.IntN(5)), 1<<40)
			}
			var live []placed
			fill := func() {
				for ask, node := s.Next(); ask != nil; ask, node = s.Next() {
					live = append(live, placed{ask, node})
				}
			}
			fill()
			for b.Loop() {
				i := random.IntN(len(live))
				s.Release(live[i].ask.App, live[i].node, live[i].ask.Size)
				live[i], live = live[len(live)-1], live[:len(live)-1]
				fill()
			}
		})
	}
}
