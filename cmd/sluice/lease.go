package main

import (
	"errors"
	"os"
	"os/signal"
	"time"

	"github.com/spf13/cobra"

	"github.com/sluice-scheduler/sluice/client"
	"github.com/sluice-scheduler/sluice/client/console"
	"github.com/sluice-scheduler/sluice/client/sweep"
)

func leaseCommand() *cobra.Command {
	cmd := group("lease", "Hold resources, with or without a process")
	cmd.AddCommand(acquireCommand(), leaseListCommand(), releaseCommand(), renewCommand(), execCommand())
	return cmd
}

func acquireCommand() *cobra.Command {
	spec := client.AppSpec{Name: "lease"}
	request := client.Request{Count: 1, TTL: 10 * time.Minute}
	cmd := clusterAction(&cobra.Command{
		Use:   "acquire [flags]",
		Short: "Get leases, all or none, and print their ids",
		Args:  takes(0, 0),
	}, func(in invocation, c *client.Client) error {
		if request.Size.IsZero() {
			return errors.New("a lease must hold something: give --cpu, --mem, --gpus or --resource")
		}
		ctx, stop := signal.NotifyContext(in.ctx, endingSignals()...)
		defer stop()
		return sweep.Acquire(ctx, c, spec, request, in.Console, in.printAcquired)
	})

	flags := cmd.Flags()
	addSizeFlags(flags, &request.Size)
	addCountFlags(flags, &request.Size)
	addPlacementFlags(flags, &request.Placement)
	flags.StringVar(&spec.Queue, "queue", "", "the queue to charge (default: your own)")
	flags.VarP(countValue(&request.Count, 1), "count", "n", "how many leases to get")
	flags.BoolVar(&request.Gang, "gang", false, "hold none of them until there is room for all")
	flags.StringVar(&request.Node, "node", "", "only on this host, agent or node")
	flags.Var(spanValue(&request.Wait), "wait", "give up after waiting this long (default: never)")
	flags.Var(spanValue(&request.TTL), "ttl", "how long the leases last unless they are renewed")
	return cmd
}

func (in invocation) printAcquired(leases []*client.Lease) error {
	views, ids := make([]leaseView, len(leases)), make([][]string, len(leases))
	for i, lease := range leases {
		views[i], ids[i] = viewLease(lease.Info()), []string{lease.ID()}
	}
	return in.print(views, ids...)
}

func leaseListCommand() *cobra.Command {
	var filter client.LeaseFilter
	cmd := clusterAction(&cobra.Command{
		Use:   "list [flags]",
		Short: "List leases",
		Args:  takes(0, 0),
	}, func(in invocation, c *client.Client) error {
		return printPages(in, c.Leases(in.ctx, filter), viewLease)
	})
	cmd.Flags().BoolVarP(&filter.Ended, "all", "a", false, "include those that ended recently")
	cmd.Flags().StringVar(&filter.App, "app", "", "only those of the app with this id")
	return cmd
}

func releaseCommand() *cobra.Command {
	return clusterAction(&cobra.Command{
		Use:   "release ID...",
		Short: "Give leases back, and kill whatever runs in them",
		Args:  takes(1, noLimit),
	}, func(in invocation, c *client.Client) error {
		return c.Release(in.ctx, in.args...)
	})
}

func renewCommand() *cobra.Command {
	var ttl time.Duration
	cmd := clusterAction(&cobra.Command{
		Use:   "renew [flags] ID...",
		Short: "Start the time to live of leases again",
		Args:  takes(1, noLimit),
	}, func(in invocation, c *client.Client) error {
		leases, err := c.Renew(in.ctx, ttl, in.args...)
		if err != nil {
			return err
		}
		return printList(in, leases, viewLease)
	})
	cmd.Flags().Var(spanValue(&ttl), "ttl", "how long they last from now (default: as long as before)")
	return cmd
}

func execCommand() *cobra.Command {
	var command client.Command
	cmd := &cobra.Command{
		Use:         "exec [flags] ID -- COMMAND [ARG...]",
		Short:       "Run a command in a lease, which lives on after it",
		Args:        takes(2, noLimit),
		Annotations: map[string]string{passesStatus: ""},
	}
	clusterAction(cmd, func(in invocation, c *client.Client) error {
		if in.format == jsonFormat {
			return errOutputIsTheCommands
		}
		// The id ended the first parse. Flags may also follow it, up to the command.
		if err := cmd.Flags().Parse(in.args[1:]); err != nil {
			return cmd.FlagErrorFunc()(cmd, err)
		}
		command.Args, command.Stdin = cmd.Flags().Args(), console.Input(os.Stdin)
		return in.exitAs(sweep.Exec(in.ctx, c, in.args[0], command, in.attached()))
	})
	cmd.Flags().SetInterspersed(false)
	addCommandFlags(cmd.Flags(), &command)
	return cmd
}
