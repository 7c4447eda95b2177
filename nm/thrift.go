//go:build linux

package nm

import (
	"runtime"
	"runtime/debug"
	"sync"
	"time"
)

const (
	// quietPeriod is how long after its last order or call a node returns spare memory to the system.
	quietPeriod = 3 * time.Second
	gateWidth   = 4
	// longestTurn keeps one lease's hung file system or unkillable process from holding up the others.
	longestTurn = 250 * time.Millisecond
)

func returnMemory() {
	runtime.GC() // Pooled buffers survive one collection.
	debug.FreeOSMemory()
}

// gate lets a few goroutines at a time into slow system calls. The kernel serialises work on cgroups anyway,
// and each goroutine that queued there would cost a thread, which Go never gives back.
type gate chan struct{}

// Ending has its own gate, so that it never queues behind a burst of starts.
var startGate, endGate = make(gate, gateWidth), make(gate, gateWidth)

// moveGate is for putting back what was attached.
var moveGate = make(gate, gateWidth)

func (g gate) pass(work func() error) error {
	g <- struct{}{}
	leave := sync.OnceFunc(func() { <-g })
	defer leave()
	defer time.AfterFunc(longestTurn, leave).Stop()
	return work()
}
