package main

import (
	"context"
	"errors"
	"fmt"
	"os/exec"
	"time"

	"github.com/sluice-scheduler/sluice/api"
	"github.com/sluice-scheduler/sluice/client"
)

// pythonWorker warms up as the example's does. Its job prints at once, so that what is timed is the way there and back.
const pythonWorker = `
import sympy, sluice_worker
for operation in sympy.diff, sympy.factor, sympy.integrate, sympy.solve:
    operation(sympy.parse_expr("x**2 - sin(1)"))
sluice_worker.serve(lambda job: print("running", flush=True))
`

// pooledStart times an ask for a worker until the first byte of its job's output.
func pooledStart(ctx context.Context, c *cluster) (rows []row, err error) {
	python := client.Command{Args: []string{"/usr/bin/python3", "-c", pythonWorker}, Files: []string{"../worker/sluice_worker.py"}}
	size := client.Resources{MilliCPU: 1000, MemMiB: 256}
	var times []time.Duration
	measure := func(spec client.PoolSpec, rounds int, state api.LeaseWorker_State) {
		if err != nil {
			return
		}
		if _, err = c.CreatePool(ctx, spec); err != nil {
			return
		}
		var pair []time.Duration
		pair, err = medians(rounds, c.pooledJob(ctx, spec, state), bareSpawn)
		times, err = append(times, pair...), errors.Join(err, c.DeletePool(ctx, spec.Name))
	}
	measure(client.PoolSpec{Name: "cold", Size: size, Command: python}, 5, api.LeaseWorker_COLD)
	measure(client.PoolSpec{Name: "reused", Size: size, Command: python, Min: 1, Reuse: true}, 500, api.LeaseWorker_WARM)
	measure(client.PoolSpec{Name: "fresh", Size: size, Command: python, Min: 1}, 20, api.LeaseWorker_WARM)
	if err != nil {
		return nil, err
	}
	cold, fresh := times[0], times[4]
	speedup := float64(cold) / float64(fresh)
	return []row{
		ratioRow("request to a reused Python worker's first output", times[2], "bare spawn, to its exit", times[3], 1),
		ratioRow("the same, single-use worker", fresh, "bare spawn, to its exit", times[5], 1),
		{"the same", millis(fresh), millis(cold) + " its cold start", fmt.Sprintf("%.0fx faster", speedup), verdict("at least 100x", speedup >= 100)},
	}, nil
}

func bareSpawn() (time.Duration, error) {
	defer time.Sleep(settle)
	return timed(exec.Command("/bin/true").Run)()
}

func (c *cluster) pooledJob(ctx context.Context, pool client.PoolSpec, want api.LeaseWorker_State) trial {
	return func() (time.Duration, error) {
		if err := c.awaitWorkers(ctx, pool); err != nil {
			return 0, err
		}
		defer time.Sleep(settle)
		var output firstWrite
		start := time.Now()
		lease, err := c.app.Ask(client.Request{Pool: pool.Name}).Next(ctx)
		if err != nil {
			return 0, err
		}
		defer lease.Release()
		process, err := lease.Start(ctx, client.Command{Stdout: &output, EndsLease: true})
		if err != nil {
			return 0, err
		}
		ending, err := process.Wait()
		if state := lease.Info().GetWorker().GetState(); err == nil && (state != want || output.at.IsZero()) {
			err = fmt.Errorf("a %v worker's job ended with %v; wanted output from a %v one", state, ending, want)
		}
		return output.at.Sub(start), err
	}
}

// awaitWorkers returns once the pool is full and the machine is quiet.
func (c *cluster) awaitWorkers(ctx context.Context, spec client.PoolSpec) error {
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	for ready := spec.Min == 0; !ready; time.Sleep(settle) {
		pools, err := c.Pools(ctx)
		if err != nil {
			return fmt.Errorf("waiting for the workers of %q: %w", spec.Name, err)
		}
		for _, pool := range pools {
			for _, workers := range pool.GetUsers() {
				ready = ready || pool.GetSpec().GetName() == spec.Name && int(workers.GetReady()) >= spec.Min
			}
		}
	}
	return nil
}

// firstWrite notes when it is first written to.
type firstWrite struct{ at time.Time }

func (w *firstWrite) Write(data []byte) (int, error) {
	if w.at.IsZero() {
		w.at = time.Now()
	}
	return len(data), nil
}
