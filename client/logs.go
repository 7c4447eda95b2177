package client

import (
	"cmp"
	"context"
	"io"
	"os"

	"connectrpc.com/connect"

	"github.com/sluice-scheduler/sluice/api"
	"github.com/sluice-scheduler/sluice/internal/archive"
)

// LogOptions says where a lease's kept output goes.
type LogOptions struct {
	// Stdout and Stderr discard if nil.
	Stdout, Stderr io.Writer
	// Follow goes on until the lease has ended.
	Follow bool
	// Dropped, if set, is called at each place where the node dropped output to keep the log under its cap.
	Dropped func(bytes uint64)
}

// Logs copies the kept output of the lease's commands, also after the lease has ended.
func (l *Lease) Logs(ctx context.Context, options LogOptions) error {
	return l.route.logs(ctx, options)
}

// Logs is [Lease.Logs] for a lease known by its id.
func (c *Client) Logs(ctx context.Context, lease string, options LogOptions) error {
	return c.routeTo(lease).logs(ctx, options)
}

// Results copies the lease's private directory into dir, less the files that were sent and not changed.
// It makes dir if need be, and also works after the lease has ended.
func (l *Lease) Results(ctx context.Context, dir string) error { return l.route.results(ctx, dir) }

// Results is [Lease.Results] for a lease known by its id.
func (c *Client) Results(ctx context.Context, lease, dir string) error {
	return c.routeTo(lease).results(ctx, dir)
}

func (r *route) logs(ctx context.Context, options LogOptions) error {
	return r.callShared(ctx, func(ctx context.Context, node api.NodeClient) error {
		stream, err := node.Logs(ctx, &api.LogsRequest{Follow: options.Follow})
		if err != nil {
			return err
		}
		defer func() { _ = stream.Close() }()
		for stream.Receive() {
			if dropped := stream.Msg().GetDropped(); dropped > 0 && options.Dropped != nil {
				options.Dropped(dropped)
			}
			if err := writeOutput(stream.Msg(), options.Stdout, options.Stderr); err != nil {
				return err
			}
		}
		return stream.Err()
	})
}

func (r *route) results(ctx context.Context, dir string) error {
	if err := os.MkdirAll(dir, 0o777); err != nil {
		return err
	}
	return r.callShared(ctx, func(ctx context.Context, node api.NodeClient) error {
		stream, err := node.Results(ctx, &api.ResultsRequest{})
		if err != nil {
			return err
		}
		defer func() { _ = stream.Close() }()
		tar := &chunkReader{stream: stream}
		if err := archive.Unpack(tar, dir); err != nil {
			return err
		}
		// The node may report a failure after the end of the tar.
		_, err = io.Copy(io.Discard, tar)
		return err
	})
}

type chunkReader struct {
	stream *connect.ServerStreamForClient[api.Chunk]
	unread []byte
}

func (r *chunkReader) Read(p []byte) (int, error) {
	for len(r.unread) == 0 {
		if !r.stream.Receive() {
			return 0, cmp.Or(r.stream.Err(), io.EOF)
		}
		r.unread = r.stream.Msg().GetData()
	}
	n := copy(p, r.unread)
	r.unread = r.unread[n:]
	return n, nil
}
