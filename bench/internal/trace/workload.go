package trace

import (
	"cmp"
	"math"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/sluice-scheduler/sluice/internal/resource"
)

// Draw picks tasks at random, with replacement, until they ask for as many GPUs as the nodes have.
func (t *Trace) Draw(seed uint64) (sizes []resource.Vector) {
	random := rand.New(rand.NewPCG(seed, 1))
	for left := t.Total().Get(resource.GPUs); left > 0; {
		size := t.Tasks[random.IntN(len(t.Tasks))].Size
		sizes = append(sizes, size)
		left -= size.Get(resource.GPUs)
	}
	return sizes
}

// mostFolded bounds the copies of a trace whose tasks are so short that they would never fill the cluster.
const mostFolded = 100_000

// Fold fits the tasks into a span of time, in order of creation. Time runs speedup times as fast, and wraps around at the
// end of the span. Shifted copies of the whole are added for as long as the peak demand stays within a part of the cluster.
func (t *Trace) Fold(span, speedup time.Duration, part float64) (folded []Task, copies int) {
	total := t.Total()
	for {
		more := slices.Clone(folded)
		// Multiples of the golden ratio keep any number of shifts apart.
		shift := time.Duration(float64(copies) * math.Phi * float64(span))
		for _, task := range t.Tasks {
			more = append(more, Task{task.Size, (task.Created/speedup + shift) % span, task.Lasts / speedup})
		}
		slices.SortStableFunc(more, func(a, b Task) int { return cmp.Compare(a.Created, b.Created) })
		if copies > 0 && (len(more) > mostFolded || Peak(more).DominantShare(total) > part) {
			return folded, copies
		}
		folded, copies = more, copies+1
	}
}

// Peak returns the most of each resource that the tasks would hold at once, if none waited.
func Peak(tasks []Task) (peak resource.Vector) {
	type change struct {
		at time.Duration
		by resource.Vector
	}
	var changes []change
	for _, task := range tasks {
		changes = append(changes, change{task.Created, task.Size}, change{task.Created + task.Lasts, task.Size.Times(-1)})
	}
	slices.SortStableFunc(changes, func(a, b change) int { return cmp.Compare(a.at, b.at) })
	var held resource.Vector
	for _, c := range changes {
		held = held.Add(c.by)
		peak = peak.Max(held)
	}
	return peak
}
