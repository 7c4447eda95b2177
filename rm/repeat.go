package rm

import (
	"context"

	"connectrpc.com/connect"
	"google.golang.org/protobuf/proto"

	"github.com/sluice-scheduler/sluice/api"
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
