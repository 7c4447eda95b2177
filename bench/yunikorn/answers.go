package main

import (
	"fmt"
	"sync/atomic"
	"time"

	"github.com/apache/yunikorn-core/pkg/mock"
	"github.com/apache/yunikorn-scheduler-interface/lib/go/si"

	"github.com/sluice-scheduler/sluice/bench/internal/burst"
)

// answers counts what YuniKorn accepts and allocates. The mock, which its own benchmark uses too, lets every placement pass.
type answers struct {
	mock.ResourceManagerCallback
	apps, nodes, allocations *tally
}

func newAnswers() *answers {
	return &answers{
		apps: newTally("apps", len(burst.Queues)), nodes: newTally("nodes", burst.Nodes), allocations: newTally("allocations", burst.Asks),
	}
}

func (a *answers) UpdateApplication(response *si.ApplicationResponse) error {
	a.apps.add(len(response.GetAccepted()))
	return nil
}

func (a *answers) UpdateNode(response *si.NodeResponse) error {
	a.nodes.add(len(response.GetAccepted()))
	return nil
}

func (a *answers) UpdateAllocation(response *si.AllocationResponse) error {
	a.allocations.add(len(response.GetNew()))
	return nil
}

type tally struct {
	what     string
	wanted   int64
	count    atomic.Int64
	complete chan struct{}
}

func newTally(what string, wanted int) *tally {
	return &tally{what: what, wanted: int64(wanted), complete: make(chan struct{})}
}

func (t *tally) add(more int) {
	if more > 0 && t.count.Add(int64(more)) == t.wanted {
		close(t.complete)
	}
}

func (t *tally) await() error {
	const patience = 3 * time.Minute
	select {
	case <-t.complete:
		return nil
	case <-time.After(patience):
		return fmt.Errorf("%d of %d %s after %v", t.count.Load(), t.wanted, t.what, patience)
	}
}
