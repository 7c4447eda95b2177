package main

import (
	"errors"
	"fmt"
	"log/slog"
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/sluice-scheduler/sluice/client/console"
	"github.com/sluice-scheduler/sluice/internal/dev"
)

// mesosOnlyFlags are the flags of dev that mean something without a manager.
var mesosOnlyFlags = []string{"agents", "agent-resources", "agent-attributes", "dir", "enforce", "log-level"}

// runMesosOnly reads no configuration file and no variables, since those are meant for the managers that will run on it.
func runMesosOnly(cmd *cobra.Command, config dev.Config, argv []string) error {
	flags := cmd.Flags()
	var level slog.Level
	enforce, err := flags.GetBool("enforce")
	if err := errors.Join(err, flags.GetText("log-level", &level), refuseManagerFlags(flags)); err != nil {
		return err
	}
	config.Manager.Unenforced = !enforce
	config.Manager.Log = slog.New(slog.NewTextHandler(os.Stderr, &slog.HandlerOptions{Level: level}))
	signals, terminal := dev.Signals(), console.New(os.Stdout, os.Stderr)
	mesos, err := dev.StartMesos(config)
	if err != nil {
		return err
	}
	if len(argv) == 0 {
		terminal.Sayf("Mesos is at %s until Ctrl-C; in another terminal, run these and then `sluice serve --dir state`", mesos.Master)
		if _, err := fmt.Print(mesos.Exports()); err != nil {
			return errors.Join(err, mesos.Close())
		}
		<-signals
		return mesos.Close()
	}
	status, err := mesos.Run(argv, signals)
	if err != nil {
		terminal.Sayf("%v", err)
	}
	if err := mesos.Close(); err != nil || status == 0 {
		return err
	}
	return exitStatus(status)
}

func refuseManagerFlags(flags *pflag.FlagSet) error {
	var refused []string
	flags.Visit(func(f *pflag.Flag) {
		if f.Name != "mesos-only" && !slices.Contains(mesosOnlyFlags, f.Name) {
			refused = append(refused, "--"+f.Name)
		}
	})
	if len(refused) == 0 {
		return nil
	}
	return fmt.Errorf("--mesos-only starts no manager, so it cannot take %s: it takes only --%s, and a manager's settings go to `sluice serve`",
		strings.Join(refused, " or "), strings.Join(mesosOnlyFlags, ", --"))
}
