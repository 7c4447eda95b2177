package client_test

import (
	"context"
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/sluice-scheduler/sluice/api"
	"github.com/sluice-scheduler/sluice/client"
	"github.com/sluice-scheduler/sluice/client/internal/fake"
)

var small = client.Resources{MilliCPU: 100}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func open(t testing.TB, cluster *fake.Cluster) *client.App {
	app := cluster.Client.OpenAsync(client.AppSpec{Name: "test"})
	t.Cleanup(func() { _ = app.Close(t.Context()) })
	return app
}

func inBackground(work func() error) <-chan error {
	result := make(chan error, 1)
	go func() { result <- work() }()
	return result
}

func wantError(t *testing.T, err error, text string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), text) {
		t.Fatalf("got error %v, want one with %q", err, text)
	}
}

func eventually(condition func() bool) {
	for !condition() {
		time.Sleep(time.Millisecond)
	}
}

// scriptedManager hands each stream to the test.
type scriptedManager struct {
	api.UnimplementedManagerHandler
	streams chan *scriptedStream
}

type scriptedStream struct {
	*fake.SessionStream
	end   chan error
	heard api.SessionRequest
}

func startScripted(t *testing.T) (*fake.Cluster, <-chan *scriptedStream) {
	manager := &scriptedManager{streams: make(chan *scriptedStream)}
	return fake.Start(t, manager, nil), manager.streams
}

func (m *scriptedManager) Session(_ context.Context, stream *fake.SessionStream) error {
	scripted := &scriptedStream{SessionStream: stream, end: make(chan error, 1)}
	m.streams <- scripted
	return <-scripted.end
}

// hear merges requests, however they were batched, until the condition holds.
func (s *scriptedStream) hear(enough func(*api.SessionRequest) bool) *api.SessionRequest {
	for !enough(&s.heard) {
		proto.Merge(&s.heard, must(s.Receive()))
	}
	return &s.heard
}

func (s *scriptedStream) say(response *api.SessionResponse) {
	if err := s.Send(response); err != nil {
		panic(err)
	}
}

// tell returns once the app has applied the response.
func (s *scriptedStream) tell(t *testing.T, app *client.App, response *api.SessionResponse) {
	s.say(response)
	s.echoUntil(t, app, inBackground(func() error { return app.Sync(t.Context()) }))
}

// echoUntil answers syncs until one has returned. Every batch has its own, so the script cannot tell which that is.
func (s *scriptedStream) echoUntil(t *testing.T, app *client.App, synced <-chan error) {
	result := make(chan error, 1)
	go func() {
		result <- <-synced
		_ = app.Sync(t.Context()) // This ends the wait for a request.
	}()
	for {
		echoed := s.heard.GetSync()
		s.say(&api.SessionResponse{Sync: echoed})
		s.hear(func(r *api.SessionRequest) bool { return r.GetSync() > echoed })
		if len(result) > 0 {
			if err := <-result; err != nil {
				t.Fatal(err)
			}
			return
		}
	}
}

func (s *scriptedStream) welcome(granted ...*api.Lease) {
	s.say(&api.SessionResponse{Welcome: &api.Welcome{App: "app"}, Granted: granted})
}

func asks(n int) func(*api.SessionRequest) bool {
	return func(r *api.SessionRequest) bool { return r.GetHello() != nil && len(r.GetAsks()) >= n }
}
