package client_test

import (
	"context"
	"errors"
	"slices"
	"testing"

	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/sluice-scheduler/sluice/api"
	"github.com/sluice-scheduler/sluice/client"
	"github.com/sluice-scheduler/sluice/client/internal/fake"
)

// startWithLeases returns an app that holds n leases, and its stream.
func startWithLeases(t *testing.T, n int) (*fake.Cluster, <-chan *scriptedStream, *scriptedStream, *client.App, []*client.Lease) {
	cluster, streams := startScripted(t)
	app := open(t, cluster)
	ask := app.Ask(client.Request{Size: small, Count: n})
	stream := <-streams
	stream.hear(asks(1))
	var granted []*api.Lease
	for i := range uint32(n) {
		granted = append(granted, fake.LeaseOf(1, i))
	}
	stream.welcome(granted...)
	return cluster, streams, stream, app, must(ask.All(t.Context()))
}

func noticesFor(leases ...*client.Lease) (notices []*api.Preemption) {
	for _, lease := range leases {
		notices = append(notices, &api.Preemption{Lease: lease.ID(), At: timestamppb.Now(), Reason: "owed"})
	}
	return notices
}

func unreadNotices(app *client.App) (leases []*client.Lease) {
	over, cancel := context.WithCancel(context.Background())
	cancel()
	for lease, err := app.NextNotice(over); err == nil; lease, err = app.NextNotice(over) {
		leases = append(leases, lease)
	}
	return leases
}

func isClosed(event <-chan struct{}) bool {
	select {
	case <-event:
		return true
	default:
		return false
	}
}

func TestANoticeComesAndIsWithdrawn(t *testing.T) {
	_, _, stream, app, leases := startWithLeases(t, 1)
	lease := leases[0]
	first := lease.Notice()
	if isClosed(first) || lease.Preemption() != nil {
		t.Fatal("a new lease is under notice")
	}
	next := inBackground(func() error { _, err := app.NextNotice(t.Context()); return err })
	stream.tell(t, app, &api.SessionResponse{Preemptions: noticesFor(lease, lease)})
	if err := <-next; err != nil || !isClosed(first) || lease.Preemption().GetReason() != "owed" {
		t.Fatalf("got %v and %v", err, lease.Preemption())
	}

	stream.tell(t, app, &api.SessionResponse{Preemptions: []*api.Preemption{{Lease: lease.ID()}}})
	second := lease.Notice()
	if isClosed(second) || lease.Preemption() != nil {
		t.Fatal("a withdrawn notice stands")
	}
	stream.tell(t, app, &api.SessionResponse{Preemptions: noticesFor(lease), Ended: []*api.LeaseEnded{{Id: lease.ID()}}})
	if !isClosed(second) || lease.Preemption() != nil {
		t.Errorf("after a notice and the end, closed is %v and the notice %v", isClosed(second), lease.Preemption())
	}

	stream.say(&api.SessionResponse{AppEnded: &api.Ending{Cause: api.Ending_KILLED}})
	if _, err := app.NextNotice(t.Context()); !errors.As(err, new(*client.EndedError)) {
		t.Errorf("an ended app gave %v", err)
	}
}

func TestNextNoticePassesOverWhatNoLongerMatters(t *testing.T) {
	_, _, stream, app, l := startWithLeases(t, 5)
	stream.tell(t, app, &api.SessionResponse{Preemptions: noticesFor(l[4], l[0], l[1], l[2], l[3], l[4])})
	l[0].Release()
	stream.tell(t, app, &api.SessionResponse{
		Preemptions: []*api.Preemption{{Lease: l[1].ID()}, {Lease: "unknown"}}, Ended: []*api.LeaseEnded{{Id: l[2].ID()}},
	})
	if got := unreadNotices(app); !slices.Equal(got, []*client.Lease{l[4], l[3]}) {
		t.Errorf("got %v", got)
	}
}

func TestOnlyNoticesThatAreSentAgainSurviveABreak(t *testing.T) {
	cluster, streams, stream, app, l := startWithLeases(t, 3)
	watched := l[2].Notice()
	stream.tell(t, app, &api.SessionResponse{Preemptions: noticesFor(l[0], l[1])})
	cluster.Cut()
	(<-streams).tell(t, app, &api.SessionResponse{Welcome: &api.Welcome{App: "app"}, Preemptions: noticesFor(l[1], l[2])})
	if got := unreadNotices(app); !slices.Equal(got, l[1:]) || l[0].Preemption() != nil || !isClosed(watched) {
		t.Errorf("got %v; the first has %v", got, l[0].Preemption())
	}
}
