package rm

import (
	"cmp"
	"context"
	"io"
	"net/http"
	"sync"
	"sync/atomic"

	"connectrpc.com/connect"
	"golang.org/x/time/rate"

	"github.com/sluice-scheduler/sluice/internal/pause"
)

// allowance is what one user may have of the manager at a time.
type allowance struct {
	callRate                     int
	calls, sessions, unreadBytes int64
}

func allowanceOf(guards Guards) allowance {
	return allowance{
		callRate: cmp.Or(max(guards.CallRate, 0), defaultCallRate),
		calls:    maxOpenCalls, sessions: maxSessions, unreadBytes: maxRequestBytesHeld,
	}
}

// quota is what one user has of its allowance.
type quota struct {
	allowance
	user                string
	callPace, batchPace *rate.Limiter
	// refusals thins out the audit log's lines about calls past the allowance.
	refusals                           *sampler
	openCalls, openSessions, heldBytes atomic.Int64
}

// quotas has an entry for each user that has called. Only an administrator makes users.
type quotas struct {
	allowance
	byUser sync.Map
}

func (qs *quotas) of(user string) *quota {
	known, found := qs.byUser.Load(user)
	if !found {
		batches := qs.callRate * batchesPerCall
		known, _ = qs.byUser.LoadOrStore(user, &quota{
			allowance: qs.allowance, user: user, refusals: newSampler(),
			callPace: rate.NewLimiter(rate.Limit(qs.callRate), qs.callRate), batchPace: rate.NewLimiter(rate.Limit(batches), batches),
		})
	}
	return known.(*quota)
}

// comeBack refuses a call that has had no effect, and that a later try may get through.
// A second refills a whole allowance of calls.
func comeBack(format string, args ...any) error {
	err := refuse(connect.CodeResourceExhausted, format+"; try again in 1s", args...).(*connect.Error) //nolint:errorlint // It is not wrapped.
	err.Meta().Set("Retry-After", "1")
	return err
}

// enter counts a call in, and returns the counter to take it off again.
func (q *quota) enter(session bool) (*atomic.Int64, error) {
	if !q.callPace.Allow() {
		return nil, comeBack("%s has made more than %d calls a second, which is the limit", q.user, q.callRate)
	}
	open, limit, what := &q.openCalls, q.calls, "calls"
	if session {
		open, limit, what = &q.openSessions, q.sessions, "sessions"
	}
	if open.Add(1) > limit {
		open.Add(-1)
		return nil, comeBack("%s has %d %s open, which is the limit", q.user, limit, what)
	}
	return open, nil
}

// paceBatch holds up a session whose user sends too many batches. They grow while it waits.
func (q *quota) paceBatch(ctx context.Context) error {
	delay := q.batchPace.Reserve().Delay()
	if delay > 0 && !pause.For(ctx, delay) {
		return context.Cause(ctx)
	}
	return nil
}

// maxInflation is the most that gzip can make of a byte.
const maxInflation = 1032

// meteredBody charges a user for its requests, from their first byte until the manager is done with them.
type meteredBody struct {
	io.ReadCloser
	quota *quota
	// A byte read stands for up to weight bytes of a message, which has up to most.
	weight, most int64

	mu     sync.Mutex
	charge int64
	closed bool
	// refusal is set once the body has been cut short.
	refusal error
}

func meter(r *http.Request, q *quota, most int64) *meteredBody {
	body := &meteredBody{ReadCloser: r.Body, quota: q, weight: 1, most: most}
	for _, name := range [...]string{"Content-Encoding", "Connect-Content-Encoding", "Grpc-Encoding"} {
		if encoding := r.Header.Get(name); encoding != "" && encoding != "identity" {
			body.weight = maxInflation
		}
	}
	return body
}

func (b *meteredBody) Read(p []byte) (int, error) {
	count, err := b.ReadCloser.Read(p)
	b.mu.Lock()
	defer b.mu.Unlock()
	if more := min(int64(count)*b.weight, b.most-b.charge); more > 0 && !b.closed {
		if b.charge += more; b.quota.heldBytes.Add(more) > b.quota.unreadBytes {
			b.refusal = comeBack("%s's unfinished requests take over %d MiB, which is the limit", b.quota.user, b.quota.unreadBytes>>20)
		}
	}
	if b.refusal != nil {
		return 0, b.refusal
	}
	return count, err
}

// cut returns the charge for the message just read, which the caller must refund.
func (b *meteredBody) cut() (charge int64) {
	b.mu.Lock()
	defer b.mu.Unlock()
	charge, b.charge = b.charge, 0
	return charge
}

func (q *quota) refund(charge int64) { q.heldBytes.Add(-charge) }

// settle ends the metering, and says whether it refused the call. A stream's reader may outlive its call.
func (b *meteredBody) settle() error {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.quota.refund(b.charge)
	b.charge, b.closed = 0, true
	return b.refusal
}
