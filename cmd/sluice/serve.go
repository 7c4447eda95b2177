package main

import (
	"errors"
	"log/slog"
	"os/signal"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"github.com/sluice-scheduler/sluice/internal/serve"
	"github.com/sluice-scheduler/sluice/internal/version"
)

func serveCommand() *cobra.Command {
	var config serve.Config
	var newAdmin bool
	cmd := &cobra.Command{
		Use:   "serve --master HOST:PORT",
		Short: "Run the resource manager on a Mesos cluster",
		Long: "Run the resource manager on a Mesos cluster. This is the whole deployment: Mesos fetches the node managers from it.\n" +
			"Stopping it stops no lease.",
		Args: cobra.NoArgs,
	}
	flags := cmd.Flags()
	config.Manager.Load.Aware = true
	shared := addServerFlags(flags, &config, slog.LevelInfo)
	flags.StringVar(&config.Dir, "dir", "/var/lib/sluice", "`DIR` for the manager's state")
	flags.DurationVar(&config.Mesos.FailoverTimeout, "failover-timeout", 7*24*time.Hour, "how long Mesos keeps the nodes while no manager runs")
	flags.BoolVar(&config.Manager.AllowRoot, "allow-root", false, "let work run as root")
	flags.BoolVar(&newAdmin, "new-admin-token", false, "write an administrator's token even though one exists")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		if config.Mesos.Masters == "" {
			return errors.New("serve needs --master HOST:PORT; to try Sluice without Mesos, use `sluice dev`")
		}
		if err := shared.finish(); err != nil {
			return err
		}
		ctx, stop := signal.NotifyContext(cmd.Context(), syscall.SIGINT, syscall.SIGTERM)
		defer stop()
		server, err := serve.Start(config)
		if err != nil {
			return err
		}
		log := config.Manager.Log
		if newAdmin || !server.HasAdmin() {
			_, path, err := server.IssueAdmin(ctx)
			if err != nil {
				return errors.Join(err, server.Close())
			}
			log.Info("wrote an administrator's token; install it with `sluice login`", "file", path)
		}
		if config.Manager.Unenforced {
			log.Warn("enforcement is off: leases are not held to their sizes")
		}
		log.Info("serving", "address", server.URL, "version", version.String())
		select {
		case <-ctx.Done():
			log.Info("stopping; nodes and leases live on")
		case <-server.Failed():
		}
		return server.Close()
	}
	return cmd
}
