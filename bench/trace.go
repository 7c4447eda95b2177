package main

import (
	"cmp"
	"context"
	"flag"
	"fmt"
	"path/filepath"

	"github.com/sluice-scheduler/sluice/bench/internal/trace"
	"github.com/sluice-scheduler/sluice/internal/resource"
)

const usualNodeList = "openb_node_list_all_node.csv"

var (
	traceTasks = flag.String("trace", "", "a `file` of tasks, in the form of Alibaba's cluster-trace-gpu-v2023")
	traceNodes = flag.String("trace-nodes", "", "the trace's `file` of nodes, if it is not "+usualNodeList+" beside its tasks")
)

// onTrace gives a measurement the user's trace, or else says how to name one.
func onTrace(run func(context.Context, *shared, *trace.Trace) ([]row, error)) measurer {
	return func(ctx context.Context, s *shared) ([]row, error) {
		if *traceTasks == "" {
			return []row{{what: "a GPU cluster's trace", sluice: "not measured", result: "give one: make bench TRACE=DIR/openb_pod_list_default.csv"}}, nil
		}
		t, err := trace.Read(cmp.Or(*traceNodes, filepath.Join(filepath.Dir(*traceTasks), usualNodeList)), *traceTasks)
		if err != nil {
			return nil, err
		}
		return run(ctx, s, t)
	}
}

// gpuShare is the part of a whole's GPUs that are in some sum.
func gpuShare(sum, whole resource.Vector) float64 {
	return float64(sum.Get(resource.GPUs)) / float64(whole.Get(resource.GPUs))
}

func percent(share float64) string { return fmt.Sprintf("%.2f%%", 100*share) }

// shareRow compares two shares of the GPUs that were placed.
func shareRow(what string, sluice float64, baselineName string, baseline float64) row {
	const least = 0.995
	return row{
		what, percent(sluice), percent(baseline) + " " + baselineName,
		fmt.Sprintf("%.3fx", sluice/baseline), verdict("at least "+percent(least), sluice >= least),
	}
}
