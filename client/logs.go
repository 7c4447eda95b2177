package client

import (
	"cmp"
	"context"
	"errors"
	"io"
	"os"

	"connectrpc.com/connect"

	"github.com/sluice-scheduler/sluice/api"
	"github.com/sluice-scheduler/sluice/client/internal/output"
	"github.com/sluice-scheduler/sluice/internal/archive"
)

// maxRelayedLogs is how many followed logs are read from the manager at a time. All of a node's followers turn to it
// together when the node goes, and each stream may have 4 MiB waiting in memory.
const maxRelayedLogs = 4

// LogOptions says where a lease's kept output goes.
type LogOptions struct {
	// Stdout and Stderr discard if nil.
	Stdout, Stderr io.Writer
	// Follow goes on until the lease has ended.
	Follow bool
	// Tail, if set, begins that many lines before the end, counting standard output and error together.
	Tail *uint64
	// TailBytes, if above zero, shortens the Tail to that many bytes, even within a line. A node of an older Sluice ignores it.
	TailBytes uint64
	// File, if set, is the only one to copy of those that LogFiles names. Tail then counts its lines alone.
	File string
	// Files, if set, returns the writers for what a container wrote to a file in its log directory.
	// Otherwise that goes to Stdout and Stderr too.
	Files func(name string) (stdout, stderr io.Writer)
	// Dropped, if set, is called at each place where output is missing: lost, or dropped by a service's log, which rotates.
	Dropped func(bytes uint64)
	// At, if set, is called before each piece of output is written, with how many bytes of the log come before it.
	At func(offset uint64)
}

// Logs copies the kept output of the lease's commands, also after the lease has ended.
// If the node knows some to be lost, it fails after copying the rest.
func (l *Lease) Logs(ctx context.Context, options LogOptions) error {
	return l.route.logs(ctx, options)
}

// Logs is [Lease.Logs] for a lease known by its id.
func (c *Client) Logs(ctx context.Context, lease string, options LogOptions) error {
	return c.routeTo(lease).logs(ctx, options)
}

// LogFiles lists the files that a lease's log has output of, by name: "stdout", "stderr", and those of a container's log directory.
func (c *Client) LogFiles(ctx context.Context, lease string) ([]*api.LogFile, error) {
	var response *api.ListLogFilesResponse
	err := c.routeTo(lease).fromNodeOrManager(ctx, func(ctx context.Context, node api.NodeClient) (err error) {
		response, err = node.ListLogFiles(ctx, &api.ListLogFilesRequest{})
		return err
	}, func() (err error) {
		response, err = c.manager.ListLogFiles(ctx, &api.LeaseLogFilesRequest{Lease: lease})
		return err
	})
	return response.GetFiles(), err
}

// Results copies the lease's private directory into dir, less the files that were sent and not changed.
// It makes dir if need be, and also works after the lease has ended.
func (l *Lease) Results(ctx context.Context, dir string) error { return l.route.results(ctx, dir) }

// Results is [Lease.Results] for a lease known by its id.
func (c *Client) Results(ctx context.Context, lease, dir string) error {
	return c.routeTo(lease).results(ctx, dir)
}

func (r *route) logs(ctx context.Context, options LogOptions) error {
	err := r.logsFrom(ctx, 0, options)
	if !errors.Is(err, errNoTail) {
		return err
	}
	// An older node or manager sends a log only whole, so it is read once just to find where its last lines begin.
	finder := &tailFinder{lines: *options.Tail}
	err = r.logsFrom(ctx, 0, LogOptions{Stdout: finder, Stderr: finder, Dropped: finder.skip})
	if err != nil && connect.CodeOf(err) != connect.CodeNotFound { // The second reading reports lost output again.
		return err
	}
	options.Tail = nil
	return r.logsFrom(ctx, finder.start(), options)
}

var errNoTail = errors.New("the log's source cannot begin at its last lines")

// logsFrom begins at options.Tail if that is set, and otherwise after the given count of bytes.
func (r *route) logsFrom(ctx context.Context, shown uint64, options LogOptions) error {
	// Once a source has said where the tail begins, shown stands for it. So a second source goes on where the first broke off.
	tail, file := options.Tail, wireText(options.File)
	var skip uint64
	write := func(piece *api.Output) error {
		switch {
		case piece.Offset != nil:
			tail, shown = nil, max(shown, piece.GetOffset())
			skip = shown - piece.GetOffset()
		case tail != nil:
			return errNoTail
		}
		skip = skipOutput(piece, skip)
		shown += piece.GetDropped()
		if piece.GetDropped() > 0 && options.Dropped != nil {
			options.Dropped(piece.GetDropped())
		}
		if options.At != nil {
			options.At(shown)
		}
		shown += uint64(piece.Len())
		return options.write(piece)
	}
	tap := &output.Tap{Write: write}
	show := func(stream *connect.ServerStreamForClient[api.Output], err error) error {
		if err != nil {
			return err
		}
		defer func() { _ = stream.Close() }()
		// A source starts from the beginning unless it says otherwise, and the one before may have broken off part way.
		for skip = shown; stream.Receive(); {
			if err := write(stream.Msg()); err != nil {
				return err
			}
		}
		return cmp.Or(tap.Err(), stream.Err())
	}
	return r.fromNodeOrManager(ctx, func(ctx context.Context, node api.NodeClient) error {
		request := &api.LogsRequest{Follow: options.Follow, Tail: tail, TailBytes: options.TailBytes, Offset: shown, File: file}
		return show(node.Logs(withBodyWrapper(ctx, tap.Wrap), request))
	}, func() error {
		if options.Follow {
			if err := r.client.relayedLogs.Acquire(ctx, 1); err != nil {
				return err
			}
			defer r.client.relayedLogs.Release(1)
		}
		return show(r.client.manager.Logs(ctx, &api.LeaseLogsRequest{Lease: r.lease, Tail: tail, TailBytes: options.TailBytes, Offset: shown, File: file}))
	})
}

func (o LogOptions) write(piece *api.Output) error {
	switch {
	case o.File != "" && piece.LogFile() != o.File:
		return nil // An older node sends every file.
	case o.Files != nil && piece.GetFile() != "":
		stdout, stderr := o.Files(piece.GetFile())
		return writeOutput(piece, stdout, stderr)
	}
	return writeOutput(piece, o.Stdout, o.Stderr)
}

// skipOutput takes up to count bytes off the front of a piece, and returns how many are still to be skipped.
func skipOutput(piece *api.Output, count uint64) uint64 {
	take := func(available uint64) uint64 {
		taken := min(count, available)
		count -= taken
		return taken
	}
	piece.Dropped -= take(piece.GetDropped())
	piece.Stdout = piece.Stdout[take(uint64(len(piece.GetStdout()))):]
	piece.Stderr = piece.Stderr[take(uint64(len(piece.GetStderr()))):]
	return count
}

func (r *route) results(ctx context.Context, dir string) error {
	if err := os.MkdirAll(dir, 0o777); err != nil {
		return err
	}
	unpack := func(stream *connect.ServerStreamForClient[api.Chunk], err error) error {
		if err != nil {
			return err
		}
		defer func() { _ = stream.Close() }()
		tar := &chunkReader{stream: stream}
		err = archive.Unpack(tar, dir)
		if err == nil {
			// A failure may be reported after the end of the tar.
			_, err = io.Copy(io.Discard, tar)
		}
		return err
	}
	return r.fromNodeOrManager(ctx, func(ctx context.Context, node api.NodeClient) error {
		return unpack(node.Results(ctx, &api.ResultsRequest{}))
	}, func() error {
		return unpack(r.client.manager.Results(ctx, &api.LeaseResultsRequest{Lease: r.lease}))
	})
}

// fromNodeOrManager turns to the manager, which reads the node's sandbox, if the node has gone or gives no answer.
func (r *route) fromNodeOrManager(ctx context.Context, fromNode func(context.Context, api.NodeClient) error, fromManager func() error) error {
	var final bool
	err := r.retryRelayBreaks(ctx, func() error {
		return r.callNode(ctx, func(ctx context.Context, node api.NodeClient) error {
			err := fromNode(ctx, node)
			// DATA_LOSS is from a node that no longer has the files, but may have given the manager a copy.
			final = !isOutage(err) && connect.CodeOf(err) != connect.CodeDataLoss
			return err
		})
	})
	if err == nil || final || ctx.Err() != nil {
		return err
	}
	second := r.retryRelayBreaks(ctx, fromManager)
	if connect.CodeOf(second) == connect.CodeFailedPrecondition {
		return err // The lease is still live, so the node's failure is the error to report.
	}
	return describe("the manager", second)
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
