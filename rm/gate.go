package rm

import (
	"context"
	"net/http"
	"path"
	"sync"
	"time"

	"connectrpc.com/connect"

	"github.com/sluice-scheduler/sluice/api"
	"github.com/sluice-scheduler/sluice/internal/nodelink"
	"github.com/sluice-scheduler/sluice/rm/auth"
)

// gate stands before the manager's services. It knows who calls, holds them to their limits and records what they do.
type gate struct {
	*Manager
	quotas   quotas
	backlog  backlogLimits
	audit    *auditLog
	refusals *connect.ErrorWriter
	// joining has the streams that claim to be a node's.
	joining *lobby
}

// Handler serves users, behind their tokens, and nodes, which prove themselves in their first message.
func (m *Manager) Handler(more ...Route) http.Handler { return newGate(m).handler(more...) }

// Route is another service for users, which is to have the manager's tokens, limits and audit log.
type Route func(...connect.HandlerOption) (path string, handler http.Handler)

func newGate(m *Manager) *gate {
	return &gate{
		Manager: m, quotas: quotas{allowance: allowanceOf(m.config.Guards)}, backlog: defaultBacklog,
		audit: openAudit(m.config.Guards.AuditFile, m.log), refusals: connect.NewErrorWriter(), joining: &lobby{room: maxUnprovenJoins},
	}
}

func (g *gate) handler(more ...Route) http.Handler {
	// Compression costs more than it saves on small messages, and Go's default client asks for it.
	plain := connect.WithCompressMinBytes(maxResumeBytes)
	users := func(most int, json ...connect.HandlerOption) (string, http.Handler) {
		prefix, handler := api.NewManagerHandler(guardedService{service{g.Manager}, g}, plain, connect.WithReadMaxBytes(most), boundedGzip(most),
			connect.WithCodec(boundedProto{}), connect.WithHandlerOptions(json...), connect.WithInterceptors(witness{}))
		return prefix, g.tokens.GuardWith(g.admitUser(handler, int64(most)), g.turnAway)
	}
	mux := http.NewServeMux()
	mux.Handle(users(maxMessageBytes, jsonCodecs(true)...))
	_, sessions := users(maxResumeBytes, jsonCodecs(false)...)
	mux.Handle(api.ManagerSessionProcedure, sessions)
	for _, other := range more {
		prefix, handler := other(connect.WithReadMaxBytes(maxMessageBytes), boundedGzip(maxMessageBytes), connect.WithInterceptors(witness{}))
		mux.Handle(prefix, g.tokens.GuardWith(g.admitUser(handler, maxMessageBytes), g.turnAway))
	}
	prefix, links := nodelink.NewLinkHandler(linkService{g.Manager}, connect.WithCompression("gzip", nil, nil), connect.WithReadMaxBytes(maxResumeBytes))
	mux.Handle(prefix, g.admitNode(links))
	return mux
}

// visit is one call, as the gate sees it.
type visit struct {
	gate    *gate
	request *http.Request
	// caller, quota and body are set for a user.
	caller *api.TokenInfo
	quota  *quota
	body   *meteredBody
	// answered says that the call reached its method, which named these and returned err.
	answered      bool
	named, result map[string]any
	err           error

	mu sync.Mutex
	// writer is nil once the call has returned.
	writer http.ResponseWriter
}

type visitKey struct{}

func visitOf(ctx context.Context) *visit { return ctx.Value(visitKey{}).(*visit) }

func (v *visit) method() string { return path.Base(v.request.URL.Path) }

func (v *visit) serve(next http.Handler, w http.ResponseWriter) {
	markProven(v.request.Context())
	v.writer = w
	defer func() {
		v.mu.Lock()
		defer v.mu.Unlock()
		v.writer = nil
	}()
	r := v.request.WithContext(context.WithValue(v.request.Context(), visitKey{}, v))
	if v.body != nil {
		r.Body = v.body
	}
	next.ServeHTTP(w, r)
}

// sever breaks the call's stream, which alone ends a write to a peer that does not read.
func (v *visit) sever() {
	v.mu.Lock()
	defer v.mu.Unlock()
	if v.writer != nil {
		_ = http.NewResponseController(v.writer).SetWriteDeadline(time.Unix(1, 0)) // A caller in this process has no stream.
	}
}

func (g *gate) admitUser(next http.Handler, most int64) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		v := &visit{gate: g, request: r, caller: auth.Caller(r.Context())}
		v.quota = g.quotas.of(v.caller.GetUser())
		open, err := v.quota.enter(r.URL.Path == api.ManagerSessionProcedure)
		if err != nil {
			markProven(r.Context())
			g.refuseVisit(v, w, err, v.quota.refusals)
			return
		}
		v.body = meter(r, v.quota, most)
		defer func() {
			open.Add(-1)
			if refusal := v.body.settle(); !v.answered {
				if v.err = refusal; refusal == nil {
					v.err = refuse(connect.CodeInvalidArgument, "the request was malformed, too large or cut short")
				}
			}
			g.audit.record(v, "end")
		}()
		v.serve(next, w)
	})
}

// turnAway refuses a caller that has not proved who it is.
func (g *gate) turnAway(w http.ResponseWriter, r *http.Request, err error) {
	g.refuseVisit(&visit{gate: g, request: r}, w, err, g.audit.strangers)
}

func (g *gate) refuseVisit(v *visit, w http.ResponseWriter, err error, thinned *sampler) {
	v.err = err
	g.audit.sample(v, thinned)
	_ = g.refusals.Write(w, v.request, err) // Only a caller that left misses it.
}
