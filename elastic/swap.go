package elastic

import (
	"cmp"
	"slices"
	"time"

	"github.com/sluice-scheduler/sluice/internal/resource"
)

// A node that holds over a quarter more than it needs swaps a large block for smaller ones.
// That takes an offer from its agent, which may be full: so it asks briefly, and seldom.
const (
	swapWindow = 2 * time.Second
	swapPause  = 15 * time.Second
)

type swap struct {
	wanted bool
	// until ends the window while wanted, and the pause after a window that brought nothing.
	until time.Time
}

// oversized returns the block to swap and what must replace it, or nil.
func (a *Agent) oversized() (*block, resource.Vector) {
	if a.state != Ready || len(a.launching) > 0 || a.closed {
		return nil, resource.Vector{}
	}
	held, need := a.young.Add(a.old), a.need()
	for name, amount := range held.All {
		if needed := need.Get(name); amount > needed+needed/4 && name != resource.Ports {
			largest := slices.MaxFunc(a.blocks, func(x, y *block) int { return cmp.Compare(x.size.Get(name), y.size.Get(name)) })
			return largest, need.Beyond(held.Sub(largest.size))
		}
	}
	return nil, resource.Vector{}
}

func (a *Agent) considerSwap(now time.Time) {
	switch b, _ := a.oversized(); {
	case b == nil:
		a.dropSwap()
	case a.swap.until.IsZero():
		a.swap = swap{wanted: true, until: now.Add(swapWindow)}
		a.cluster.swaps++
		a.cluster.LookAgain()
	}
}

// startSwap returns what to launch from the offered resources, if they allow a wanted swap.
// The large block then counts as old, and goes when the others cover the leases.
func (a *Agent) startSwap(offered resource.Vector) resource.Vector {
	b, replacement := a.oversized()
	if !a.swap.wanted || a.Resting() || b == nil || !replacement.Fits(a.capped(offered)) {
		return resource.Vector{}
	}
	a.dropSwap()
	if !b.old {
		a.markOld(b)
	}
	a.pinned = a.load.Beyond(a.young.Add(replacement))
	a.slack = true
	return replacement
}

func (a *Agent) advanceSwap(now time.Time) {
	if a.swap.until.IsZero() || now.Before(a.swap.until) {
		return
	}
	fruitless := a.swap.wanted
	a.dropSwap()
	if fruitless {
		a.swap.until = now.Add(swapPause)
	} else {
		a.slack = true
	}
}

func (a *Agent) dropSwap() {
	if a.swap.wanted {
		a.cluster.swaps--
	}
	a.swap = swap{}
}
