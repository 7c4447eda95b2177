package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"

	"github.com/sluice-scheduler/sluice/bench/internal/burst"
)

const yunikornProgram = "github.com/sluice-scheduler/sluice/bench/yunikorn"

// yunikornRate returns YuniKorn's allocations a second on the burst workload, each run in a fresh process.
func yunikornRate(ctx context.Context) (rate float64, err error) {
	dir, err := os.MkdirTemp("", "sluice-bench-")
	if err != nil {
		return 0, err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(dir)) }()
	program := filepath.Join(dir, "yunikorn")
	if output, err := exec.CommandContext(ctx, "go", "build", "-o", program, yunikornProgram).CombinedOutput(); err != nil {
		return 0, fmt.Errorf("building YuniKorn: %w: %s", err, output)
	}
	times, err := medians(3, func() (time.Duration, error) {
		var log strings.Builder
		command := exec.CommandContext(ctx, program)
		command.Stderr = &log
		output, err := command.Output()
		if err != nil {
			return 0, fmt.Errorf("running YuniKorn: %w: %s", err, &log)
		}
		return time.ParseDuration(strings.TrimSpace(string(output)))
	})
	if err != nil {
		return 0, err
	}
	return burst.Asks / times[0].Seconds(), nil
}
