// Command bench measures Sluice beside its baselines, in one run, and prints a table.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"regexp"
	"syscall"
)

// measurer fills in rows of the table.
type measurer func(context.Context, *shared) ([]row, error)

type measurement struct {
	name string
	run  measurer
}

// byNameOnly is too long to run unasked.
const byNameOnly = "hour"

// Those that need no shared cluster come first, so that none runs beside them.
// The idle node comes last, so that it is measured after it has worked.
var measurements = []measurement{
	{"fair-burst", burstRate},
	{"fair-churn", churnRate},
	{"fair-backlog", backlogRate},
	{"fair-scale-nodes", costOfTenTimes("nodes", func(s *scale) *int { return &s.nodes })},
	{"fair-scale-queues", costOfTenTimes("queues", func(s *scale) *int { return &s.queues })},
	{"fair-scale-apps", costOfTenTimes("apps", func(s *scale) *int { return &s.apps })},
	{"trace-share", onTrace(gpusPlaced)},
	{"trace-cost", onTrace(costOfPlacingGPUs)},
	{"memory-scheduler", schedulerMemory},
	{"memory-manager", onOwnCluster("cpus:32;mem:262144", managerMemory)},
	{"lines", atTwoSizes(10_000, measureLines, compareLines)},
	{"chain", atTwoSizes(100, measureChain, compareChains)},
	{"files", onOwnCluster(defaultAgent, fileTransfers)},
	{"relay", relayedOutput},
	{"sustained", sustainedGrants},
	{"limit-small", limitAt(load{2000, 200_000})},
	{"limit-large", limitAt(load{hugeNodes, hugeLeases})},
	{"burst", onFleet(fleetFor(busyNodes, busyLeases), burstFromZero)},
	{"views", onFleet(fleetFor(hugeNodes, hugeLeases), viewsOfAHugeCluster, keepBlocks)},
	{"restart", onFleet(fleetFor(restartNodes, restartLeases), restartTime)},
	{"standby", standbyTakeover},
	{"rival", besideARival},
	{"trickle", onFleet(freeFleet, trickleBesideARival)},
	{"trace-fill", onTrace(fillThroughManager)},
	{"trace-replay", onTrace(replayThroughManager)},
	{"kubernetes-burst", onKubernetes(burstMachines, burstBesidePods)},
	{"kubernetes-held", onKubernetes(machinesForTwo, requestsBeyondLeases)},
	{byNameOnly, onOwnCluster("cpus:32;mem:65536", anHourOfChurn)},
	{"fresh", onCluster(idleNode("new"))},
	{"grant", onCluster(grantOnHeldCapacity)},
	{"zero", onCluster(grantFromZero)},
	{"start", onCluster(startProcess)},
	{"reshape", onCluster(reshapeOnHeldCapacity)},
	{"lend", onCluster(lendAndReturn)},
	{"pool", onCluster(pooledStart)},
	{"shares", onCluster(cpuShares)},
	{"yarn-allocate", onYarn(allocateFromZero)},
	{"yarn-spark", onYarn(sparkStartUp)},
	{"yarn-flink", onYarn(flinkStartUp)},
	{"tasks", onCluster(tasksForAThousand)},
	{"http", onCluster(acquireByHTTP)},
	{"rate", onCluster(grantRate)},
	{"typed", onCluster(typedToRunning)},
	{"commands", onCluster(commandRate)},
	{"sweep", onCluster(sweepRate)},
	{"executor", onCluster(pythonExecutor)},
	{"python", onCluster(pythonCalls)},
	{"cli", onCluster(commandLine)},
	{"output", onCluster(outputRates("`sluice run`", 4))},
	{"terminal", onCluster(terminalEcho)},
	{"idle", onCluster(idleNode("after all the rest"))},
}

func main() {
	binary := flag.String("sluice", "../bin/sluice", "the `program` to measure")
	only := flag.String("only", "", "run the measurements whose names match this `pattern`")
	profile := flag.String("cpuprofile", "", "write a CPU profile of this process, in which the scheduler alone runs, to `file`")
	flag.Parse()
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGINT, syscall.SIGTERM)
	var err error
	switch flag.Arg(0) {
	case mesosRole:
		err = hostMesos(flag.Arg(1), flag.Arg(2))
	case fleetRole:
		err = hostFleet()
	case peerRole:
		err = hostPeer(ctx, flag.Arg(1), workload(flag.Arg(2)), flag.Arg(3))
	case executorRole:
		err = bareExecutor(ctx)
	default:
		err = profiled(*profile, func() error { return measure(ctx, *binary, *only) })
	}
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(1)
	}
}

func measure(ctx context.Context, binary, only string) (err error) {
	pattern, err := regexp.Compile(only)
	if err != nil {
		return err
	}
	s := newShared(ctx, binary)
	defer func() { err = errors.Join(err, s.close()) }()
	var rows []row
	for _, m := range measurements {
		if pattern.MatchString(m.name) && (m.name != byNameOnly || only == byNameOnly) {
			fmt.Fprintln(os.Stderr, "measuring", m.name)
			more, err := m.run(ctx, s)
			if err != nil {
				return fmt.Errorf("%s: %w", m.name, err)
			}
			rows = append(rows, more...)
		}
	}
	if c := s.cluster; c != nil {
		node, err := c.node(ctx)
		if err != nil {
			return err
		}
		fmt.Printf("Mesos: %s. Enforcement: %s.\n\n", c.mesos.kind, node.GetEnforcement())
	}
	return printTable(rows)
}
