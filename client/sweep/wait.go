package sweep

import (
	"cmp"
	"context"
	"fmt"
	"strings"

	"golang.org/x/sync/errgroup"

	"github.com/sluice-scheduler/sluice/api"
	"github.com/sluice-scheduler/sluice/client"
)

const parallelFetches = 8

// Wait reports on an app or a lease, once it has ended, as [Run] would have. If output is set, it gets the results.
func Wait(ctx context.Context, c *client.Client, id, output string) (Report, error) {
	ended, err := c.Wait(ctx, id)
	if err != nil {
		return Report{}, err
	}
	if lease := ended.GetLease(); lease != nil {
		return newReport(1, conclude(ctx, c, map[int]*api.Lease{0: lease}, 1, output)), nil
	}

	app := ended.GetApp()
	job := app.GetJob()
	if job == nil && output != "" {
		return Report{}, fmt.Errorf("app %s is not a detached job: name one of its leases to fetch results", id)
	}
	var tries map[int]*api.Lease
	if output != "" || job.GetSucceeded() < job.GetCopies() {
		if tries, err = lastTries(ctx, c, id); err != nil {
			return Report{}, err
		}
	}
	copies := int(job.GetCopies())
	report := newReport(copies, conclude(ctx, c, tries, copies, output))
	switch unknown := copies - len(tries); {
	case app.GetState() == api.App_KILLED:
		report.Status, report.Remark = cmp.Or(report.Status, statusKilled), app.GetMessage()
	case app.GetState() == api.App_FAILED && len(report.Failures) < max(int(job.GetFailed()), 1):
		report.Status, report.Remark = cmp.Or(report.Status, StatusSluiceFailed), app.GetMessage()
	case output != "" && unknown > 0:
		report.Status = cmp.Or(report.Status, StatusSluiceFailed)
		report.Remark = fmt.Sprintf("the results of %d of %d copies are missing: the manager no longer knows their leases", unknown, copies)
	}
	return report, nil
}

// lastTries returns the leases that the manager still knows, by index.
func lastTries(ctx context.Context, c *client.Client, app string) (map[int]*api.Lease, error) {
	last := map[int]*api.Lease{}
	for lease, err := range c.Leases(ctx, client.LeaseFilter{App: app, Ended: true}) {
		if err != nil {
			return nil, err
		}
		if attempt := lease.GetAttempt(); attempt != nil {
			if index := int(attempt.GetCopy()); attempt.GetTry() >= last[index].GetAttempt().GetTry() {
				last[index] = lease
			}
		}
	}
	return last, nil
}

// conclude says how each lease ended, and fetches its results if they are wanted.
func conclude(ctx context.Context, c *client.Client, leases map[int]*api.Lease, copies int, output string) []Failure {
	ended := make([]Failure, 0, len(leases))
	var fetches errgroup.Group
	fetches.SetLimit(parallelFetches)
	for index, lease := range leases {
		ended = append(ended, failureOf(lease.GetEnding()))
		failure := &ended[len(ended)-1]
		failure.Index, failure.Lease = index, lease.GetId()
		if isOrderly(lease.GetEnding().GetCause()) && lease.GetAttempt() == nil {
			failure.Status = int(lease.GetEnding().GetExitCode()) // It is the ordinary end of a lease with no command.
		}
		if output != "" && lease.GetEnding().GetCause() != api.Ending_START_FAILED {
			fetches.Go(func() error {
				failure.noteResults(c.Results(ctx, lease.GetId(), resultsDir(output, index, copies)))
				return nil
			})
		}
	}
	_ = fetches.Wait()
	return ended
}

func isOrderly(cause api.Ending_Cause) bool {
	return cause == api.Ending_RELEASED || cause == api.Ending_MERGED || cause == api.Ending_TAKEN
}

func isLeaseID(id string) bool { return strings.Contains(id, ".") }
