package serve

import (
	"context"
	"errors"

	"github.com/sluice-scheduler/sluice/internal/version"
	"github.com/sluice-scheduler/sluice/rm"
)

// Run is a manager's whole life: it returns when ctx ends, after a teardown, or when it cannot go on.
// With newAdmin it writes an administrator's token even though one exists.
func Run(ctx context.Context, config Config, newAdmin bool) error {
	server, err := Start(config)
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
	if err := server.Close(); !errors.Is(err, rm.ErrTornDown) {
		return err
	}
	return nil
}
