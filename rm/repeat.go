package rm

import (
	"cmp"
	"context"
	"crypto/sha256"
	"slices"
	"time"

	"connectrpc.com/connect"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/sluice-scheduler/sluice/api"
	"github.com/sluice-scheduler/sluice/internal/nodelink"
	"github.com/sluice-scheduler/sluice/internal/transport"
	"github.com/sluice-scheduler/sluice/rm/auth"
)

// This file makes calls safe to repeat whose own fields do not. It remembers nothing, so it holds across a failover.

func header(ctx context.Context, name string) string {
	if v, gated := ctx.Value(visitKey{}).(*visit); gated {
		return v.request.Header.Get(name)
	}
	return ""
}

// goneAlready reports whether a call failed only because its earlier try, whose answer was lost, may have done the work.
func goneAlready(ctx context.Context, err error) bool {
	return connect.CodeOf(err) == connect.CodeNotFound && header(ctx, api.RepeatHeader) == "true"
}

// seedOf returns what the tries of one request share and nobody else knows, or nil if it has no key.
func seedOf(ctx context.Context, request proto.Message) auth.Seed {
	key := header(ctx, api.KeyHeader)
	if key == "" {
		return nil
	}
	fields, _ := proto.MarshalOptions{Deterministic: true}.Marshal(request) // It was read from the wire.
	return auth.NewSeed(transport.BearerToken(visitOf(ctx).request.Header), key, fields)
}

func (s guardedService) DeletePool(ctx context.Context, request *api.DeletePoolRequest) (*api.DeletePoolResponse, error) {
	response, err := s.service.DeletePool(ctx, request)
	if goneAlready(ctx, err) {
		return &api.DeletePoolResponse{}, s.sync(ctx)
	}
	return response, err
}

// Delegate, given a key, finds the delegation of an earlier try in the lease's record.
func (s guardedService) Delegate(ctx context.Context, request *api.DelegateRequest) (*api.DelegateResponse, error) {
	seed, ttl := seedOf(ctx, request), defaultDelegationTTL
	if request.GetTtl() != nil {
		ttl = request.GetTtl().AsDuration()
	}
	if seed == nil || cmp.Or(checkTTL(ttl), auth.CheckName(request.GetUser())) != nil {
		return s.service.Delegate(ctx, request)
	}
	info := &api.Delegation{Id: seed.ID(), User: request.GetUser(), ExpiresAt: timestamppb.New(time.Now().Add(ttl))}
	token := func() string {
		return "d~" + request.GetLease() + "~" + info.GetId() + "~" + seed.Secret(info.GetExpiresAt().AsTime())
	}
	delegated, err := s.changeOne(ctx, []string{request.GetLease()}, func(leases []*lease, answer func(error)) error {
		r := s.withoutDelegations(leases[0], answer, func(*api.Delegation) bool { return false })
		standing := r.next.delegations
		if i := slices.IndexFunc(standing, func(d *nodelink.Delegation) bool { return d.GetInfo().GetId() == info.GetId() }); i >= 0 {
			info = standing[i].GetInfo()
			answer(nil)
			return nil
		}
		if len(standing) >= maxDelegations {
			return refuse(connect.CodeResourceExhausted, "the lease has %d delegations, which is the limit: revoke some", maxDelegations)
		}
		digest := sha256.Sum256([]byte(token()))
		r.next.delegations = append(r.next.delegations, &nodelink.Delegation{Info: info, TokenSha256: digest[:]})
		s.beginReshape(r)
		return nil
	})
	if err != nil {
		return nil, err
	}
	return &api.DelegateResponse{Delegation: info, Token: token(), Host: delegated.GetHost(), Socket: delegated.GetSocket()}, nil
}
