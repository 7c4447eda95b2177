package auth

import (
	"context"
	"fmt"
	"net/http"

	"connectrpc.com/connect"

	"github.com/sluice-scheduler/sluice/api"
	"github.com/sluice-scheduler/sluice/internal/transport"
)

type callerKey struct{}

// Caller returns who made a call that passed Guard.
func Caller(ctx context.Context) *api.TokenInfo {
	return ctx.Value(callerKey{}).(*api.TokenInfo)
}

// RequireAdmin refuses a caller who is not an administrator. does names the action for the message, as in "drains nodes".
func RequireAdmin(ctx context.Context, does string) error {
	if caller := Caller(ctx); !caller.GetAdmin() {
		return connect.NewError(connect.CodePermissionDenied, fmt.Errorf("only an administrator %s, and %s's token is not an administrator's", does, caller.GetUser()))
	}
	return nil
}

// Guard refuses calls without a valid token before their bodies are read. If the token expires
// or is revoked during a call, the call's context ends, and its cause is the error to return.
func (t *Tokens) Guard(next http.Handler) http.Handler {
	refusals := connect.NewErrorWriter()
	return t.GuardWith(next, func(w http.ResponseWriter, r *http.Request, err error) {
		_ = refusals.Write(w, r, err) // It fails only if the caller has gone.
	})
}

// GuardWith is Guard, but leaves the writing of refusals to refuse.
func (t *Tokens) GuardWith(next http.Handler, refuse func(http.ResponseWriter, *http.Request, error)) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		known, err := t.check(transport.BearerToken(r.Header))
		if err != nil {
			refuse(w, r, connect.NewError(connect.CodeUnauthenticated, err))
			return
		}
		ctx, cancel := context.WithCancelCause(context.WithValue(r.Context(), callerKey{}, known.record.GetInfo()))
		defer cancel(nil)
		defer context.AfterFunc(known.valid, func() {
			cancel(connect.NewError(connect.CodeUnauthenticated, context.Cause(known.valid)))
		})()
		next.ServeHTTP(w, r.WithContext(ctx))
	})
}
