//go:build linux

package nm

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"slices"

	"connectrpc.com/connect"
	"golang.org/x/sys/unix"

	"github.com/sluice-scheduler/sluice/api"
)

// service is the node as clients call it. Every call has passed authenticate.
type service struct{ *Node }

// Signal implements api.NodeHandler.
func (s service) Signal(ctx context.Context, request *api.SignalRequest) (*api.SignalResponse, error) {
	signal := unix.SignalNum(request.GetSignal())
	if signal == 0 {
		return nil, connect.NewError(connect.CodeInvalidArgument,
			fmt.Errorf("%.40q is not a signal: write it like SIGINT", request.GetSignal()))
	}
	l, pid := leaseOf(ctx), int(request.GetPid())
	s.mu.Lock()
	running := l.workspace != nil && l.workspace.running[pid]
	if running {
		l.workspace.signalled = true
	}
	s.mu.Unlock()
	err := error(unix.ESRCH)
	if running {
		err = unix.Kill(-pid, signal)
	}
	switch {
	case errors.Is(err, unix.ESRCH):
		return nil, connect.NewError(connect.CodeNotFound, fmt.Errorf("lease %s has no running command with pid %d", l.id, pid))
	case err != nil:
		return nil, fmt.Errorf("signalling pid %d: %w", pid, err)
	}
	return &api.SignalResponse{}, nil
}

// Logs implements api.NodeHandler.
func (s service) Logs(ctx context.Context, request *api.LogsRequest, stream *connect.ServerStream[api.Output]) error {
	f, err := s.filesOf(ctx)
	if err != nil {
		return err
	}
	return f.log.Read(ctx, request.GetFollow(), stream.Send)
}

// Results implements api.NodeHandler.
func (s service) Results(ctx context.Context, _ *api.ResultsRequest, stream *connect.ServerStream[api.Chunk]) error {
	dir, err := s.holdDirectory(ctx)
	if err != nil {
		return err
	}
	defer dir.packing.RUnlock()
	out := bufio.NewWriterSize(chunkWriter{stream}, pieceBytes)
	if err := dir.packResults(ctx, out); err != nil {
		return fmt.Errorf("packing the lease's results: %w", err)
	}
	return out.Flush()
}

// holdDirectory read-locks the directory with the lease's results, which move if its worker goes back to its pool.
func (s service) holdDirectory(ctx context.Context) (*directory, error) {
	for {
		f, err := s.filesOf(ctx)
		if err != nil {
			return nil, err
		}
		f.dir.packing.RLock()
		s.mu.Lock()
		now := leaseOf(ctx).files
		s.mu.Unlock()
		if now == f || now == nil {
			return f.dir, nil
		}
		f.dir.packing.RUnlock()
	}
}

// filesOf returns the files of the call's lease. If the lease has ended, it waits until they are complete.
func (s service) filesOf(ctx context.Context) (*files, error) {
	l := leaseOf(ctx)
	s.mu.Lock()
	live := s.open(l) != nil
	w, f := l.workspace, l.files
	s.mu.Unlock()
	if f == nil {
		f = newFiles(&s.sandbox, l.id)
		return f, f.close()
	}
	if !live && w != nil {
		select {
		case <-w.settled:
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
	return f, nil
}

type chunkWriter struct {
	stream *connect.ServerStream[api.Chunk]
}

func (w chunkWriter) Write(data []byte) (int, error) {
	for piece := range slices.Chunk(data, pieceBytes) {
		if err := w.stream.Send(&api.Chunk{Data: piece}); err != nil {
			return 0, err
		}
	}
	return len(data), nil
}
