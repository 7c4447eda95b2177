//go:build linux

package nm

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"time"

	"connectrpc.com/connect"
	"google.golang.org/protobuf/proto"

	"github.com/sluice-scheduler/sluice/api"
	"github.com/sluice-scheduler/sluice/internal/nodelink"
)

// localService is the node as daemons on its host call it. Every call has passed authenticateLocal.
type localService struct{ *Node }

// Attach implements api.LocalHandler.
func (s localService) Attach(ctx context.Context, request *api.AttachRequest) (*api.AttachResponse, error) {
	c := localCallerOf(ctx)
	t, err := c.task(request.GetPid(), request.GetTid())
	if err != nil {
		return nil, err
	}
	enforcement, err := s.attach(ctx, c, t)
	if err != nil {
		return nil, err
	}
	return &api.AttachResponse{Enforcement: enforcement}, nil
}

// Detach implements api.LocalHandler.
func (s localService) Detach(ctx context.Context, request *api.DetachRequest) (*api.DetachResponse, error) {
	c := localCallerOf(ctx)
	t, err := c.task(request.GetPid(), request.GetTid())
	if err != nil {
		return nil, err
	}
	s.mu.Lock()
	w, known := c.lease.workspace, c.lease.loan.attached[t] != nil
	s.mu.Unlock()
	if !known || w == nil {
		return &api.DetachResponse{}, nil
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	a := c.lease.loan.attached[t]
	if a != nil && c.delegation != "" && c.uid != 0 && a.uid != c.uid {
		return nil, denied("%v was attached by another user", t)
	}
	if err := w.giveBack(func(other *attachment) bool { return other == a }); err != nil {
		return nil, fmt.Errorf("putting back %v: %w", t, err)
	}
	return &api.DetachResponse{}, nil
}

func (c *localCaller) task(pid, tid uint32) (task, error) {
	switch pid = cmp.Or(pid, c.pid); {
	case max(pid, tid) > math.MaxInt32:
		return task{}, connect.NewError(connect.CodeInvalidArgument,
			fmt.Errorf("%d cannot be the id of a process or thread", max(pid, tid)))
	case c.pid == 0:
		return task{}, refused("the caller is outside the node's pid namespace, so their ids mean different processes")
	}
	return task{int(pid), int(tid)}, nil
}

// KeepAlive implements api.LocalHandler.
func (s localService) KeepAlive(ctx context.Context, _ *api.KeepAliveRequest) (*api.KeepAliveResponse, error) {
	l := localCallerOf(ctx).lease
	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case l.ending != nil:
		return nil, refused("%w", l.errEnded())
	case !s.manager.current:
		return nil, connect.NewError(connect.CodeUnavailable,
			errors.New("the node has no resource manager just now, and only that can renew a lease"))
	}
	s.report(func(r *nodelink.Report) {
		if !slices.Contains(r.GetRenewed(), l.id) {
			r.Renewed = append(r.Renewed, l.id)
		}
	})
	return &api.KeepAliveResponse{}, nil
}

// Describe implements api.LocalHandler.
func (s localService) Describe(ctx context.Context, _ *api.DescribeRequest) (*api.LeaseState, error) {
	l := localCallerOf(ctx).lease
	s.mu.Lock()
	w := l.workspace
	s.mu.Unlock()
	if w != nil {
		w.mu.Lock()
		w.review()
		w.mu.Unlock()
	}
	s.mu.Lock()
	state := l.state()
	s.mu.Unlock()
	return measure(state, w), nil
}

// Watch implements api.LocalHandler.
func (s localService) Watch(ctx context.Context, _ *api.WatchRequest, stream *connect.ServerStream[api.LeaseState]) error {
	c := localCallerOf(ctx)
	l := c.lease
	for sent := (*api.LeaseState)(nil); ; {
		s.mu.Lock()
		w, state, err := s.open(l), l.state(), s.stillAuthorised(c)
		left := timeLeft(l.grant, c.delegation, s.managerNow())
		if l.loan.changed == nil {
			l.loan.changed = make(chan struct{})
		}
		// Each change to the node would wake every watcher. But a worker's workspace may outlive its lease.
		changed, anyChange := l.loan.changed, (<-chan struct{})(nil)
		if l.grant.GetWorker() != nil {
			anyChange = s.nextChange()
		}
		s.mu.Unlock()
		if err != nil {
			return err
		}
		if !proto.Equal(state, sent) {
			if err := stream.Send(measure(proto.CloneOf(state), w)); err != nil {
				return err
			}
			sent = state
		}
		if w == nil {
			return nil
		}
		select {
		case <-changed:
		case <-anyChange:
		case <-w.ended.Done():
		case <-time.After(left):
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// state is what the books say. It needs the node's lock.
func (l *lease) state() *api.LeaseState {
	record := l.lastRecord()
	state := &api.LeaseState{
		Lease: l.id, User: record.GetUser(), Queue: record.GetQueue(), Size: l.ownSize().Proto(), Ports: record.GetPorts(),
		PreemptAt: l.grant.GetPreemptAt(), Ending: l.ending,
	}
	if l.ending != nil {
		return state
	}
	for _, a := range l.loan.attached {
		state.Attached = append(state.Attached, &api.Attached{Pid: uint32(a.pid), Tid: uint32(a.tid), Enforcement: a.enforcement})
	}
	slices.SortFunc(state.GetAttached(), func(a, b *api.Attached) int {
		return cmp.Or(cmp.Compare(a.GetPid(), b.GetPid()), cmp.Compare(a.GetTid(), b.GetTid()))
	})
	return state
}

// measure adds what the kernel says of memory. The workspace may be nil.
func measure(state *api.LeaseState, w *workspace) *api.LeaseState {
	if w == nil || state.GetEnding() != nil {
		return state
	}
	w.mu.Lock()
	enclosure := w.enclosure
	w.mu.Unlock()
	if enclosure != nil {
		state.MemUsedMib = mibOf(enclosure.Memory())
	}
	resident := map[uint32]int64{}
	for _, a := range state.GetAttached() {
		if _, known := resident[a.GetPid()]; !known {
			status, _ := statusOf(int(a.GetPid())) // One that has exited has none.
			resident[a.GetPid()] = mibOf(int64(status.VmRSS))
		}
		a.ProcessMemMib = resident[a.GetPid()]
	}
	return state
}
