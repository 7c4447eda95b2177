//go:build linux

package nm

import (
	"context"
	"errors"
	"io"
	"os"
	"slices"

	"connectrpc.com/connect"

	"github.com/sluice-scheduler/sluice/api"
)

type execStream = connect.BidiStream[api.ExecRequest, api.ExecResponse]

// Exec implements api.NodeHandler.
func (s service) Exec(ctx context.Context, stream *execStream) error {
	first, err := stream.Receive()
	if err != nil && !errors.Is(err, io.EOF) {
		return err
	}
	start := first.GetStart()
	if start == nil {
		return connect.NewError(connect.CodeInvalidArgument, errors.New("an Exec stream must begin with `start`"))
	}
	l := leaseOf(ctx)
	s.mu.Lock()
	w, ending := s.open(l), l.ending
	if w != nil {
		err = w.reserve(start.GetEndsLease())
	}
	s.mu.Unlock()
	switch {
	case err != nil:
		return err
	case w == nil:
		return sendEnding(stream, ending)
	}

	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	request := launch{ExecStart: start, gone: ctx.Done()}
	uploading, stopUpload := context.WithCancel(ctx)
	defer stopUpload()
	if start.GetFiles() {
		defer context.AfterFunc(w.ended, stopUpload)()
		request.files = func() (io.Reader, error) { return receiveFiles(uploading, stream), nil }
	}
	c, ending := w.launch(uploading, request)
	if c == nil {
		return sendEnding(stream, ending)
	}
	if stdin := c.streams.stdin.ours; stdin != nil {
		defer closeAll(stdin)
		go forwardInput(stream, stdin)
	}
	return c.relay(ctx, stream)
}

func sendEnding(stream *execStream, ending *api.Ending) error {
	return stream.Send(&api.ExecResponse{Step: &api.ExecResponse_Ending{Ending: ending}})
}

// receiveFiles returns the tar that the client sends. The end of ctx interrupts a read that waits for the client.
func receiveFiles(ctx context.Context, stream *execStream) io.Reader {
	tarball, pieces := io.Pipe()
	context.AfterFunc(ctx, func() { pieces.CloseWithError(errAbandoned) })
	go func() {
		for {
			request, err := stream.Receive()
			if connect.CodeOf(err) == connect.CodeResourceExhausted {
				pieces.CloseWithError(err)
				return
			}
			switch step := request.GetStep().(type) {
			case *api.ExecRequest_Files:
				if _, err := pieces.Write(step.Files); err != nil {
					return
				}
			case *api.ExecRequest_FilesEnd:
				pieces.CloseWithError(nil)
				return
			default:
				pieces.CloseWithError(errAbandoned)
				return
			}
		}
	}()
	return tarball
}

// forwardInput closes the command's input when the client closes its side, or the stream breaks.
func forwardInput(stream *execStream, stdin *os.File) {
	defer closeAll(stdin)
	for {
		request, err := stream.Receive()
		if err != nil {
			return
		}
		// Input for a command that has closed its own is read and dropped, so that the client is not left waiting.
		_, _ = stdin.Write(request.GetStdin())
	}
}

// relay sends the client the command's pid, output and ending.
func (c *command) relay(ctx context.Context, stream *execStream) error {
	send := func(piece *api.Output) error {
		return stream.Send(&api.ExecResponse{Step: &api.ExecResponse_Output{Output: piece}})
	}
	err := stream.Send(&api.ExecResponse{Step: &api.ExecResponse_Pid{Pid: uint32(c.Pid)}})
	for err == nil {
		select {
		case piece := <-c.output:
			err = send(piece)
			recycle(piece.GetStdout())
			recycle(piece.GetStderr())
		case <-ctx.Done():
			err = ctx.Err()
		case <-c.finished:
			for _, piece := range slices.Concat(c.rest[:]...) {
				if err := send(piece); err != nil {
					return err
				}
			}
			return sendEnding(stream, c.ending)
		}
	}
	return err
}
