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

// measurement fills in rows of the table.
type measurement struct {
	name string
	run  func(context.Context, *cluster) ([]row, error)
}

// The idle node comes last, so that it is measured after it has worked.
var measurements = []measurement{
	{"grant", grantOnHeldCapacity},
	{"zero", grantFromZero},
	{"start", startProcess},
	{"tasks", tasksForAThousand},
	{"http", acquireByHTTP},
	{"rate", grantRate},
	{"cli", commandLine},
	{"output", outputRate},
	{"idle", idleNode},
}

func main() {
	binary := flag.String("sluice", "../bin/sluice", "the `program` to measure")
	only := flag.String("only", "", "run the measurements whose names match this `pattern`")
	flag.Parse()
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGINT, syscall.SIGTERM)
	var err error
	switch flag.Arg(0) {
	case mesosRole:
		err = hostMesos(flag.Arg(1))
	case executorRole:
		err = bareExecutor(ctx)
	default:
		err = measure(ctx, *binary, *only)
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
	c := new(cluster)
	defer func() { err = errors.Join(err, c.close()) }()
	if err := c.start(ctx, binary); err != nil {
		return err
	}
	var rows []row
	for _, m := range measurements {
		if pattern.MatchString(m.name) {
			fmt.Fprintln(os.Stderr, "measuring", m.name)
			more, err := m.run(ctx, c)
			if err != nil {
				return fmt.Errorf("%s: %w", m.name, err)
			}
			rows = append(rows, more...)
		}
	}
	node, err := c.node(ctx)
	if err != nil {
		return err
	}
	fmt.Printf("Mesos: %s. Enforcement: %s.\n\n", c.mesos.kind, node.GetEnforcement())
	return printTable(rows)
}
