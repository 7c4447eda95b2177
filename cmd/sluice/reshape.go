package main

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/sluice-scheduler/sluice/client"
	"github.com/sluice-scheduler/sluice/client/sweep"
)

func resizeCommand() *cobra.Command {
	var size client.Resources
	var wait time.Duration
	cmd := &cobra.Command{
		Use:   "resize [flags] ID",
		Short: "Change a lease's CPU or memory, under whatever runs in it",
		Long: `Change a lease's CPU or memory, under whatever runs in it. What is left out stays as it is.
Growth waits its turn, and the lease keeps its size meanwhile. A shrink below the memory in use is refused.`,
		Args: takes(1, 1),
	}
	clusterAction(cmd, func(in invocation, c *client.Client) error {
		change := client.NewSize{MilliCPU: ifGiven(cmd, "cpu", size.MilliCPU), MemMiB: ifGiven(cmd, "mem", size.MemMiB), Wait: wait}
		if change.MilliCPU == nil && change.MemMiB == nil {
			return errors.New("give the new size with --cpu, --mem or both")
		}
		lease, err := sweep.Resize(in.ctx, c, in.args[0], change, in.Console)
		if err != nil {
			return err
		}
		return in.printOne(viewLease(lease))
	})
	addSizeFlags(cmd.Flags(), &size, "the lease")
	cmd.Flags().Var(spanValue(&wait), "wait", "give up growing after waiting this long (default: never)")
	return cmd
}

func mergeCommand() *cobra.Command {
	return clusterAction(&cobra.Command{
		Use:   "merge ID...",
		Short: "Make one lease of several, and print its id",
		Long: `Make one lease of several, and print its id. They must be on one node and of one app, such as
those of one "lease acquire -n". The first lives on with its processes; nothing may run in the others.`,
		Args: takes(1, noLimit),
	}, func(in invocation, c *client.Client) error {
		lease, err := c.Merge(in.ctx, in.args...)
		if err != nil {
			return err
		}
		return in.print(viewLease(lease), []string{lease.GetId()})
	})
}

func splitCommand() *cobra.Command {
	var size client.Resources
	count := 1
	cmd := clusterAction(&cobra.Command{
		Use:   "split [flags] ID",
		Short: "Cut new, empty leases out of one, and print their ids",
		Args:  takes(1, 1),
	}, func(in invocation, c *client.Client) error {
		switch {
		case size.IsZero():
			return errors.New("give the size of a piece with --cpu, --mem or both")
		case count > client.MaxLeasesPerCall:
			return fmt.Errorf("a split makes at most %d pieces, not %d", client.MaxLeasesPerCall, count)
		}
		split, err := c.Split(in.ctx, in.args[0], slices.Repeat([]client.Resources{size}, count)...)
		if err != nil {
			return err
		}
		return in.printIDs(split.GetPieces())
	})
	addSizeFlags(cmd.Flags(), &size, "each piece")
	cmd.Flags().VarP(countValue(&count, 1), "count", "n", "how many pieces to cut")
	return cmd
}
