package client

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sluice-scheduler/sluice/api"
	"github.com/sluice-scheduler/sluice/internal/pause"
)

const (
	// stalledAfter is how long a write of output may take before the lease is watched.
	stalledAfter = 100 * time.Millisecond
	// mostAhead is above all that pipes and sockets hold: Linux lets a connection have 36 MiB, and hosts are tuned to more.
	mostAhead       = 256 << 20
	endPollInterval = 5 * time.Second
)

// readAhead has a command's replies, for a writer that may stall, as a pager does. That holds up the command while its
// lease lives. But then nothing keeps the node, and what is on its way would go with it, so that is fetched into memory.
type readAhead struct {
	receive execReplies
	// stall is running while a reply is being written.
	stall *time.Timer

	mu    sync.Mutex
	ahead []*api.ExecResponse
	bytes int
	err   error
}

// newReadAhead takes a function that waits for the lease's end, and reports whether that came before ctx's.
func newReadAhead(ctx context.Context, receive execReplies, awaitEnd func(context.Context) bool) *readAhead {
	r := &readAhead{receive: receive}
	var watching atomic.Bool
	r.stall = time.AfterFunc(time.Hour, func() {
		if !watching.Swap(true) && awaitEnd(ctx) {
			for r.fetch() {
			}
		}
	})
	r.stall.Stop()
	return r
}

func (r *readAhead) fetch() (more bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.err == nil {
		r.receiveOne()
	}
	return r.err == nil && r.bytes < mostAhead
}

func (r *readAhead) receiveOne() {
	var reply *api.ExecResponse
	if reply, r.err = r.receive(); r.err == nil {
		r.ahead = append(r.ahead, reply)
		r.bytes += len(reply.GetOutput().GetStdout()) + len(reply.GetOutput().GetStderr())
	}
}

func (r *readAhead) next() (*api.ExecResponse, error) {
	r.stall.Stop()
	r.mu.Lock()
	defer r.mu.Unlock()
	if len(r.ahead) == 0 && r.err == nil {
		r.bytes = 0
		r.receiveOne()
	}
	if len(r.ahead) == 0 {
		return nil, r.err
	}
	reply := r.ahead[0]
	if r.ahead[0], r.ahead = nil, r.ahead[1:]; reply.GetOutput() != nil {
		r.stall.Reset(stalledAfter)
	}
	return reply, nil
}

func (l *Lease) awaitEnd(ctx context.Context) bool {
	select {
	case <-l.Done():
		return true
	case <-ctx.Done():
		return false
	}
}

// pollForEnd is awaitEnd for a lease of another app.
func (r *route) pollForEnd(ctx context.Context) bool {
	for ; ctx.Err() == nil; pause.For(ctx, endPollInterval) {
		if lease, _ := r.client.GetLease(ctx, r.lease); lease.GetEnding() != nil {
			return true
		}
	}
	return false
}
