//go:build linux

package runner

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"

	"connectrpc.com/connect"
	"golang.org/x/sys/unix"

	"github.com/sluice-scheduler/sluice/api"
	"github.com/sluice-scheduler/sluice/nm/files"
	"github.com/sluice-scheduler/sluice/nm/ledger"
	"github.com/sluice-scheduler/sluice/nm/outputlog"
	"github.com/sluice-scheduler/sluice/nm/remains"
)

// Handle is what a caller may do with one lease.
type Handle struct {
	runner *Runner
	lease  *ledger.Lease
}

// Handle returns the handle on a live or ended lease.
func (r *Runner) Handle(l *ledger.Lease) Handle { return Handle{r, l} }

// reserve counts a command in. It returns no workspace if the lease has ended, or if it fails.
func (h Handle) reserve(endsLease bool) (*Workspace, error) {
	h.runner.state.Lock()
	defer h.runner.state.Unlock()
	w := h.runner.OpenLocked(h.lease)
	if w == nil {
		return nil, nil
	}
	if err := w.reserveLocked(endsLease); err != nil {
		return nil, err
	}
	return w, nil
}

// Exec starts a command for a client, which is there until ctx ends. If the command has files, upload is to return
// their tar, and to fail with ErrAbandoned once its context ends. A command that does not start has an ending instead.
func (h Handle) Exec(ctx context.Context, start *api.ExecStart, upload func(context.Context) io.Reader) (*Command, *api.Ending, error) {
	w, err := h.reserve(start.GetEndsLease())
	if err != nil {
		return nil, nil, err
	}
	if w == nil {
		return nil, h.lease.Ending, nil
	}
	request := Request{ExecStart: start, gone: ctx.Done()}
	if start.GetFiles() {
		var stopUpload context.CancelFunc
		ctx, stopUpload = context.WithCancel(ctx)
		defer stopUpload()
		defer context.AfterFunc(w.ended, stopUpload)()
		request.Tar = func() (io.Reader, error) { return upload(ctx), nil }
	}
	c, ending := w.launch(ctx, request)
	return c, ending, nil
}

// Signal signals the process group of a running command. The signal is written like SIGINT.
func (h Handle) Signal(pid int, name string) error {
	signal := unix.SignalNum(name)
	if signal == 0 {
		return connect.NewError(connect.CodeInvalidArgument, fmt.Errorf("%.40q is not a signal: write it like SIGINT", name))
	}
	h.runner.state.Lock()
	w := h.runner.workspaces[h.lease]
	running := w != nil && w.running[pid]
	if running {
		w.signalled = true
	}
	h.runner.state.Unlock()
	err := error(unix.ESRCH)
	if running {
		err = unix.Kill(-pid, signal)
	}
	switch {
	case errors.Is(err, unix.ESRCH):
		return connect.NewError(connect.CodeNotFound, fmt.Errorf("lease %s has no running command with pid %d", h.lease.ID, pid))
	case err != nil:
		return fmt.Errorf("signalling pid %d: %w", pid, err)
	}
	return nil
}

// Logs sends the lease's output so far and, if asked to follow, the rest as it comes.
func (h Handle) Logs(ctx context.Context, request *api.LogsRequest, send func(*api.Output) error) error {
	start := outputlog.Start{Tail: request.Tail, TailBytes: request.GetTailBytes(), Offset: request.GetOffset(), File: request.GetFile()}
	f, err := h.files(ctx)
	switch {
	case err != nil:
	case f == nil:
		err = h.referToManager(h.stored().LogsFrom(start, send))
	default:
		err = f.Log.ReadFrom(ctx, start, request.GetFollow(), send)
		err = cmp.Or(f.CheckLogKept(), err)
	}
	return h.explain("logs", err)
}

// Results sends a tar of the files that the lease has made.
func (h Handle) Results(ctx context.Context, send func(*api.Chunk) error) error {
	return h.explain("results", remains.SendChunks(send, func(out io.Writer) error {
		for {
			f, err := h.files(ctx)
			switch {
			case err != nil:
				return err
			case f == nil:
				return h.referToManager(h.stored().Results(out))
			}
			err = f.ReadResults(ctx, out, func() bool {
				h.runner.state.Lock()
				defer h.runner.state.Unlock()
				return h.filesLocked() == f
			})
			if !errors.Is(err, files.ErrMoved) {
				return err
			}
		}
	}))
}

func (h Handle) explain(what string, err error) error {
	if errors.As(err, new(remains.Missing)) {
		return remains.Refusal(what, h.lease.ID, h.runner.state.Host(), err)
	}
	if err != nil {
		return fmt.Errorf("reading the lease's %s: %w", what, err)
	}
	return nil
}

// referToManager turns the error for files that the store lacks into one on which clients ask the manager, if that gets
// a copy. It keeps them for longer than a node does, and knows why if they are missing there too.
func (h Handle) referToManager(err error) error {
	if missing, ok := errors.AsType[remains.Missing](err); ok && h.runner.config.Uploads {
		return connect.NewError(connect.CodeDataLoss, errors.New(string(missing)))
	}
	return err
}

// stored returns a reader of what the store has of the lease, which has ended.
func (h Handle) stored() remains.Lease {
	stored := h.runner.config.Sandbox.Stored(h.lease.ID)
	stored.Ended = h.lease.Ending.GetAt().AsTime()
	return stored
}

// files returns the lease's files, or nil if all that it left is in the store. If the lease has ended, it waits until
// they are complete.
func (h Handle) files(ctx context.Context) (*files.Lease, error) {
	r := h.runner
	r.state.Lock()
	live := r.OpenLocked(h.lease) != nil
	w, f := r.workspaces[h.lease], h.filesLocked()
	r.state.Unlock()
	if !live && w != nil {
		select {
		case <-w.settled:
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
	if f == nil || f.Stored() {
		return nil, nil
	}
	return f, nil
}

func (h Handle) filesLocked() *files.Lease {
	if w := h.runner.workspaces[h.lease]; w != nil {
		return w.files
	}
	return h.runner.config.Sandbox.Pending(h.lease.ID)
}
