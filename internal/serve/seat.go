package serve

import (
	"net/http"

	"connectrpc.com/connect"

	"github.com/sluice-scheduler/sluice/framework"
	"github.com/sluice-scheduler/sluice/internal/zookeeper"
	"github.com/sluice-scheduler/sluice/rm/store"
)

// seat is a manager's place among several that share a store in ZooKeeper.
type seat struct {
	place *store.ZooKeeper
	// term is nil for a standby.
	term *zookeeper.Term
	// known means that this process has seen the store.
	known    bool
	announce func(url string) error
}

// guard refuses the calls that were waiting while the process was paused for longer than its term.
func (s *seat) guard(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if s.term.Left() == 0 {
			_ = connect.NewErrorWriter().Write(w, r, connect.NewError(connect.CodeUnavailable, zookeeper.ErrDeposed))
			return
		}
		next.ServeHTTP(w, r)
	})
}

// termListener looks at the clock between a subscription's end and the next, which would throw out a successor.
type termListener struct {
	framework.Listener
	term *zookeeper.Term
}

func (l termListener) Disconnected(master string, problem error) {
	if l.term.Left() > 0 {
		l.Listener.Disconnected(master, problem)
	}
}
