//go:build linux

package main

import (
	"log/slog"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/sluice-scheduler/sluice/framework/executor"
)

func nodeCommand() *cobra.Command {
	return &cobra.Command{
		Use:    "node",
		Short:  "Run a node manager; Mesos agents start this",
		Hidden: true,
		Args:   cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			env, err := executor.FromEnvironment()
			if err != nil {
				return err
			}
			ctx, stop := signal.NotifyContext(cmd.Context(), syscall.SIGTERM, syscall.SIGINT)
			defer stop()
			return executor.Run(ctx, env, slog.New(slog.NewTextHandler(cmd.ErrOrStderr(), nil)))
		},
	}
}
