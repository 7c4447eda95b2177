package main

import (
	"context"
	"os/exec"
	"strconv"
)

func commandLine(ctx context.Context, c *cluster) ([]row, error) {
	run := func(args ...string) trial { return timed(func() error { return c.sluice(ctx, args...).Run() }) }
	times, err := medians(200, run("run", "--cpu", "0.5", "--mem", "128M", "true"), run("version"))
	if err != nil {
		return nil, err
	}
	rows := []row{ratioRow("`sluice run true`, typed to exit", times[0], "`sluice version`", times[1], 0)}
	for _, copies := range []int{500, 5000} {
		count := strconv.Itoa(copies)
		xargs := timed(func() error { return exec.Command("sh", "-c", "seq "+count+" | xargs -P 8 -n 1 true").Run() })
		if times, err = medians(3, run("run", "--cpu", "0.25", "--mem", "64M", "-n", count, "--parallel", "8", "true"), xargs); err != nil {
			return nil, err
		}
		rows = append(rows, ratioRow("sweep of "+count+" copies, 8 at a time", times[0], "xargs", times[1], 0))
	}
	return rows, nil
}
