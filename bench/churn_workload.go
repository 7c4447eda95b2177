package main

import (
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/sluice-scheduler/sluice/internal/resource"
	"github.com/sluice-scheduler/sluice/rm/fair"
	"github.com/sluice-scheduler/sluice/rm/policy"
)

const (
	nodesPerRack = 40
	queueDepth   = 4
	// preferenceWait is what the manager gives an ask that states no wait.
	preferenceWait = 2 * time.Second
)

var (
	nodeSizes = []resource.Vector{sizeOf(16, 64), sizeOf(32, 128), sizeOf(48, 192)}
	askSizes  = func() (sizes []resource.Vector) {
		for _, cpus := range []float64{0.5, 1, 2, 3, 4, 8} {
			for _, gibPerCPU := range []float64{1, 2, 4, 8} {
				sizes = append(sizes, sizeOf(cpus, cpus*gibPerCPU))
			}
		}
		return sizes
	}()
	largestAsk   = askSizes[len(askSizes)-1]
	queueWeights = []float64{0.5, 1, 2, 3, 5}
)

func sizeOf(cpus, gib float64) resource.Vector {
	return resource.Vector{MilliCPU: int64(cpus * 1000), MemMiB: int64(gib * 1024)}
}

type scale struct{ nodes, queues, apps int }

var churnScale = scale{nodes: 10_000, queues: 1000, apps: 10_000}

// churnWorkload is a seeded cluster with its queues and apps, and the source of its asks and releases.
type churnWorkload struct {
	*simulation
	random *rand.Rand
	apps   []*fair.App
	// places has each node's host and then its rack, made ahead so that no string is built while the clock runs.
	places [][]fair.Selector
}

func newChurnWorkload(size scale) *churnWorkload {
	w := &churnWorkload{simulation: newSimulation(), random: rand.New(rand.NewPCG(1, 2))}
	for i := range size.nodes {
		host, rack := fmt.Sprint("node", i), fmt.Sprint("rack", i/nodesPerRack)
		w.addNode(host, pick(w.random, nodeSizes), fair.Label(rackKey, rack))
		w.places = append(w.places, []fair.Selector{fair.Select(hostKey, host), fair.Select(rackKey, rack)})
	}
	levels := queueLevels(size.queues)
	w.scheduler.SetPolicy(w.policyFor(levels, size.apps))
	leaves := levels[queueDepth-1]
	for i := range size.apps {
		w.apps = append(w.apps, w.scheduler.AddApp(leaves[i%len(leaves)], fmt.Sprint("user", i%len(leaves)), fmt.Sprint("app", i)))
	}
	w.step(func() {})
	return w
}

// queueLevels returns the paths of count queues by depth, with about the same fan-out everywhere.
// The parent of a level's i-th queue is the i-th of the level above, counting round and round.
func queueLevels(count int) (levels [][]string) {
	fanOut := math.Pow(float64(count), 1.0/queueDepth)
	parents := []string{policy.Root}
	for depth := 1; depth <= queueDepth; depth++ {
		level := make([]string, min(count, int(math.Round(math.Pow(fanOut, float64(depth))))))
		for i := range level {
			level[i] = fmt.Sprint(parents[i%len(parents)], ".q", i)
		}
		levels, parents, count = append(levels, level), level, count-len(level)
	}
	return levels
}

// policyFor gives a tenth of the queues a minimum and a tenth a maximum, in proportion to the apps beneath them.
// A maximum below what those apps ask for on average would leave a backlog that grows without end.
func (w *churnWorkload) policyFor(levels [][]string, apps int) *policy.Policy {
	queues := policy.Default()
	appsBelow := slices.Repeat([]int{1}, apps)
	for depth, level := range slices.Backward(levels) {
		appsIn := make([]int, len(level))
		for i, count := range appsBelow {
			appsIn[i%len(level)] += count
		}
		for i, path := range level {
			part := func(factor float64) resource.Vector {
				factor *= float64(appsIn[i]) / float64(apps)
				return resource.Vector{MilliCPU: int64(factor * float64(w.total.MilliCPU)), MemMiB: int64(factor * float64(w.total.MemMiB))}
			}
			q := &policy.Queue{Parent: depth < queueDepth-1, Weight: new(pick(w.random, queueWeights))}
			switch w.random.IntN(10) {
			case 0:
				q.Min = boundOf(part(0.5))
			case 1:
				q.Max = boundOf(part(1.25).Add(largestAsk))
			}
			queues.Queues[path] = q
		}
		appsBelow = appsIn
	}
	return queues
}

func (w *churnWorkload) askAtRandom() {
	w.ask(pick(w.random, w.apps), pick(w.random, askSizes), w.randomPlacement())
}

func (w *churnWorkload) releaseAtRandom() { w.release(w.random.IntN(len(w.live))) }

// randomPlacement gives a tenth of the asks locality, in three equal kinds.
func (w *churnWorkload) randomPlacement() *fair.Placement {
	switch w.random.IntN(30) {
	case 0:
		return &fair.Placement{Prefer: pick(w.random, w.places), Wait: preferenceWait}
	case 1:
		return &fair.Placement{Must: pick(w.random, w.places)[1:], Wait: preferenceWait}
	case 2:
		return &fair.Placement{Avoid: pick(w.random, w.places)[1:], Wait: preferenceWait}
	}
	return nil
}

func pick[T any](random *rand.Rand, from []T) T { return from[random.IntN(len(from))] }
