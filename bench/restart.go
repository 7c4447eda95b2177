package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/sluice-scheduler/sluice/bench/internal/fleet"
	"github.com/sluice-scheduler/sluice/client"
	"github.com/sluice-scheduler/sluice/elastic"
)

const (
	restartNodes, restartLeases, restartClients = 1000, 100_000, 100
	// downtime lets the pauses of nodes and clients grow to their longest.
	downtime = 5 * time.Second
)

var restartLease = client.Resources{MilliCPU: 500, MemMiB: 1024}

// The leases need every agent, and leave room on each only for a small one.
var restartFleet = func() fleet.Config {
	size := restartLease.Times(restartLeases / restartNodes).Add(elastic.Overhead).Add(smallLease)
	return fleet.Config{Agents: restartNodes, MilliCPU: size.MilliCPU, MemMiB: size.MemMiB}
}()

// recovery has times from the start of a new manager's process, and the CPU-seconds that were spent meanwhile.
type recovery struct {
	listening, known, resumed, granted time.Duration
	managerCPU, fleetCPU, clientsCPU   float64
}

func (r recovery) whole() time.Duration { return max(r.known, r.resumed, r.granted) }

func restartTime(ctx context.Context, s *simulated) ([]row, error) {
	const rounds, limit = 3, 2 * time.Second
	ctx, cancel := context.WithTimeout(ctx, 5*time.Minute)
	defer cancel()
	var apps []*client.App
	for i := range restartClients {
		app, err := s.openApp(ctx, fmt.Sprint("holder", i))
		if err != nil {
			return nil, err
		}
		apps = append(apps, app)
	}
	var filling errgroup.Group
	for _, app := range apps {
		filling.Go(func() error {
			_, err := app.Acquire(ctx, client.Request{Size: restartLease, Count: restartLeases / restartClients})
			return err
		})
	}
	if err := filling.Wait(); err != nil {
		return nil, err
	}
	books, err := s.fleet.Books(ctx)
	if err != nil {
		return nil, err
	}
	recoveries := make([]recovery, rounds)
	for i := range recoveries {
		if err := s.restart(ctx, apps, &recoveries[i]); err != nil {
			return nil, err
		}
	}
	slices.SortFunc(recoveries, func(a, b recovery) int { return cmp.Compare(a.whole(), b.whole()) })
	r := recoveries[rounds/2]
	return []row{
		{
			fmt.Sprintf("serving again after a restart, %d nodes, %d leases", restartNodes, restartLeases), inSeconds(r.whole()), "",
			fmt.Sprintf("CPU: manager %.2f s, fleet %.2f s, clients %.2f s", r.managerCPU, r.fleetCPU, r.clientsCPU),
			verdict(fmt.Sprint("at most ", limit), r.whole() <= limit),
		},
		{what: "  listening", sluice: inSeconds(r.listening)},
		{what: "  a new ask granted", sluice: inSeconds(r.granted)},
		{what: fmt.Sprintf("  %d clients resumed", restartClients), sluice: inSeconds(r.resumed)},
		{what: "  all leases known", sluice: inSeconds(r.known)},
		{what: "Mesos calls per agent to fill that cluster", sluice: fmt.Sprintf("%.1f", float64(books["sluice"].CallsButAcknowledgements())/restartNodes)},
	}, nil
}

func inSeconds(d time.Duration) string { return fmt.Sprintf("%.2f s", d.Seconds()) }

// restart kills the manager, times the next, and fails if a lease is lost on the way.
func (s *simulated) restart(ctx context.Context, apps []*client.App, r *recovery) error {
	time.Sleep(2 * time.Second) // The last round's block goes back.
	if err := s.killManager(); err != nil {
		return err
	}
	time.Sleep(downtime)
	before, beforeErr := cpuSeconds(s.fleet.PID, os.Getpid())
	start := time.Now()
	if err := errors.Join(beforeErr, s.serve(ctx)); err != nil {
		return err
	}
	r.listening = time.Since(start)
	var steps errgroup.Group
	step := func(took *time.Duration, do func() error) {
		steps.Go(func() error {
			defer func() { *took = time.Since(start) }()
			return do()
		})
	}
	step(&r.resumed, func() error { return syncAll(ctx, apps) })
	step(&r.granted, func() error {
		_, err := s.grant(ctx)()
		return err
	})
	step(&r.known, func() error {
		return poll(ctx, time.Minute, 10*time.Millisecond, func() (bool, error) {
			status, err := s.Status(ctx)
			return status.GetLeases() >= restartLeases, err
		})
	})
	if err := steps.Wait(); err != nil {
		return err
	}
	after, err := cpuSeconds(s.fleet.PID, os.Getpid(), s.managerPID)
	if err = errors.Join(err, syncAll(ctx, apps)); err != nil {
		return err
	}
	r.fleetCPU, r.clientsCPU, r.managerCPU = after[0]-before[0], after[1]-before[1], after[2]
	for _, app := range apps {
		if held := len(app.Leases()); held != restartLeases/restartClients {
			return fmt.Errorf("after the restart a client holds %d leases of its %d", held, restartLeases/restartClients)
		}
	}
	return nil
}

func syncAll(ctx context.Context, apps []*client.App) error {
	for _, app := range apps {
		if err := app.Sync(ctx); err != nil {
			return err
		}
	}
	return nil
}
