package server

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
	"github.com/sluice-scheduler/sluice/rm/refusal"
)

// What one user may have of the manager. docs/reference/limits.md states these.
const (
	defaultCallRate = 50_000
	// batchesPerCall is how many batches on sessions a user may send for each call that it may make.
	batchesPerCall = 10
	maxOpenCalls   = 50_000
	// maxSessions is twice the limit on a user's apps, since an app may reconnect before its old stream is found dead.
	maxSessions         = 40_000
	maxRequestBytesHeld = 512 << 20
)

// userLimits is what one user may have of the manager at a time.
type userLimits struct {
	callRate                     int
	calls, sessions, unreadBytes int64
}

func defaultLimits(callRate int) userLimits {
	return userLimits{callRate: cmp.Or(max(callRate, 0), defaultCallRate), calls: maxOpenCalls, sessions: maxSessions, unreadBytes: maxRequestBytesHeld}
}

// A user counts what one user has in use, against its limits.
type user struct {
	userLimits
	name                               string
	callPace, batchPace                *rate.Limiter
	openCalls, openSessions, heldBytes atomic.Int64
}

// users has an entry for each user that has called. Only an administrator makes users, so it stays small.
type users struct {
	userLimits
	byName sync.Map
}

func (all *users) named(name string) *user {
	known, found := all.byName.Load(name)
	if !found {
		batches := all.callRate * batchesPerCall
		known, _ = all.byName.LoadOrStore(name, &user{
			userLimits: all.userLimits, name: name,
			callPace: rate.NewLimiter(rate.Limit(all.callRate), all.callRate), batchPace: rate.NewLimiter(rate.Limit(batches), batches),
		})
	}
	return known.(*user)
}

// retryLater refuses a call that has had no effect, and that a later try may get through.
// One second is enough for the limit on calls to fill up again.
func retryLater(format string, args ...any) error {
	err := refusal.New(connect.CodeResourceExhausted, format+"; try again in 1s", args...).(*connect.Error) //nolint:errorlint // It is not wrapped.
	err.Meta().Set("Retry-After", "1")
	return err
}

// beginCall counts a call as open, and returns the counter to take it off when it ends.
func (u *user) beginCall(session bool) (*atomic.Int64, error) {
	if !u.callPace.Allow() {
		return nil, retryLater("%s has made more than %d calls a second, which is the limit", u.name, u.callRate)
	}
	open, limit, what := &u.openCalls, u.calls, "calls"
	if session {
		open, limit, what = &u.openSessions, u.sessions, "sessions"
	}
	if open.Add(1) > limit {
		open.Add(-1)
		return nil, retryLater("%s has %d %s open, which is the limit", u.name, limit, what)
	}
	return open, nil
}

// paceBatch holds up a session whose user sends too many batches. They grow while it waits.
func (u *user) paceBatch(ctx context.Context) error {
	delay := u.batchPace.Reserve().Delay()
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
	user *user
	// A byte read stands for up to weight bytes of a message, which has up to maxBytes.
	weight, maxBytes int64

	mu      sync.Mutex
	charged int64
	closed  bool
	// refused is set once the body has been cut short.
	refused error
}

func newMeteredBody(r *http.Request, u *user, maxBytes int64) *meteredBody {
	body := &meteredBody{ReadCloser: r.Body, user: u, weight: 1, maxBytes: maxBytes}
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
	if more := min(int64(count)*b.weight, b.maxBytes-b.charged); more > 0 && !b.closed {
		b.charged += more
		if b.user.heldBytes.Add(more) > b.user.unreadBytes {
			b.refused = retryLater("%s's unfinished requests take over %d MiB, which is the limit", b.user.name, b.user.unreadBytes>>20)
		}
	}
	if b.refused != nil {
		return 0, b.refused
	}
	return count, err
}

// takeCharge returns the charge for the message just read, which the caller must refund.
func (b *meteredBody) takeCharge() charge {
	b.mu.Lock()
	defer b.mu.Unlock()
	taken := charge{b.user, b.charged}
	b.charged = 0
	return taken
}

// A charge is bytes that count against a user's limit.
type charge struct {
	user  *user
	bytes int64
}

func (c charge) refund() {
	if c.bytes != 0 {
		c.user.heldBytes.Add(-c.bytes)
	}
}

// finish ends the metering, and says whether it refused the call. A stream's reader may outlive its call.
func (b *meteredBody) finish() error {
	b.mu.Lock()
	defer b.mu.Unlock()
	charge{b.user, b.charged}.refund()
	b.charged = 0
	b.closed = true
	return b.refused
}
