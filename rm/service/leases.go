package service

import (
	"cmp"
	"context"
	"slices"
	"time"

	"connectrpc.com/connect"

	"github.com/sluice-scheduler/sluice/api"
	"github.com/sluice-scheduler/sluice/internal/list"
	"github.com/sluice-scheduler/sluice/rm/auth"
	"github.com/sluice-scheduler/sluice/rm/core"
	"github.com/sluice-scheduler/sluice/rm/ledger"
	"github.com/sluice-scheduler/sluice/rm/limits"
	"github.com/sluice-scheduler/sluice/rm/loop"
	"github.com/sluice-scheduler/sluice/rm/message"
	"github.com/sluice-scheduler/sluice/rm/pools"
	"github.com/sluice-scheduler/sluice/rm/refusal"
	"github.com/sluice-scheduler/sluice/rm/server"
	"github.com/sluice-scheduler/sluice/rm/views"
)

// GetLease returns a lease, with access to its node.
func (s *Service) GetLease(ctx context.Context, request *api.GetLeaseRequest) (*api.Lease, error) {
	var nodeAway bool
	lease, err := loop.Call(s.loop, func(c *core.Core) (none message.Lease, _ error) {
		leases, err := ownLeases(ctx, c, request.GetId())
		if err != nil {
			return none, err
		}
		if n := leases[0].Node; n.Unheard && c.Ledger.Recovering() {
			return none, refusal.New(connect.CodeUnavailable, "the manager has just restarted, and has yet to hear from the node %s", n.ID)
		}
		nodeAway = leases[0].Node.Link == nil
		return views.Snapshot(leases[0], true), nil
	})
	if err != nil {
		return nil, err
	}
	if nodeAway && s.isUploaded(lease) {
		// A call to a dead machine hangs until it times out. Without an address, the client turns to the manager at once.
		lease.Access = nil
	}
	return lease.Proto(time.Now()), nil
}

// Release ends leases.
func (s *Service) Release(ctx context.Context, request *api.ReleaseRequest) (*api.ReleaseResponse, error) {
	return durably(ctx, s, func(c *core.Core) (*api.ReleaseResponse, error) {
		leases, err := ownLeases(ctx, c, request.GetLeases()...)
		if server.GoneAlready(ctx, err) {
			forgotten := func(id string) bool { return c.Ledger.Lease(c.Ledger.IDOf(id)) == nil }
			leases, err = ownLeases(ctx, c, slices.DeleteFunc(slices.Clone(request.GetLeases()), forgotten)...)
		}
		ending := c.Env.Ending(api.Ending_RELEASED, "released by %s", auth.Caller(ctx).GetUser())
		for _, l := range leases {
			l.Release(ending)
		}
		return &api.ReleaseResponse{}, err
	})
}

// Renew starts the ttl of leases afresh, or of none if one cannot be.
func (s *Service) Renew(ctx context.Context, request *api.RenewRequest) (*api.RenewResponse, error) {
	if request.GetTtl() != nil {
		if err := limits.CheckTTL(request.GetTtl().AsDuration()); err != nil {
			return nil, refusal.Invalid(err)
		}
	}
	renewed, err := loop.Call(s.loop, func(c *core.Core) ([]message.Lease, error) {
		leases, err := ownLeases(ctx, c, request.GetLeases()...)
		for _, l := range leases {
			if !l.Live() {
				return nil, l.HasEnded()
			}
			if l.TTL() == 0 {
				return nil, refusal.NotNow("the lease %s has no ttl: it lives as long as its app", l.ID())
			}
		}
		return list.Map(leases, func(l *ledger.Lease) message.Lease {
			before := l.TTL()
			l.SetTTL(cmp.Or(request.GetTtl().AsDuration(), before))
			if l.TTL() != before {
				l.UpdateNode()
			}
			return l.Snapshot(false)
		}), err
	})
	return &api.RenewResponse{Leases: message.Protos(renewed)}, err
}

// Kill ends an app or a lease.
func (s *Service) Kill(ctx context.Context, request *api.KillRequest) (*api.KillResponse, error) {
	if length := len(request.GetReason()); length > limits.ReasonBytes {
		return nil, refusal.New(connect.CodeInvalidArgument, "the reason has %d bytes; the limit is %d", length, limits.ReasonBytes)
	}
	return durably(ctx, s, func(c *core.Core) (*api.KillResponse, error) {
		a, l, err := find(ctx, c, request.GetId(), toManage)
		if err == nil && l == nil {
			err = pools.CheckNotPools(a)
		}
		ending := c.Env.Ending(api.Ending_KILLED, "%s", killMessage(auth.Caller(ctx).GetUser(), a, request.GetReason()))
		response := new(api.KillResponse)
		switch {
		case server.GoneAlready(ctx, err):
			response.AlreadyEnded = true
		case err != nil:
			return nil, err
		case l != nil:
			response.AlreadyEnded = !l.Live()
			l.Release(ending)
		default:
			response.AlreadyEnded = !a.Live()
			a.Kill(ending)
		}
		return response, nil
	})
}

// killMessage always names a killer who is not the owner, so that nobody can hide behind a reason. The app may be nil.
func killMessage(killer string, a *ledger.App, reason string) string {
	switch {
	case reason == "":
		return "killed by " + killer
	case a != nil && a.User == killer:
		return reason
	}
	return "killed by " + killer + ": " + reason
}

// signal is a ledger.Signal that all who wait for one end share.
type signal chan struct{}

func (s signal) Fire() { close(s) }

// signalIn returns the signal in a lease's or an app's field, and makes it if need be.
func signalIn(field *ledger.Signal) signal {
	if *field == nil {
		*field = make(signal)
	}
	return (*field).(signal)
}

// Wait returns an app or a lease once it has ended.
func (s *Service) Wait(ctx context.Context, request *api.WaitRequest) (*api.WaitResponse, error) {
	var app local[*ledger.App]
	var lease local[*ledger.Lease]
	ended, err := loop.Call(s.loop, func(c *core.Core) (signal, error) {
		a, l, err := find(ctx, c, request.GetId(), toUse)
		*app.In(c), *lease.In(c) = a, l
		switch {
		case l != nil && l.Live():
			return signalIn(&l.OnEnd), nil
		case l == nil && err == nil && a.Live():
			return signalIn(&a.OnClose), nil
		}
		return nil, err
	})
	if ended != nil {
		err = s.loop.Await(ctx, ended)
	}
	if err != nil {
		return nil, err
	}
	return durably(ctx, s, func(c *core.Core) (*api.WaitResponse, error) {
		if l := *lease.In(c); l != nil {
			return &api.WaitResponse{Ended: &api.WaitResponse_Lease{Lease: views.Snapshot(l, true).Proto(c.Env.Now)}}, nil
		}
		return &api.WaitResponse{Ended: &api.WaitResponse_App{App: c.Views.App(auth.Caller(ctx), *app.In(c), 0)}}, nil
	})
}

// WaitStopped is Wait, and then waits until the processes are dead.
func (s *Service) WaitStopped(ctx context.Context, request *api.WaitStoppedRequest) (*api.WaitStoppedResponse, error) {
	id := request.GetId()
	_, err := s.Wait(ctx, &api.WaitRequest{Id: id})
	forgotten := connect.CodeOf(err) == connect.CodeNotFound && request.GetNode() != ""
	if err != nil && !forgotten {
		return nil, err
	}
	return loop.Ask(ctx, s.loop, func(c *core.Core, answer func(*api.WaitStoppedResponse, error)) {
		stopped := func() { answer(&api.WaitStoppedResponse{}, nil) }
		id := c.Ledger.IDOf(id)
		switch a, l, n := c.Ledger.App(id), c.Ledger.Lease(id), c.Ledger.Node(request.GetNode()); {
		case a != nil:
			a.WhenStopped(stopped)
		case l != nil:
			l.Node.WhenStopped(id, stopped)
		case n != nil && len(id) <= limits.NameBytes:
			n.WhenStopped(id, stopped)
		default:
			stopped()
		}
	})
}
