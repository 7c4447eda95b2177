package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"
)

const hugeNodes, hugeLeases = 10_000, 1_000_000

// viewsOfAHugeCluster times each way of looking, and then what a watcher who uses them all costs those who want grants.
func viewsOfAHugeCluster(ctx context.Context, s *simulated) (rows []row, err error) {
	const limit, slowdownLimit = 100 * time.Millisecond, 10
	c, err := s.holding(ctx, hugeLeases)
	if err == nil {
		err = s.awaitQuiet(ctx)
	}
	if err != nil {
		return nil, err
	}
	const manager, dashboard = "/sluice.v1.Manager/", "/sluice.v1.Dashboard/"
	app, page := c[0].held[0].Info().GetApp(), `"page":{"size":50}`
	var views []trial
	for _, view := range [][3]string{
		{"1,000 leases as JSON, from the middle", manager + "ListLeases", fmt.Sprintf(`{"page":{"after":%d}}`, hugeLeases/2)},
		{"1,000 nodes as JSON", manager + "ListNodes", "{}"},
		{"the apps", manager + "ListApps", "{}"},
		{"the queues", manager + "ListQueues", "{}"},
		{"why", manager + "Why", `{"id":"` + app + `"}`},
		{"metrics", "/metrics", ""},
		{"the dashboard's overview", dashboard + "Status", "{}"},
		{"its leases", dashboard + "ListLeases", "{" + page + "}"},
		{"its search of leases for a name that none has", dashboard + "ListLeases", `{"text":"nobody",` + page + "}"},
		{"its search of leases for an id that none has", dashboard + "ListLeases", `{"text":"` + app + `.0.0",` + page + "}"},
		{"its leases of one host", dashboard + "ListLeases", `{"host":"nowhere",` + page + "}"},
		{"its search of leases for a state that none is in", dashboard + "ListLeases", `{"text":"under notice",` + page + "}"},
		{"its search of nodes", dashboard + "ListNodes", `{"text":"nowhere",` + page + "}"},
	} {
		try := s.timedCall(ctx, view[1], view[2])
		times, err := medians(11, try)
		if err != nil {
			return nil, err
		}
		views = append(views, try)
		rows = append(rows, row{"  " + view[0], millis(times[0]), "", "", verdict(fmt.Sprint("under ", limit), times[0] < limit)})
	}
	top, err := medians(5, timed(func() error { return s.sluice(ctx, "top").Run() }))
	if err != nil {
		return nil, err
	}
	slowdown, err := c.slowdownFrom(ctx, views)
	return slices.Concat([]row{{what: fmt.Sprintf("with %d nodes and %d leases:", hugeNodes, hugeLeases)}}, rows, []row{
		{what: "  `sluice top`, which reads every node", sluice: millis(top[0])},
		{"  grants, with all those pages read every 2 s", "", "", fmt.Sprintf("%.1f%% slower", slowdown), verdict("at most 10%", slowdown <= slowdownLimit)},
	}), err
}

// slowdownFrom churns by turns with and without the views, each read as often as the dashboard refreshes. It returns a percentage.
func (c crowd) slowdownFrom(ctx context.Context, views []trial) (float64, error) {
	const rounds, refresh = 10, 2 * time.Second
	var alone, watched float64
	for range rounds {
		without, withoutErr := c.churn(ctx, newest, refresh)
		var watchers errgroup.Group
		for _, view := range views {
			watchers.Go(func() error {
				_, err := view()
				return err
			})
		}
		with, withErr := c.churn(ctx, newest, refresh)
		if err := errors.Join(withoutErr, withErr, watchers.Wait()); err != nil {
			return 0, err
		}
		alone, watched = alone+without, watched+with
	}
	return 100 * (1 - watched/alone), nil
}
