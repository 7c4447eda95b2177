package fair

import (
	"cmp"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/sluice-scheduler/sluice/internal/resource"
)

type placed struct {
	ask  *Ask
	node *Node
}

// model keeps its own books, and finds the fairest ask by trying everything.
type model struct {
	total   resource.Vector
	weights map[string]float64
	rooms   map[*Node]Room
	wanted  map[*Ask]int64
	leases  []placed
}

func (m *model) used(by func(placed) bool) (sum resource.Vector) {
	for _, l := range m.leases {
		if by(l) {
			sum = sum.Add(l.ask.Size)
		}
	}
	return sum
}

// cost is 0 for held room, 1 for growing, 2 for a cold start and 3 for no fit.
func (m *model) cost(ask *Ask, node *Node, used resource.Vector) int {
	switch room := m.rooms[node]; {
	case ask.Node != "" && ask.Node != node.Owner, !ask.Size.Fits(room.Held.Add(room.Offered).Beyond(used)):
		return 3
	case ask.Size.Fits(room.Held.Beyond(used)):
		return 0
	case room.Cold && used.IsZero():
		return 2
	}
	return 1
}

// standing lists an ask's ranks and ages from the root down.
func (m *model) standing(ask *Ask) []float64 {
	standing := []float64{
		m.used(func(l placed) bool { return l.ask.App == ask.App }).DominantShare(m.total), float64(ask.App.serial),
		-float64(ask.Priority), float64(ask.member.serial),
	}
	for q := ask.App.Queue; q.Path != rootName; q = q.parentQueue {
		used := m.used(func(l placed) bool { return strings.HasPrefix(l.ask.App.Queue.Path+".", q.Path+".") })
		standing = slices.Insert(standing, 0, used.DominantShare(m.total)/cmp.Or(m.weights[q.Path], 1), float64(q.serial))
	}
	return standing
}

func (m *model) checkNext(t *testing.T, s *Scheduler) {
	used := map[*Node]resource.Vector{}
	for _, l := range m.leases {
		used[l.node] = used[l.node].Add(l.ask.Size)
	}
	var fairest *Ask
	var best []float64
	cheapest := 3
	for ask, wanted := range m.wanted {
		cost := 3
		for node := range m.rooms {
			cost = min(cost, m.cost(ask, node, used[node]))
		}
		if wanted > 0 && cost < 3 {
			if standing := m.standing(ask); fairest == nil || slices.Compare(standing, best) < 0 {
				fairest, best, cheapest = ask, standing, cost
			}
		}
	}
	ask, node := s.Next()
	if ask != fairest {
		t.Fatalf("placed %+v; the model has %+v", ask, fairest)
	}
	if ask != nil {
		if cost := m.cost(ask, node, used[node]); cost != cheapest {
			t.Fatalf("%v went where it costs %d, not %d", ask.Size, cost, cheapest)
		}
		m.wanted[ask]--
		m.leases = append(m.leases, placed{ask, node})
	}
}

func TestEveryPlacementIsThePlainModels(t *testing.T) {
	for seed := range uint64(12) {
		t.Run(strconv.FormatUint(seed, 10), func(t *testing.T) { runModel(t, rand.New(rand.NewPCG(seed, 0))) })
	}
}

func runModel(t *testing.T, random *rand.Rand) {
	s := New()
	m := &model{weights: map[string]float64{"root.a": 3, "root.b.y": 0.5}, rooms: map[*Node]Room{}, wanted: map[*Ask]int64{}}
	for _, path := range []string{"root.a", "root.b.y"} {
		s.SetWeight(path, m.weights[path])
	}
	// Some runs have more sizes than there are bits for shapes.
	variety := []int64{3, 40}[random.IntN(2)]
	size := func(scale int64) resource.Vector {
		v := vector(random.Int64N(variety)*scale*1200/variety, random.Int64N(variety)*scale*1200/variety)
		return v.Add(resource.Of("gpus", scale*int64(random.IntN(8)/7)))
	}
	var nodes []*Node
	for i := range 1 + random.IntN(30) {
		name := strconv.Itoa(i)
		nodes = append(nodes, s.AddNode(name, name))
	}
	var apps []*App
	for range 12 {
		apps = append(apps, s.AddApp([]string{"root.a", "root.a.x", "root.b.x", "root.b.y", "root.c"}[random.IntN(5)]))
	}
	var asks []*Ask
	for range 900 {
		switch action := random.IntN(20); {
		case action < 4:
			ask := &Ask{App: apps[random.IntN(len(apps))], Size: size(1).Add(vector(1, 0)), Priority: random.Int32N(3)}
			if random.IntN(10) == 0 {
				ask.Node = strconv.Itoa(random.IntN(len(nodes)))
			}
			asks = append(asks, ask)
			m.wanted[ask] = 1 + random.Int64N(3)
			s.SetWanted(ask, m.wanted[ask])
		case action < 5 && len(asks) > 0:
			ask := asks[random.IntN(len(asks))]
			m.wanted[ask] = random.Int64N(2)
			s.SetWanted(ask, m.wanted[ask])
		case action < 7:
			node := nodes[random.IntN(len(nodes))]
			m.rooms[node] = Room{Held: size(2), Offered: size(random.Int64N(3)), Cold: random.IntN(2) == 0}
			s.SetRoom(node, m.rooms[node])
		case action < 10 && len(m.leases) > 0:
			i := random.IntN(len(m.leases))
			s.Release(m.leases[i].ask.App, m.leases[i].node, m.leases[i].ask.Size)
			m.leases = slices.Delete(m.leases, i, i+1)
		case action < 11:
			m.total = size(20)
			s.SetTotal(m.total)
		default:
			m.checkNext(t, s)
		}
	}
}
