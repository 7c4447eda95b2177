//go:build linux

package main

import (
	"github.com/spf13/cobra"

	"github.com/sluice-scheduler/sluice/yarn/launch"
)

func containerCommand() *cobra.Command {
	return &cobra.Command{
		Use:    "container",
		Short:  "Fetch a YARN container's files and become its command; nodes start this",
		Hidden: true,
		Args:   cobra.NoArgs,
		RunE:   func(cmd *cobra.Command, _ []string) error { return launch.Run(cmd.Context()) },
	}
}
