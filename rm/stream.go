package rm

import (
	"cmp"
	"context"
	"errors"
	"io"
	"slices"
	"time"

	"connectrpc.com/connect"

	"github.com/sluice-scheduler/sluice/api"
	"github.com/sluice-scheduler/sluice/internal/ditto"
	"github.com/sluice-scheduler/sluice/rm/auth"
)

// noticesPerMessage keeps a response far below the 4 MiB that gRPC clients take by default.
const noticesPerMessage = 2000

type sessionStream = connect.BidiStream[api.SessionRequest, api.SessionResponse]

func (s service) Session(ctx context.Context, stream *sessionStream) error {
	first, err := receiveWithin(ctx, helloTimeout, stream.Receive)
	if err != nil {
		return err
	}
	if first.GetHello().GetApp().GetKey() == "" {
		return refuse(connect.CodeInvalidArgument, "a session starts with a hello that has the app's key")
	}
	who, err := identify(auth.Caller(ctx), first.GetHello().GetApp())
	if err != nil {
		return err
	}
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	session, inFlight := newSession(), make(chan struct{}, requestsInFlight)
	session.backlog, session.terse = newBacklog(ctx, cancel), first.GetHello().GetDitto()
	defer close(session.backlog.ended)
	v := visitOf(ctx)
	charge := v.body.cut()
	inFlight <- struct{}{}
	s.post(func() {
		defer v.quota.refund(charge)
		if err := s.attach(session, who, first.GetHello()); err != nil {
			cancel(err)
		}
		s.serveRequest(session, first)
	})
	defer s.post(func() { s.detach(session) })
	if v.gate.audit.covers(v) {
		v.named = map[string]any{"app": map[string]string{"id": who.id, "name": clip(who.name), "queue": clip(who.requested)}}
		v.gate.audit.record(v, "open")
	}
	go func() {
		// A client that has only closed its side may go on reading.
		if err := s.readRequests(ctx, session, stream, inFlight); !errors.Is(err, io.EOF) {
			cancel(err)
		}
	}()
	return s.writeNotices(ctx, session, stream, inFlight)
}

func (s service) readRequests(ctx context.Context, session *session, stream *sessionStream, inFlight chan<- struct{}) error {
	for v := visitOf(ctx); ; {
		if err := v.quota.paceBatch(ctx); err != nil {
			return err
		}
		request, err := stream.Receive()
		if err != nil {
			return err
		}
		if request.GetHello() != nil {
			return refuse(connect.CodeInvalidArgument, "only the first request of a session has a hello")
		}
		select {
		case inFlight <- struct{}{}:
			charge := v.body.cut()
			s.post(func() {
				s.serveRequest(session, request)
				v.quota.refund(charge)
			})
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

func (s service) writeNotices(ctx context.Context, session *session, stream *sessionStream, inFlight <-chan struct{}) error {
	var batch []notice
	for {
		if err := s.await(ctx, session.outbox.Ready()); err != nil {
			return err
		}
		batch = session.outbox.Take(batch)
		if slices.ContainsFunc(batch, func(n notice) bool { return n.stored }) {
			if err := s.store.Sync(ctx); err != nil {
				return connect.NewError(connect.CodeUnavailable, err)
			}
		}
		for notices := range slices.Chunk(batch, noticesPerMessage) {
			if err := session.send(notices, stream); err != nil {
				return cmp.Or(context.Cause(ctx), err)
			}
			session.backlog.sent.Add(int64(len(notices)))
			for i := range notices {
				for range notices[i].requests {
					<-inFlight
				}
				if notices[i].kind >= appEndedNotice {
					return notices[i].err
				}
			}
		}
		batch = reusable(batch)
	}
}

func (s *session) send(notices []notice, stream *sessionStream) error {
	return withScratch(func(parts *scratch) error {
		response := respond(notices, time.Now(), parts)
		if response == nil {
			return nil
		}
		if s.terse {
			ditto.LeaveOut(response)
		}
		return stream.Send(response)
	})
}

// respond returns nil if the notices have nothing for the client.
func respond(notices []notice, now time.Time, parts *scratch) *api.SessionResponse {
	response, empty := new(api.SessionResponse), true
	for i := range notices {
		switch n := &notices[i]; {
		case n.kind == welcomeNotice:
			response.Welcome = n.welcome
		case n.kind == grantedNotice:
			response.Granted = append(response.Granted, n.lease.protoIn(parts, now))
		case n.kind == changedNotice:
			response.Changed = append(response.Changed, n.lease.protoIn(parts, now))
		case n.kind == endedNotice:
			ended := parts.endings.next()
			ended.Id, ended.Ending, response.Ended = n.id, n.ending, append(response.Ended, ended)
		case n.kind == closedNotice:
			response.Closed = append(response.Closed, n.closed)
		case n.kind == waitingNotice:
			response.Waiting = append(response.Waiting, n.waiting)
		case n.kind == preemptNotice:
			response.Preemptions = append(response.Preemptions, n.preemption)
		case n.kind == appEndedNotice:
			response.AppEnded = n.ending
		case n.sync > 0:
			response.Sync = n.sync
		default:
			continue
		}
		empty = false
	}
	if empty {
		return nil
	}
	return response
}
