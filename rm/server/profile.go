package server

import (
	"net/http"
	"net/http/pprof"

	"connectrpc.com/connect"

	"github.com/sluice-scheduler/sluice/rm/auth"
	"github.com/sluice-scheduler/sluice/rm/refusal"
)

// ProfileRoute serves Go's profiles to administrators, for `go tool pprof`.
func ProfileRoute(...connect.HandlerOption) (string, http.Handler) {
	return "GET /debug/pprof/{name}", http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		err := auth.RequireAdmin(r.Context(), "takes profiles")
		callOf(r.Context()).noteOutcome(err)
		if err != nil {
			http.Error(w, refusal.Message(err), http.StatusForbidden)
		} else if name := r.PathValue("name"); name == "profile" {
			pprof.Profile(w, r)
		} else {
			pprof.Handler(name).ServeHTTP(w, r)
		}
	})
}
