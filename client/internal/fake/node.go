package fake

import (
	"bytes"
	"context"
	"errors"
	"io"
	"strings"
	"sync"
	"sync/atomic"

	"connectrpc.com/connect"

	"github.com/sluice-scheduler/sluice/api"
)

// Node simulates commands by calling a function.
type Node struct {
	api.UnimplementedNodeHandler
	// Manager, if set, is told when a command ends its lease.
	Manager *Manager
	Program func(*Run) *api.Ending
	// UnsentLog, if set, makes each command succeed with this in its log, and its stream break before the pid is sent.
	UnsentLog string
	// RunsOn makes such a command outlast the break: it ends only once its log is followed.
	RunsOn bool

	started sync.Map
	lastPid atomic.Uint32
	signals sync.Map
}

// Run is one command as its program sees it.
type Run struct {
	Lease   string
	Start   *api.ExecStart
	Files   bytes.Buffer
	Signals chan string

	stream *connect.BidiStream[api.ExecRequest, api.ExecResponse]
}

// Exit returns a plain exit.
func Exit(code int32) *api.Ending {
	return &api.Ending{Cause: api.Ending_EXITED, ExitCode: code, Message: "it exited"}
}

// Env returns the last value that the command was given for a variable.
func (r *Run) Env(name string) (value string) {
	for _, pair := range r.Start.GetCommand().GetEnv() {
		if given, ok := strings.CutPrefix(string(pair), name+"="); ok {
			value = given
		}
	}
	return value
}

// Print sends output.
func (r *Run) Print(stdout, stderr string) {
	output := &api.Output{Stdout: []byte(stdout), Stderr: []byte(stderr)}
	_ = r.stream.Send(&api.ExecResponse{Step: &api.ExecResponse_Output{Output: output}})
}

// CopyInput reads the command's input to its end.
func (r *Run) CopyInput(to io.Writer) {
	for request, err := r.stream.Receive(); err == nil; request, err = r.stream.Receive() {
		_, _ = to.Write(request.GetStdin())
	}
}

// Exec runs the program.
func (n *Node) Exec(ctx context.Context, stream *connect.BidiStream[api.ExecRequest, api.ExecResponse]) error {
	request, err := stream.Receive()
	if err != nil {
		return err
	}
	run := &Run{Lease: BearerToken(ctx), Start: request.GetStart(), Signals: make(chan string, 8), stream: stream}
	for run.Start.GetFiles() && !request.GetFilesEnd() {
		request, err = stream.Receive()
		if err != nil {
			return err
		}
		run.Files.Write(request.GetFiles())
	}
	if n.RunsOn {
		if _, again := n.started.LoadOrStore(run.Lease, true); again {
			return connect.NewError(connect.CodeAlreadyExists, errors.New("the lease has its command"))
		}
		return connect.NewError(connect.CodeCanceled, io.ErrUnexpectedEOF)
	}
	if n.UnsentLog != "" {
		n.Manager.End(run.Lease, Exit(0))
		return connect.NewError(connect.CodeInternal, io.ErrUnexpectedEOF)
	}
	pid := n.lastPid.Add(1)
	n.signals.Store(pid, run.Signals)
	if err := stream.Send(&api.ExecResponse{Step: &api.ExecResponse_Pid{Pid: pid}}); err != nil {
		return err
	}
	ending := n.Program(run)
	if n.Manager != nil && run.Start.GetEndsLease() {
		n.Manager.End(run.Lease, ending)
	}
	return stream.Send(&api.ExecResponse{Step: &api.ExecResponse_Ending{Ending: ending}})
}

// Logs sends UnsentLog.
func (n *Node) Logs(ctx context.Context, request *api.LogsRequest, stream *connect.ServerStream[api.Output]) error {
	if n.UnsentLog == "" {
		return n.UnimplementedNodeHandler.Logs(ctx, request, stream)
	}
	if n.RunsOn {
		n.Manager.End(BearerToken(ctx), Exit(0))
	}
	return stream.Send(&api.Output{Stdout: []byte(n.UnsentLog)})
}

// Signal hands the signal's name to the program.
func (n *Node) Signal(_ context.Context, request *api.SignalRequest) (*api.SignalResponse, error) {
	if signals, ok := n.signals.Load(request.GetPid()); ok {
		signals.(chan string) <- request.GetSignal()
	}
	return &api.SignalResponse{}, nil
}
