package service

import (
	"context"
	"errors"
	"io/fs"
	"strings"
	"time"

	"connectrpc.com/connect"

	"github.com/sluice-scheduler/sluice/api"
	"github.com/sluice-scheduler/sluice/internal/nodelink"
	"github.com/sluice-scheduler/sluice/nm/outputlog"
	"github.com/sluice-scheduler/sluice/nm/remains"
	"github.com/sluice-scheduler/sluice/rm/core"
	"github.com/sluice-scheduler/sluice/rm/ledger"
	"github.com/sluice-scheduler/sluice/rm/loop"
	"github.com/sluice-scheduler/sluice/rm/message"
	"github.com/sluice-scheduler/sluice/rm/refusal"
)

// sandboxPatience bounds one read from a host.
const sandboxPatience = 30 * time.Second

// Logs sends an ended lease's output, from what its node left on its host or uploaded.
func (s *Service) Logs(ctx context.Context, request *api.LeaseLogsRequest, stream *connect.ServerStream[api.Output]) error {
	start := outputlog.Start{Tail: request.Tail, TailBytes: request.GetTailBytes(), Offset: request.GetOffset(), File: request.GetFile()}
	return s.readRemains(ctx, request.GetLease(), nodelink.Upload_LOGS, func(l remains.Lease) error { return l.LogsFrom(start, stream.Send) })
}

// ListLogFiles names the files that Logs has output of.
func (s *Service) ListLogFiles(ctx context.Context, request *api.LeaseLogFilesRequest) (*api.ListLogFilesResponse, error) {
	return outputlog.ListFiles(func(send func(*api.Output) error) error {
		return s.readRemains(ctx, request.GetLease(), nodelink.Upload_LOGS, func(l remains.Lease) error { return l.Logs(send) })
	})
}

// Results is Logs for the files that the lease wrote.
func (s *Service) Results(ctx context.Context, request *api.LeaseResultsRequest, stream *connect.ServerStream[api.Chunk]) error {
	return s.readRemains(ctx, request.GetLease(), nodelink.Upload_RESULTS, func(l remains.Lease) error { return l.SendResults(stream.Send) })
}

// readRemains never fails with UNAVAILABLE for a host's sake, since clients take that for the manager's own absence.
func (s *Service) readRemains(ctx context.Context, id string, kind nodelink.Upload_Kind, read func(remains.Lease) error) error {
	what := strings.ToLower(kind.String())
	var outer string
	var nodeGone bool
	lease, err := loop.Call(s.loop, func(c *core.Core) (message.Lease, error) {
		leases, err := ownLeases(ctx, c, id)
		if err != nil {
			return message.Lease{}, err
		}
		outer, nodeGone = c.Fleet.Terms.Name, leases[0].Node.Gone()
		return leases[0].Snapshot(false), nil
	})
	switch {
	case err != nil:
		return err
	case lease.Ending == nil:
		return refusal.NotNow("the lease %s has not ended: ask its node for its %s", id, what)
	case lease.On.HostID == "":
		return refusal.New(connect.CodeNotFound, "the %s of lease %s are gone: an older Sluice ran it, and did not record its agent", what, id)
	}
	// The caller may have given an alias, and files are named by id.
	id = lease.ID()
	node := lease.On
	files := remains.Lease{ID: id, Ended: lease.Ending.GetAt().AsTime(), ReadFile: func(path string, offset, length int64) ([]byte, int64, error) {
		ctx, cancel := context.WithTimeout(ctx, sandboxPatience)
		defer cancel()
		return s.remote.ReadFile(ctx, node.HostID, node.ID, path, offset, length)
	}}
	if s.logs == nil {
		err = read(files)
	} else {
		err = s.readUploaded(ctx, lease, kind, nodeGone, func() error { return read(files) })
	}
	switch {
	case err == nil || ctx.Err() != nil:
		return err
	case errors.As(err, new(remains.Missing)):
		s.noteMissing(id, kind, err)
		return remains.Refusal(what, id, node.Host, err)
	case s.logs != nil:
		return refusal.New(connect.CodeAborted, "the %s of lease %s cannot be read from the manager's volume: %v", what, id, err)
	case errors.Is(err, fs.ErrPermission):
		return refusal.New(connect.CodePermissionDenied, "%s refuses the manager the %s of lease %s on %s: %v", outer, what, id, node.Host, err)
	default:
		return refusal.New(connect.CodeAborted, "the %s of lease %s cannot be read from the %s agent on %s: %v", what, id, outer, node.Host, err)
	}
}

// noteMissing records a loss that no node could report, such as of a sandbox that the outer manager has removed.
func (s *Service) noteMissing(id string, kind nodelink.Upload_Kind, why error) {
	if errors.Is(why, remains.ErrNotStored) || errors.Is(why, remains.ErrNotUploaded) {
		return
	}
	loss := kind.Loss(why.Error())
	s.loop.Post(func(c *core.Core) {
		if l := c.Ledger.Lease(id); l != nil {
			c.Reports.NoteLoss([]*ledger.Lease{l}, loss)
		}
	})
}
