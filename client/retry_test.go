package client_test

import (
	"context"
	"errors"
	"sync"
	"testing"
	"time"

	"connectrpc.com/connect"

	"github.com/sluice-scheduler/sluice/api"
	"github.com/sluice-scheduler/sluice/client/internal/fake"
)

// flakyManager puts the first try off, and loses its answer to the second.
type flakyManager struct {
	unaryManager
	mu            sync.Mutex
	keys, repeats []string
}

func (m *flakyManager) Kill(ctx context.Context, _ *api.KillRequest) (*api.KillResponse, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	call, _ := connect.CallInfoForHandlerContext(ctx)
	m.keys, m.repeats = append(m.keys, call.RequestHeader().Get(api.KeyHeader)), append(m.repeats, call.RequestHeader().Get(api.RepeatHeader))
	switch len(m.keys) {
	case 1:
		refusal := connect.NewError(connect.CodeResourceExhausted, errors.New("too fast"))
		refusal.Meta().Set("Retry-After", "1")
		return nil, refusal
	case 2:
		m.cut()
	case 4:
		return nil, connect.NewError(connect.CodeResourceExhausted, errors.New("for good"))
	}
	return &api.KillResponse{}, nil
}

func TestTriesShareAKeyAndOwnUpToRepeats(t *testing.T) {
	m := &flakyManager{}
	cluster := fake.Start(t, m, nil)
	m.cut = cluster.Cut
	if err := cluster.Client.Kill(t.Context(), "app"); err != nil {
		t.Fatal(err)
	}
	if err := cluster.Client.Kill(t.Context(), "app"); connect.CodeOf(err) != connect.CodeResourceExhausted {
		t.Errorf("a refusal with no time to come back gave %v", err)
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	if k, r := m.keys, m.repeats; k[0] == "" || k[0] != k[2] || k[2] == k[3] || r[0]+r[1]+r[3] != "" || r[2] != "true" {
		t.Errorf("the keys were %q, and the repeats %q", k, r)
	}
}

func TestARequestThatCannotBeEncodedIsNotTriedAgain(t *testing.T) {
	c := fake.Start(t, &unaryManager{}, nil).Client
	ctx, cancel := context.WithTimeout(t.Context(), 20*time.Second)
	defer cancel()
	wantError(t, c.Kill(ctx, "\xff"), "the request cannot be sent: ")
	_, err := c.Wait(ctx, "\xff")
	wantError(t, err, "invalid UTF-8")
}
