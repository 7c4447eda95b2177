package relay

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"sync"
	"time"

	"connectrpc.com/connect"
	"github.com/libp2p/go-yamux/v5"
	"golang.org/x/sync/semaphore"
	"golang.org/x/time/rate"
)

// What one user may have of the relay. docs/reference/limits.md states these.
const (
	maxClients     = 512
	maxConnections = 2048
	// opensPerSecond bounds the questions about nodes that the manager's loop has to answer.
	opensPerSecond = 1000
	// serverWindowBytes is the most that the manager holds of what a client has sent on one connection.
	serverWindowBytes = 256 << 10
)

// copyBytes fills one of yamux's frames.
const copyBytes = 63 << 10

// Server is the manager's side. It must be given only requests that have been authenticated.
type Server struct {
	// User names the caller of a request.
	User func(context.Context) string
	// CheckNode returns nil if one of the manager's nodes has registered exactly this URL, and ErrNotYet if one still may.
	CheckNode func(nodeURL string) error
	// Stopped ends every relayed connection when it closes.
	Stopped <-chan struct{}

	// users has a *userLimits for each user that has called.
	users sync.Map
}

type userLimits struct {
	name                 string
	clients, connections *semaphore.Weighted
	opens                *rate.Limiter
}

func (s *Server) limitsOf(name string) *userLimits {
	limits, _ := s.users.LoadOrStore(name, &userLimits{
		name: name, clients: semaphore.NewWeighted(maxClients), connections: semaphore.NewWeighted(maxConnections),
		opens: rate.NewLimiter(opensPerSecond, opensPerSecond),
	})
	return limits.(*userLimits)
}

// ServeHTTP takes the upgrade, and relays until the client leaves or the request's context ends.
func (s *Server) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	refuse := func(code connect.Code, format string, args ...any) {
		_ = connect.NewErrorWriter().Write(w, r, connect.NewError(code, fmt.Errorf(format, args...))) // Only a caller that left misses it.
	}
	if r.Header.Get("Upgrade") != protocol {
		refuse(connect.CodeInvalidArgument, "the relay takes an HTTP/1.1 upgrade to %s, which a proxy on the way must pass on", protocol)
		return
	}
	user := s.limitsOf(s.User(r.Context()))
	if !user.clients.TryAcquire(1) {
		refuse(connect.CodeResourceExhausted, "%s has %d clients on the relay, which is the limit", user.name, maxClients)
		return
	}
	defer user.clients.Release(1)
	conn, buffers, err := http.NewResponseController(w).Hijack()
	if err != nil {
		refuse(connect.CodeInvalidArgument, "this connection cannot be upgraded: %v", err)
		return
	}
	defer conn.Close()
	const switching = "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: " + protocol + "\r\n\r\n"
	if _, err := io.WriteString(conn, switching); err != nil {
		return
	}
	// The streams beyond the user's limit live only to be told of it.
	session, err := yamux.Server(upgradedConn{conn, buffers.Reader}, multiplexing(serverWindowBytes, 2*maxConnections), nil)
	if err == nil {
		s.serveSession(r.Context(), session, user)
	}
}

func (s *Server) serveSession(request context.Context, session *yamux.Session, user *userLimits) {
	// The streams end only after the session has, so that the client sees a break and not a node's clean close.
	ctx, cancel := context.WithCancel(context.WithoutCancel(request))
	defer cancel()
	go func() {
		select {
		case <-request.Done():
		case <-ctx.Done():
		case <-s.Stopped:
		}
		_ = session.Close() // It never fails.
	}()
	for {
		accepted, err := session.AcceptStream()
		if err != nil {
			return
		}
		client := stream{accepted}
		if !user.connections.TryAcquire(1) {
			answer(client, fmt.Errorf("%s has %d connections to nodes on the relay, which is the limit", user.name, maxConnections))
			_ = client.Close()
			continue
		}
		go func() {
			defer user.connections.Release(1)
			s.serveStream(ctx, client, user)
		}()
	}
}

func (s *Server) serveStream(ctx context.Context, client net.Conn, user *userLimits) {
	defer client.Close()
	node, err := s.dialNode(ctx, client, user)
	answer(client, err)
	if err != nil {
		return
	}
	defer node.Close()
	defer context.AfterFunc(ctx, func() { _ = node.Close() })()
	go func() {
		defer node.Close()
		copyUntilBreak(node, client)
		// A node that has stopped reading may still have output on its way, so only the client's leaving closes it.
		_, _ = io.Copy(io.Discard, client)
	}()
	copyUntilBreak(client, node)
}

// copyUntilBreak reports nothing, since both ends notice a break for themselves.
func copyUntilBreak(to io.Writer, from io.Reader) {
	// The wrappers hide a socket's ReadFrom and WriteTo, which would use a smaller buffer.
	_, _ = io.CopyBuffer(struct{ io.Writer }{to}, struct{ io.Reader }{from}, make([]byte, copyBytes))
}

// dialNode connects to the node that a stream's first line names.
func (s *Server) dialNode(ctx context.Context, client net.Conn, user *userLimits) (net.Conn, error) {
	_ = client.SetReadDeadline(time.Now().Add(openTimeout)) // A stream's deadlines cannot fail.
	nodeURL, err := readLine(client)
	_ = client.SetReadDeadline(time.Time{})
	if err != nil {
		return nil, err
	}
	if err := user.opens.Wait(ctx); err != nil {
		return nil, notYet(err)
	}
	if err := s.CheckNode(nodeURL); err != nil {
		return nil, err
	}
	node, err := url.Parse(nodeURL)
	if err != nil {
		return nil, err
	}
	return (&net.Dialer{Timeout: openTimeout}).DialContext(ctx, "tcp", node.Host)
}

// answer writes the manager's line. Only a client that has left misses it.
func answer(client net.Conn, problem error) {
	switch {
	case problem == nil:
		_, _ = fmt.Fprintln(client, connected)
	case errors.Is(problem, ErrNotYet):
		_, _ = fmt.Fprintf(client, "%s %.200s\n", tryLater, problem)
	default:
		_, _ = fmt.Fprintf(client, "%s %.200s\n", refused, problem)
	}
}
