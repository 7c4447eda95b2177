package client

import (
	"context"
	"errors"
	"io"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/sluice-scheduler/sluice/api"
	"github.com/sluice-scheduler/sluice/internal/list"
	"github.com/sluice-scheduler/sluice/internal/scratch"
)

// Command is a process to start in a lease, as the lease's owner.
type Command struct {
	// Args is the program and its arguments. No shell reads them; the program is looked up in the command's PATH.
	// For the job of a pool's worker they are only arguments, and there may be none.
	Args []string
	// Env is "KEY=value" pairs, over a clean environment.
	Env []string
	// Dir is the lease's private directory if empty, and a relative path is taken from there.
	Dir string
	// Files are local files and directories to copy into the private directory first.
	Files []string
	// Stdin is /dev/null if nil. As with os/exec, a Read may still be pending after the command has ended.
	Stdin io.Reader
	// Stdout and Stderr are written from one goroutine, without loss: a slow writer slows the command. Nil discards.
	Stdout, Stderr io.Writer
	// EndsLease ends the lease when this command ends. A lease takes one such command.
	EndsLease bool
	// Channel gives the command a Unix stream socket as descriptor 3, which it finds in SLUICE_CHANNEL_FD.
	// [Process.Channel] is the other end. Stdin must then be nil.
	Channel bool
	// Terminal, if set, makes the command's standard streams a new controlling terminal of this size. Stdin is then what is
	// typed, and all output goes to Stdout. If Start's context ends or the connection breaks, the terminal hangs up.
	Terminal *TerminalSize
	// GangPort leaves the lease's last port out of SLUICE_PORTS. A job sets it for the port that it has added for its gang.
	GangPort bool
	// BatchStart lets Start's return and the first output come up to 10 ms late, which makes a short command cheaper.
	BatchStart bool

	// snapshot, if set, is the tar that is sent in place of what Files hold now.
	snapshot *scratch.Buffer
}

func (c Command) proto() *api.Command {
	return &api.Command{Argv: byteStrings(c.Args), Env: byteStrings(c.Env), Dir: []byte(c.Dir), GangPort: c.GangPort}
}

// checkUnattended is for a command that the manager starts, with no client at its other end.
func (c Command) checkUnattended() error {
	if c.Channel || c.Terminal != nil {
		return errors.New("the command of a detached job or a pool can have neither a channel nor a terminal, since no client is connected to it")
	}
	return nil
}

func byteStrings(texts []string) [][]byte {
	return list.Map(texts, func(text string) []byte { return []byte(text) })
}

// Process is a command that has started.
type Process struct {
	route   *route
	pid     uint32
	channel *Channel
	done    chan struct{}
	ending  *api.Ending
	err     error
}

// Start returns once the command is running in the lease. If the node could not start it, the error is an
// [*EndedError]. When ctx ends, so do the command's input and the copying of its output, but it runs on into the logs:
// to stop it, signal it or release the lease.
func (l *Lease) Start(ctx context.Context, command Command) (*Process, error) {
	return l.route.start(ctx, command, l.awaitEnd)
}

// Start is [Lease.Start] for a lease known by its id.
func (c *Client) Start(ctx context.Context, lease string, command Command) (*Process, error) {
	r := c.routeTo(lease)
	return r.start(ctx, command, r.pollForEnd)
}

// Pid returns the process's id on its node. It is zero if the connection broke before the node had said.
func (p *Process) Pid() int { return int(p.pid) }

// Channel returns the client's end of the command's channel, or nil if [Command.Channel] was not set.
func (p *Process) Channel() *Channel { return p.channel }

// Signal signals the command's process group.
func (p *Process) Signal(ctx context.Context, signal syscall.Signal) error {
	return p.route.callNode(ctx, func(ctx context.Context, node api.NodeClient) error {
		_, err := node.Signal(ctx, &api.SignalRequest{Pid: p.pid, Signal: unix.SignalName(signal)})
		return err
	})
}

// Wait returns how the command ended, once all its output is written. A status other than zero is not an error:
// an error means that the node was lost, a writer failed or Start's context ended, so that the ending is unknown.
func (p *Process) Wait() (*api.Ending, error) {
	<-p.done
	return p.ending, p.err
}

func (r *route) start(ctx context.Context, command Command, awaitEnd func(context.Context) bool) (*Process, error) {
	// A channel cannot be taken up again, so a start whose answer was lost is not repeated.
	if command.EndsLease && !command.Channel {
		return r.startMain(ctx, command, awaitEnd)
	}
	return r.startOnce(ctx, command, awaitEnd)
}

func (r *route) startOnce(ctx context.Context, command Command, awaitEnd func(context.Context) bool) (*Process, error) {
	p := &Process{route: r, done: make(chan struct{})}
	err := r.call(ctx, func(ctx context.Context, access *api.NodeAccess) error {
		node, giveBack, err := r.client.nodes.borrow(access)
		if err != nil {
			return err
		}
		ctx, hangUp := context.WithCancelCause(ctx)
		copier := newOutputCopier(ctx, command, awaitEnd)
		next, err := p.launch(withBodyWrapper(ctx, copier.wrap), node, command, hangUp)
		if err != nil {
			hangUp(nil)
			giveBack()
			return err
		}
		go func() {
			defer close(p.done)
			defer giveBack()
			defer copier.spool.Discard()
			defer hangUp(nil)
			p.ending, p.err = copier.copyUntilEnding(next, p.channel)
			if p.err != nil && ctx.Err() != nil {
				p.err = context.Cause(ctx)
			}
			p.err = describeNode(access, p.err)
			if p.channel != nil {
				p.channel.end(p.err)
			}
		}()
		return nil
	})
	if err != nil {
		return nil, err
	}
	return p, nil
}

func writeOutput(output *api.Output, stdout, stderr io.Writer) (err error) {
	if len(output.GetStdout()) > 0 && stdout != nil {
		_, err = stdout.Write(output.GetStdout())
	}
	if len(output.GetStderr()) > 0 && stderr != nil && err == nil {
		_, err = stderr.Write(output.GetStderr())
	}
	return err
}
