package client

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"time"

	"github.com/sluice-scheduler/sluice/api"
	"github.com/sluice-scheduler/sluice/internal/resource"
)

// The manager's limits.
const (
	MaxLeasesPerAsk   = 1_000_000
	MaxUnfinishedAsks = 100_000
)

const maxNodeNameBytes = 1024

// Request describes leases of one size.
type Request struct {
	Size Resources
	// Count is one if zero.
	Count int
	// Priority orders the asks of one app: higher goes first.
	Priority int32
	// Node, if set, is the host name, agent id or node id of the only place that will do.
	Node string
	// TTL, if set, makes the leases outlive the app's connection and end this long after their grant or last renewal.
	TTL time.Duration
	// Wait, if set, withdraws the ask after this long. Unlike a context's deadline, it fails with the manager's reason.
	Wait time.Duration
	// Gang has all the leases granted together, or none.
	Gang bool
	// Master says that the leases are for application masters, which count against the queue's maxAMShare.
	Master bool
	// Placement says where the leases may go.
	Placement Placement
}

// Ask is a request in progress. Its leases are received one by one with [Ask.Next], or together with [Ask.All].
type Ask struct {
	app   *App
	wire  api.Ask
	ready chan struct{} // Wakes one receiver, who wakes the next.

	// The app's mutex guards the rest.
	granted     []*Lease // Not yet handed out.
	err         error    // What follows them, once that is known.
	received    uint32
	nextIndex   uint32
	withdrawing bool
	deadline    *time.Timer
	explained   chan struct{} // Set while a reason is on its way.
	waiting     *api.AskWaiting
}

// Ask sends a request and returns at once. Whatever goes wrong is reported when its leases are received.
func (a *App) Ask(request Request) *Ask {
	ask := &Ask{app: a, ready: make(chan struct{}, 1), wire: api.Ask{
		Size:     request.Size.Proto(),
		Count:    uint32(max(request.Count, 1)),
		Priority: request.Priority,
		Ttl:      durationOrUnset(request.TTL),
		Node:     wireText(request.Node),
		Gang:     request.Gang,
		Master:   request.Master,
	}}
	if err := request.check(ask.wire.Size); err != nil {
		ask.err = &AskError{Refused: true, Reason: err.Error()}
		return ask
	}
	ask.wire.Placement = request.Placement.proto()

	a.mu.Lock()
	defer a.mu.Unlock()
	if a.closing {
		if ask.err = a.err; ask.err == nil {
			ask.err = ErrClosed
		}
		return ask
	}
	a.lastAsk++
	ask.wire.Id = a.lastAsk
	a.asks[a.lastAsk] = ask
	a.post(step{kind: askStep, ask: &ask.wire})
	if request.Wait > 0 {
		ask.deadline = time.AfterFunc(request.Wait, ask.expire)
	}
	return ask
}

// check keeps one bad request from costing the whole app its stream.
func (r Request) check(size *api.Resources) error {
	switch {
	case r.Count < 0 || r.Count > MaxLeasesPerAsk:
		return fmt.Errorf("an ask is for 1 to %d leases, not %d", MaxLeasesPerAsk, r.Count)
	case r.TTL < 0 || r.Wait < 0:
		return fmt.Errorf("a TTL or a wait cannot be %v", min(r.TTL, r.Wait))
	case len(r.Node) > maxNodeNameBytes:
		return fmt.Errorf("no node has a name of %d bytes", len(r.Node))
	}
	return cmp.Or(resource.Check(size), r.Placement.check())
}

// Acquire waits for all the leases of a request, or leaves none behind.
func (a *App) Acquire(ctx context.Context, request Request) ([]*Lease, error) {
	return a.Ask(request).All(ctx)
}

// Next waits for one more lease. After the last it returns [io.EOF]; if the rest will not come, an [*AskError],
// [ErrWithdrawn] or the app's error. If ctx ends first, the ask goes on waiting.
func (k *Ask) Next(ctx context.Context) (*Lease, error) {
	for {
		if lease, err := k.take(); lease != nil || err != nil {
			return lease, err
		}
		select {
		case <-k.ready:
		case <-ctx.Done():
			return nil, context.Cause(ctx)
		}
	}
}

// All waits for every remaining lease. On any failure, ctx's too, it withdraws the ask and releases them.
func (k *Ask) All(ctx context.Context) ([]*Lease, error) {
	var leases []*Lease
	for {
		lease, err := k.Next(ctx)
		if err == io.EOF { //nolint:errorlint // A broken stream's error may wrap it.
			return leases, nil
		}
		if err != nil {
			k.Withdraw()
			for _, lease := range leases {
				lease.Release()
			}
			return nil, err
		}
		leases = append(leases, lease)
	}
}

// Withdraw ends the ask without waiting. Its leases that have not been handed out are released.
func (k *Ask) Withdraw() {
	k.app.mu.Lock()
	defer k.app.mu.Unlock()
	k.abandon(ErrWithdrawn)
}

// Explain returns what the ask is waiting for, in the manager's words, or "" if it no longer waits.
func (k *Ask) Explain(ctx context.Context) (string, error) {
	waiting, err := k.Why(ctx)
	return waiting.GetReason(), err
}

// Why is [Ask.Explain] in full: the cause, who is ahead and what would help. It returns nil if the ask no longer waits.
// Do not change the result.
func (k *Ask) Why(ctx context.Context) (*api.AskWaiting, error) {
	k.app.mu.Lock()
	if k.err != nil {
		k.app.mu.Unlock()
		return nil, nil
	}
	if k.explained == nil {
		k.explained = make(chan struct{})
		k.app.post(step{kind: explainStep, number: k.wire.Id})
	}
	explained := k.explained
	k.app.mu.Unlock()

	if err := k.app.await(ctx, explained); err != nil {
		return nil, err
	}
	k.app.mu.Lock()
	defer k.app.mu.Unlock()
	return k.waiting, nil
}

func (k *Ask) take() (lease *Lease, err error) {
	k.app.mu.Lock()
	defer k.app.mu.Unlock()
	if len(k.granted) > 0 {
		lease, k.granted[0], k.granted = k.granted[0], nil, k.granted[1:]
	} else {
		err = k.err
	}
	if len(k.granted) > 0 || k.err != nil {
		k.wake()
	}
	return lease, err
}

func (k *Ask) expire() {
	k.app.mu.Lock()
	defer k.app.mu.Unlock()
	k.withdraw()
	if k.app.outage != nil {
		k.fail(&AskError{Reason: k.app.outage.Error()})
	}
}

// The methods below need the app's mutex.

func (k *Ask) grant(lease *Lease) {
	k.received++
	k.nextIndex = max(k.nextIndex, lease.info.GetIndex()+1)
	if k.err == nil {
		k.granted = append(k.granted, lease)
		k.wake()
	} else {
		lease.release()
	}
	if k.received == k.wire.Count {
		k.finish(io.EOF)
	}
}

func (k *Ask) abandon(err error) {
	for _, lease := range k.granted {
		lease.release()
	}
	if len(k.granted) > 0 {
		k.granted, k.err = nil, err
	}
	k.withdraw()
	k.fail(err)
}

func (k *Ask) withdraw() {
	if k.app.asks[k.wire.Id] == k && !k.withdrawing {
		k.withdrawing = true
		k.app.post(step{kind: withdrawStep, number: k.wire.Id})
	}
}

// finish is for when the manager will say no more about the ask.
func (k *Ask) finish(err error) {
	delete(k.app.asks, k.wire.Id)
	k.fail(err)
}

// fail tells receivers that nothing follows the leases granted so far.
func (k *Ask) fail(err error) {
	if k.err == nil {
		k.err = err
	}
	if k.deadline != nil {
		k.deadline.Stop()
	}
	k.explain(nil)
	k.wake()
}

func (k *Ask) explain(waiting *api.AskWaiting) {
	if k.waiting = waiting; k.explained != nil {
		close(k.explained)
		k.explained = nil
	}
}

func (k *Ask) wake() {
	select {
	case k.ready <- struct{}{}:
	default:
	}
}
