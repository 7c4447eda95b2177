package serve

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"

	"connectrpc.com/connect"

	"github.com/sluice-scheduler/sluice/api"
	"github.com/sluice-scheduler/sluice/rm/auth"
)

const backupPartBytes = 1 << 20

// backups takes one at a time, since each is a copy of the store in memory.
type backups struct {
	*Server
	busy chan struct{}
}

func (s *Server) backupService(options ...connect.HandlerOption) (string, http.Handler) {
	return api.NewBackupsHandler(backups{s, make(chan struct{}, 1)}, options...)
}

func (b backups) Backup(ctx context.Context, _ *api.BackupRequest, parts *connect.ServerStream[api.BackupPart]) error {
	caller := auth.Caller(ctx)
	if !caller.GetAdmin() {
		return connect.NewError(connect.CodePermissionDenied,
			fmt.Errorf("only an administrator takes a backup, and %s's token is not one's", caller.GetUser()))
	}
	select {
	case b.busy <- struct{}{}:
		defer func() { <-b.busy }()
	default:
		return connect.NewError(connect.CodeResourceExhausted, errors.New("another backup is being taken; try again when it is done"))
	}
	snapshot, err := b.store.Snapshot(ctx)
	if err != nil {
		return connect.NewError(connect.CodeUnavailable, err)
	}
	b.config.Manager.Log.Info("sending a backup", "user", caller.GetUser(), "token", caller.GetId(), "records", len(snapshot.Records))
	for part := range slices.Chunk(snapshot.Backup(), backupPartBytes) {
		if err := parts.Send(&api.BackupPart{Data: part}); err != nil {
			return err
		}
	}
	return nil
}
