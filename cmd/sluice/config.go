package main

import (
	"github.com/spf13/cobra"

	"github.com/sluice-scheduler/sluice/internal/config"
)

func configCommand() *cobra.Command {
	cmd := group("config", "Check a manager's configuration file, or make one from Myriad's")
	cmd.AddCommand(configCheckCommand())
	return cmd
}

func configCheckCommand() *cobra.Command {
	return localAction(&cobra.Command{
		Use:   "check FILE",
		Short: "Check a configuration file",
		Args:  takes(1, 1),
	}, func(in invocation) error {
		_, err := config.Check(in.args[0])
		return err
	})
}
