// Package burst has the figures of YuniKorn's own benchmark, so that both schedulers are given the same work.
package burst

// Each queue has one app, which makes an equal part of the asks. Memory is in each scheduler's smallest unit.
const (
	Nodes = 5000
	Asks  = 10_000

	AskMilliCPU = 1
	AskMemory   = 10

	asksThatFitNode = Asks/Nodes + 1
	NodeMilliCPU    = asksThatFitNode * AskMilliCPU
	NodeMemory      = asksThatFitNode * AskMemory
)

// Queue is a child of the root, with its guaranteed amounts.
type Queue struct {
	Name               string
	MinCPUs, MinMemory int64
}

// Queues are all there are.
var Queues = [...]Queue{{"a", 10_000, 100_000}, {"b", 10_000, 1_000_000}}

// AsksPerApp is each app's part of Asks.
const AsksPerApp = Asks / len(Queues)
