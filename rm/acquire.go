package rm

import (
	"context"
	"slices"
	"time"

	"connectrpc.com/connect"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/sluice-scheduler/sluice/api"
	"github.com/sluice-scheduler/sluice/rm/auth"
)

// acquireAsk is the id of the one ask in an Acquire, which is what makes its retry the same ask.
const acquireAsk = 1

// Acquire is a session that makes one ask and leaves.
func (s service) Acquire(ctx context.Context, request *api.AcquireRequest) (*api.AcquireResponse, error) {
	wish := request.GetAsk()
	if err := checkAsk(wish); err != nil {
		return nil, invalid(err)
	}
	if wish.GetCount() > maxLeasesPerCall {
		return nil, refuse(connect.CodeInvalidArgument, "Acquire takes up to %d leases, not %d; a session takes more", maxLeasesPerCall, wish.GetCount())
	}
	if wish.Id = acquireAsk; wish.GetTtl() == nil {
		wish.Ttl = durationpb.New(defaultTTL)
	}
	who, err := identify(auth.Caller(ctx), request.GetApp())
	if err != nil {
		return nil, err
	}
	session := newSession()
	hello := &api.Hello{Asks: []*api.ResumedAsk{{Ask: wish}}}
	if _, err := onLoop(s.Manager, func() (any, error) { return nil, s.attach(session, who, hello) }); err != nil {
		return nil, err
	}
	if request.GetWait() != nil {
		withdrawal := &api.SessionRequest{Withdraw: []uint64{acquireAsk}}
		defer time.AfterFunc(request.GetWait().AsDuration(), func() {
			// Twice posted, so that even a wait of zero sees one round of scheduling.
			s.post(func() { s.post(func() { s.serveRequest(session, withdrawal) }) })
		}).Stop()
	}
	leases, err := s.collect(ctx, session, int(askCount(wish)))
	s.post(func() {
		if a := session.app; a != nil && err != nil {
			ours := func(l *lease) bool { return l.live() && l.ask == acquireAsk }
			s.windUp(a, ours, s.ending(api.Ending_RELEASED, "the rest of its ask was not granted"))
		}
		s.detach(session)
	})
	return &api.AcquireResponse{Leases: leases}, err
}

func (s service) collect(ctx context.Context, session *session, count int) ([]*api.Lease, error) {
	var leases []*api.Lease
	for {
		if err := s.await(ctx, session.outbox.Ready()); err != nil {
			return nil, err
		}
		for _, n := range session.outbox.Take(nil) {
			switch {
			case n.kind == grantedNotice:
				if leases = append(leases, n.lease.proto(time.Now())); len(leases) == count {
					return leases, nil
				}
			case n.kind == endedNotice && slices.ContainsFunc(leases, func(l *api.Lease) bool { return l.GetId() == n.id }):
				return nil, refuse(connect.CodeAborted, "the lease %s ended before the rest were granted: %s", n.id, n.ending.GetMessage())
			case n.kind == closedNotice && n.closed.GetRefused():
				return nil, refuse(connect.CodeFailedPrecondition, "%s", n.closed.GetReason())
			case n.kind == closedNotice:
				return nil, refuse(connect.CodeDeadlineExceeded, "the wait ran out with %d of %d leases granted: %s", len(leases), count, n.closed.GetReason())
			case n.kind == appEndedNotice:
				return nil, refuse(connect.CodeAborted, "%s", n.ending.GetMessage())
			case n.kind == hangUpNotice:
				return nil, n.err
			}
		}
	}
}
