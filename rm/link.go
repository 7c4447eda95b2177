package rm

import (
	"context"
	"time"

	"connectrpc.com/connect"
	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/sluice-scheduler/sluice/api"
	"github.com/sluice-scheduler/sluice/internal/nodelink"
)

// Bounds on one message of orders. A large order ends its message.
const ordersPerMessage = 1000

// helloTimeout is how long a stream may stay open without proving itself.
const helloTimeout = 30 * time.Second

type orderKind uint8

const (
	welcomeOrder orderKind = iota
	grantOrder
	releaseOrder
	startOrder
	retireOrder
	acknowledgeOrder
	reshapeOrder
	recallOrder
	// hangUpOrder ends the stream.
	hangUpOrder
)

// order is cheap to make on the loop. The link's writer turns it into a message.
type order struct {
	kind orderKind
	// id is a lease's or a block's.
	id      string
	record  record
	ending  *api.Ending
	start   *nodelink.Start
	reshape *nodelink.Reshape
	facts   *nodeFacts
	// routine is set where an app's own lease, with no ttl or worker, is given back.
	routine bool
}

// record is a lease at one moment, as its node is to keep it.
type record struct {
	leaseView
	ttl   time.Duration
	moved bool
	// admits adds what the node needs to start the lease's worker.
	admits bool
}

func recordOf(l *lease) record {
	return record{leaseView: l.view(false), ttl: l.ttl, moved: l.app.moved}
}

// grantOf brings a node's record up to date, and admissionOf is for a lease that may be new to it.
func grantOf(l *lease) order { return order{kind: grantOrder, record: recordOf(l)} }

func admissionOf(l *lease) order {
	o := grantOf(l)
	o.record.admits = true
	return o
}

func (r record) proto() *nodelink.Grant {
	l, s := r.lease, r.shape
	grant := &nodelink.Grant{
		Lease: l.id, Size: s.size.Proto(), User: l.app.user, AppName: l.app.name, Queue: r.queue, Moved: r.moved,
		GrantedAt: timestamppb.New(l.grantedAt), Detached: l.attempt != nil, Devices: s.devices, Ports: s.ports, Master: l.master,
		Version: s.version, Delegations: s.delegations, PreemptAt: timestamp(r.preemptAt), Worker: s.worker.order(r.admits),
	}
	if r.ttl > 0 {
		grant.Ttl = durationpb.New(r.ttl)
	}
	return grant
}

// isLarge reports whether the order may carry a user's files, or thousands of leases.
func (o *order) isLarge() bool {
	return o.kind == startOrder || o.kind == reshapeOrder || o.record.admits && o.record.shape.worker != nil
}

type linkService struct{ *Manager }

type linkStream = connect.BidiStream[nodelink.Report, nodelink.Orders]

func (s linkService) Join(ctx context.Context, stream *linkStream) error {
	receive := func() (*nodelink.Report, error) {
		report, err := stream.Receive()
		if unsound := checkReport(report); unsound != nil {
			return nil, refuse(connect.CodeInvalidArgument, "the report is unsound: %v", unsound)
		}
		return report, err
	}
	first, err := receiveWithin(ctx, helloTimeout, receive)
	if err != nil {
		return err
	}
	n, err := onLoop(s.Manager, func() (*node, error) { return s.admit(first.GetHello()) })
	if err != nil {
		return err
	}
	// A node that has leases must be known to the next manager.
	if err := s.store.Sync(ctx); err != nil {
		return connect.NewError(connect.CodeUnavailable, err)
	}
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	unsent := newBacklog(ctx, cancel)
	defer close(unsent.ended)
	l, err := onLoop(s.Manager, func() (*link, error) {
		l, err := s.join(n, first)
		if err == nil {
			l.backlog = unsent
		}
		return l, err
	})
	if err != nil {
		return err
	}
	defer s.post(func() { s.left(n, l) })
	go func() {
		for {
			report, err := receive()
			if err != nil {
				cancel(err)
				return
			}
			s.post(func() { s.report(n, l, report) })
		}
	}()
	return s.writeOrders(ctx, l, stream)
}

func (s linkService) writeOrders(ctx context.Context, l *link, stream *linkStream) error {
	var batch []order
	for {
		if err := s.await(ctx, l.outbox.Ready()); err != nil {
			return err
		}
		batch = l.outbox.Take(batch)
		message := &nodelink.Orders{Epoch: s.store.Epoch}
		for i, o := range batch {
			if o.kind == hangUpOrder {
				return refuse(connect.CodeUnavailable, "the manager has dropped this stream")
			}
			o.addTo(message)
			if i == len(batch)-1 || o.isLarge() || len(message.GetOrders()) == ordersPerMessage {
				if err := stream.Send(message); err != nil {
					return err
				}
				message = &nodelink.Orders{Epoch: s.store.Epoch}
			}
			l.backlog.sent.Add(1)
		}
		batch = reusable(batch)
	}
}

func (o order) addTo(message *nodelink.Orders) {
	next := new(nodelink.Order)
	switch o.kind {
	case welcomeOrder:
		message.Welcome = &nodelink.Welcome{TokenKey: o.facts.tokenKey, Now: timestamppb.Now(), Yarn: o.facts.yarn}
		return
	case grantOrder:
		next.Order = &nodelink.Order_Grant{Grant: o.record.proto()}
	case reshapeOrder:
		next.Order = &nodelink.Order_Reshape{Reshape: o.reshape}
	case releaseOrder:
		next.Order = &nodelink.Order_Release{Release: &nodelink.Release{Lease: o.id, Ending: o.ending}}
	case startOrder:
		next.Order = &nodelink.Order_Start{Start: o.start}
	case retireOrder:
		next.Order = &nodelink.Order_Retire{Retire: o.id}
	case acknowledgeOrder:
		next.Order = &nodelink.Order_Acknowledge{Acknowledge: o.id}
	case recallOrder:
		next.Order = &nodelink.Order_Recall{Recall: o.id}
	}
	message.Orders = append(message.Orders, next)
}

// receiveWithin gives up on a silent peer. The receive itself ends when the handler returns.
func receiveWithin[T any](ctx context.Context, limit time.Duration, receive func() (*T, error)) (*T, error) {
	var message *T
	done := make(chan error, 1)
	go func() {
		var err error
		message, err = receive()
		done <- err
	}()
	select {
	case err := <-done:
		return message, err
	case <-time.After(limit):
		return nil, refuse(connect.CodeDeadlineExceeded, "no hello came within %v", limit)
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}
}
