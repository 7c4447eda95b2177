package main

import (
	"errors"
	"os"
	"path/filepath"
	"time"

	"github.com/spf13/cobra"

	"github.com/sluice-scheduler/sluice/client"
	"github.com/sluice-scheduler/sluice/client/console"
	"github.com/sluice-scheduler/sluice/client/sweep"
)

var errOutputIsTheCommands = errors.New("-o json does not apply, because the output is the command's own")

type runFlags struct {
	job    client.Job
	wait   time.Duration
	output string
	detach bool
}

func runCommand() *cobra.Command {
	f := &runFlags{job: client.Job{Size: client.Resources{MilliCPU: 1000, MemMiB: 1024}, Copies: 1}}
	cmd := clusterAction(&cobra.Command{
		Use:   "run [flags] -- COMMAND [ARG...]",
		Short: "Run a command, or many copies of it",
		Long: `Run a command in a lease, and pass on its input, output, signals and exit status.
Sluice's own failures exit with 125.

With -n above 1, copies start as room appears. Each has SLUICE_INDEX and SLUICE_COUNT,
and its lines start with its index.`,
		Example: `  sluice run --cpu 0.5 --mem 128M -- sh -c 'echo hello'
  sluice run -n 100 --parallel 10 --file sweep.py --output results -- python3 sweep.py`,
		Args:        takes(1, noLimit),
		Annotations: map[string]string{passesStatus: ""},
	}, f.run)

	flags := cmd.Flags()
	flags.SetInterspersed(false)
	addSizeFlags(flags, &f.job.Size)
	addCountFlags(flags, &f.job.Size)
	addPlacementFlags(flags, &f.job.Placement)
	addCommandFlags(flags, &f.job.Command)
	flags.StringVar(&f.job.App.Queue, "queue", "", "the queue to charge (default: your own)")
	flags.VarP(countValue(&f.job.Copies, 1), "count", "n", "how many copies to run")
	flags.BoolVar(&f.job.Gang, "gang", false, "start no copy until there is room for all")
	flags.Var(countValue(&f.job.Parallel, 1), "parallel", "the most copies at a time (default: all)")
	flags.Var(countValue(&f.job.Retries, 0), "retries", "further tries for a copy that fails")
	flags.Var(spanValue(&f.wait), "wait", "give up after waiting this long for a lease (default: never)")
	flags.StringVar(&f.output, "output", "", "bring the files that the command made back to `DIR`")
	flags.BoolVar(&f.detach, "detach", false, "leave the job to the manager, and print its id")
	return cmd
}

func (f *runFlags) run(in invocation, c *client.Client) error {
	f.job.App.Name, f.job.Command.Args = filepath.Base(in.args[0]), in.args
	if f.detach {
		return f.submit(in, c)
	}
	if in.format == jsonFormat {
		return errOutputIsTheCommands
	}
	f.job.Command.Stdin = console.Input(os.Stdin)
	options := in.attached()
	options.Wait, options.Output = f.wait, f.output
	return in.exitAs(sweep.Run(in.ctx, c, f.job, options))
}

func (f *runFlags) submit(in invocation, c *client.Client) error {
	switch {
	case f.output != "":
		return errors.New("--output cannot go with --detach: fetch the results later with `sluice wait --output D ID`")
	case f.wait != 0:
		return errors.New("--wait cannot go with --detach: a job waits until it runs, or until `sluice kill ID`")
	}
	app, err := sweep.Submit(in.ctx, c, f.job)
	if err != nil {
		return err
	}
	return in.print(viewApp(app), []string{app.GetId()})
}
