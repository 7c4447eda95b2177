//go:build linux

package nm

import (
	"context"
	"os"
	"sync"

	"golang.org/x/sys/unix"
	"google.golang.org/protobuf/proto"

	"github.com/sluice-scheduler/sluice/api"
	"github.com/sluice-scheduler/sluice/nm/children"
)

// command is a process that the node started in a lease.
type command struct {
	children.Child
	workspace *workspace
	endsLease bool
	streams   streams

	// output carries pieces to the client at the client's pace, until gone.
	output chan *api.Output
	gone   <-chan struct{}
	// over ends when the client is due nothing but what is already in the pipes. That goes to rest instead,
	// so that a stuck client holds up nothing.
	over context.Context
	// finished is closed once rest and ending are complete.
	finished chan struct{}
	rest     [2][]*api.Output
	ending   *api.Ending
}

// supervise sees a started command to its end, in the background. It needs the workspace's lock.
func (c *command) supervise(enclosure enclosure) {
	w := c.workspace
	w.node.mu.Lock()
	w.running[c.Pid] = true
	w.node.mu.Unlock()

	var markOver context.CancelFunc
	c.over, markOver = context.WithCancel(context.Background())
	c.output, c.finished = make(chan *api.Output), make(chan struct{})
	w.pumps.Go(func() {
		var delivered, logged sync.WaitGroup
		for i, from := range []*os.File{c.streams.stdout.ours, c.streams.stderr.ours} {
			delivered.Add(1)
			logged.Go(func() {
				pump(c.over, from, func(data []byte) { c.deliver(i, c.record(i, data)) })
				delivered.Done()
				pump(w.dead, from, func(data []byte) { c.record(i, data) })
			})
		}
		c.ending = c.conclude(<-c.Exit, enclosure)
		if w.ended.Err() != nil {
			<-w.dead.Done()
		}
		markOver()
		delivered.Wait()
		close(c.finished)
		logged.Wait()
		closeAll(c.streams.stdout.ours, c.streams.stderr.ours)
		w.node.update(func() { w.commands-- })
	})
}

// record logs a piece of standard output (0) or error (1).
func (c *command) record(stream int, data []byte) *api.Output {
	piece := &api.Output{Stdout: data}
	if stream == 1 {
		piece = &api.Output{Stderr: data}
	}
	w := c.workspace
	if err := w.files.log.Append(piece); err != nil {
		w.logFailed.Do(func() { w.node.log.Warn("a lease's log is losing output", "lease", w.lease.id, "error", err) })
	}
	return piece
}

func (c *command) deliver(stream int, piece *api.Output) {
	if c.over.Err() == nil {
		select {
		case c.output <- piece:
			return
		case <-c.gone:
			return
		case <-c.over.Done():
		}
	}
	c.rest[stream] = append(c.rest[stream], piece)
}

// conclude says how the command ended, and ends the lease if that follows.
func (c *command) conclude(status unix.WaitStatus, enclosure enclosure) *api.Ending {
	w := c.workspace
	w.node.mu.Lock()
	delete(w.running, c.Pid)
	w.node.mu.Unlock()

	own := newEnding(api.Ending_EXITED, status.ExitStatus(), "the command exited with status %d", status.ExitStatus())
	if status.Signaled() {
		own = newEnding(api.Ending_EXITED, exitSignalled+int(status.Signal()), "the command was killed by signal %d (%v)",
			int(status.Signal()), status.Signal())
	}
	switch {
	case enclosure.OutOfMemory():
		// The exit can arrive before the watch's word.
		w.end(w.outOfMemory())
	case c.endsLease:
		w.end(own)
	}
	lease := w.ending()
	switch {
	case lease == nil:
		return own
	case lease == own || lease.GetCause() == api.Ending_OUT_OF_MEMORY:
		return lease
	}
	// The lease's end is why the command died.
	ending := proto.CloneOf(lease)
	ending.ExitCode = own.GetExitCode()
	if lease.GetCause() == api.Ending_EXITED || lease.GetCause() == api.Ending_START_FAILED {
		ending.Message = "the lease ended with another command: " + lease.GetMessage()
	}
	return ending
}
