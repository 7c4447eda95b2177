package server

import (
	"context"
	"net/http"
	"path"
	"sync"
	"time"

	"connectrpc.com/connect"
	"google.golang.org/protobuf/proto"

	"github.com/sluice-scheduler/sluice/api"
	"github.com/sluice-scheduler/sluice/rm/server/audit"
)

// A call is one HTTP request, for as long as it is served. Its handlers find it in their context.
type call struct {
	server  *server
	request *http.Request
	// caller and body are set if a user made it.
	caller *api.TokenInfo
	body   *meteredBody
	// reachedMethod says that the request could be read. The method then returned err.
	reachedMethod bool
	err           error
	// named and result are what the audit log shows of the request and the response.
	named, result map[string]any

	mu sync.Mutex
	// writer is nil once the call has returned.
	writer http.ResponseWriter
}

type callKey struct{}

// callOf returns nil if the manager was called directly, and not over HTTP.
func callOf(ctx context.Context) *call {
	c, _ := ctx.Value(callKey{}).(*call)
	return c
}

func (c *call) method() string { return path.Base(c.request.URL.Path) }

func (c *call) serve(next http.Handler, w http.ResponseWriter) {
	c.writer = w
	defer func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		c.writer = nil
	}()
	r := c.request.WithContext(context.WithValue(c.request.Context(), callKey{}, c))
	if c.body != nil {
		r.Body = c.body
	}
	next.ServeHTTP(w, r)
}

// abortWrites breaks the call's stream. Nothing else ends a write to a peer that does not read.
func (c *call) abortWrites() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.writer != nil {
		_ = http.NewResponseController(c.writer).SetWriteDeadline(time.Unix(1, 0)) // A caller in this process has no stream.
	}
}

// noteOutcome follows the return of the call's method.
func (c *call) noteOutcome(err error) { c.reachedMethod, c.err = true, err }

func (c *call) audited() bool { return c.server.audit.Covers(c.method()) }

func (c *call) auditEntry(event string) audit.Entry {
	return audit.Entry{Method: c.method(), Event: event, Caller: c.caller, Peer: c.request.RemoteAddr, Named: c.named, Result: c.result, Err: c.err}
}

func (c *call) record(event string) {
	if c.audited() {
		c.server.audit.Record(c.auditEntry(event))
	}
}

// refuse answers a call without reading it.
func (c *call) refuse(w http.ResponseWriter, err error) {
	c.err = err
	if c.audited() {
		c.server.audit.RecordRefusal(c.auditEntry("open"))
	}
	_ = c.server.refusals.Write(w, c.request, err) // Only a caller that left misses it.
}

// outcomeRecorder is an interceptor that notes in each call what it named and how it ended.
type outcomeRecorder struct{}

func (outcomeRecorder) WrapUnary(next connect.UnaryFunc) connect.UnaryFunc {
	return func(ctx context.Context, request connect.AnyRequest) (connect.AnyResponse, error) {
		response, err := next(ctx, request)
		c := callOf(ctx)
		c.noteOutcome(err)
		if c.audited() {
			c.named = audit.Named(request.Any().(proto.Message))
			if err == nil {
				c.result = audit.Result(response.Any().(proto.Message))
			}
		}
		return response, err
	}
}

func (outcomeRecorder) WrapStreamingHandler(next connect.StreamingHandlerFunc) connect.StreamingHandlerFunc {
	return func(ctx context.Context, stream connect.StreamingHandlerConn) error {
		err := next(ctx, stream)
		callOf(ctx).noteOutcome(err)
		return err
	}
}

func (outcomeRecorder) WrapStreamingClient(next connect.StreamingClientFunc) connect.StreamingClientFunc {
	return next
}
