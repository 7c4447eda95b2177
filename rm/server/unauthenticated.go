package server

import (
	"container/list"
	"context"
	"net"
	"net/http"
	"sync"
)

// What callers may have, all together, before they have authenticated. docs/reference/limits.md states these.
const (
	maxUnauthenticatedConnections = 4096
	maxUnauthenticatedJoins       = 8192
)

// unauthenticatedCallers bounds those who have yet to say who they are. When it is full the oldest is evicted: an honest
// caller authenticates at once, and refusing the newest would let many silent ones keep it out.
type unauthenticatedCallers struct {
	limit   int
	mu      sync.Mutex
	waiting list.List
}

// add counts a caller until remove is called. After that, evict is not called.
func (u *unauthenticatedCallers) add(evict func()) (remove func()) {
	u.mu.Lock()
	defer u.mu.Unlock()
	if u.waiting.Len() >= u.limit {
		evictOldest := u.waiting.Remove(u.waiting.Front()).(func())
		evictOldest()
	}
	place := u.waiting.PushBack(evict)
	return sync.OnceFunc(func() {
		u.mu.Lock()
		defer u.mu.Unlock()
		u.waiting.Remove(place)
	})
}

type authenticatedKey struct{}

// LimitUnauthenticated bounds a server's connections on which no token or node key has been shown. Call it before the server serves.
func LimitUnauthenticated(server *http.Server) {
	limitUnauthenticated(server, maxUnauthenticatedConnections)
}

func limitUnauthenticated(server *http.Server, limit int) {
	callers := &unauthenticatedCallers{limit: limit}
	var removers sync.Map
	server.ConnContext = func(ctx context.Context, c net.Conn) context.Context {
		remove := callers.add(func() { go c.Close() }) // Closing TLS writes, and so may wait.
		removers.Store(c, remove)
		// net/http does not report the end of a connection that a handler has taken over, so its entry goes here.
		return context.WithValue(ctx, authenticatedKey{}, sync.OnceFunc(func() {
			removers.Delete(c)
			remove()
		}))
	}
	server.ConnState = func(c net.Conn, state http.ConnState) {
		if state != http.StateClosed {
			return
		}
		if remove, found := removers.LoadAndDelete(c); found {
			remove.(func())()
		}
	}
}

// markAuthenticated stops counting the connection that a request came on.
func markAuthenticated(ctx context.Context) {
	if remove, limited := ctx.Value(authenticatedKey{}).(func()); limited {
		remove()
	}
}
