//go:build linux

package nm

import (
	"context"
	"crypto/sha256"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"time"

	"connectrpc.com/connect"

	"github.com/sluice-scheduler/sluice/api"
	"github.com/sluice-scheduler/sluice/internal/leasetoken"
	"github.com/sluice-scheduler/sluice/internal/transport"
)

const (
	// grantPatience is how long a call waits for its lease: the manager tells client and node at the same moment.
	grantPatience   = 10 * time.Second
	maxMessageBytes = 4 << 20
	// With equal windows, one command's unread input would stall every call on its connection, Signal too.
	streamWindowBytes     = 256 << 10
	connectionWindowBytes = 1<<31 - 1
)

// listen starts to serve clients, and notes in the node's identity how to reach it.
func (n *Node) listen() error {
	address := url.URL{Scheme: "http"}
	var certificate *tls.Certificate
	if !transport.IsLoopback(n.config.IP) {
		var err error
		if certificate, err = transport.NewCertificate(nil, n.config.IP); err != nil {
			return fmt.Errorf("making the node's certificate: %w", err)
		}
		digest := sha256.Sum256(certificate.Leaf.Raw)
		address.Scheme, n.identity.CertificateSha256 = "https", digest[:]
	}
	listener, err := net.Listen("tcp", net.JoinHostPort(n.config.IP, strconv.Itoa(int(n.config.Bootstrap.GetPort()))))
	if err != nil {
		return fmt.Errorf("opening the port that Mesos offered: %w", err)
	}
	address.Host = listener.Addr().String()
	n.identity.Url = address.String()

	// Compressing would spend the node's CPU and memory on a command's output.
	_, handler := api.NewNodeHandler(service{n},
		connect.WithReadMaxBytes(maxMessageBytes), connect.WithCompressMinBytes(maxMessageBytes))
	n.server = transport.NewServer(n.authenticated(handler), certificate, n.log)
	n.server.HTTP2.MaxReceiveBufferPerStream = streamWindowBytes
	n.server.HTTP2.MaxReceiveBufferPerConnection = connectionWindowBytes
	go func() {
		if err := n.server.Serve(n.shareWithGuest(listener)); err != nil {
			n.Stop(fmt.Errorf("serving clients: %w", err))
		}
	}()
	return nil
}

type leaseKey struct{}

// leaseOf returns the lease that a call's token is for.
func leaseOf(ctx context.Context) *lease {
	l, _ := ctx.Value(leaseKey{}).(*lease)
	return l
}

// authenticated turns away a call without a good token before any of its body is read.
func (n *Node) authenticated(next http.Handler) http.Handler {
	refusals := connect.NewErrorWriter()
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		l, err := n.authenticate(r.Context(), transport.BearerToken(r.Header))
		if err != nil {
			_ = refusals.Write(w, r, err) // The client may have gone.
			return
		}
		n.serveCounted(next, w, r.WithContext(context.WithValue(r.Context(), leaseKey{}, l)))
	})
}

// serveCounted has a stopping node wait a moment for the call.
func (n *Node) serveCounted(handler http.Handler, w http.ResponseWriter, r *http.Request) {
	n.update(func() { n.openCalls++ })
	defer n.update(func() { n.openCalls-- })
	handler.ServeHTTP(w, r)
}

// managerNow is the time by which tokens expire. It needs the node's lock.
func (n *Node) managerNow() time.Time {
	return n.manager.welcome.GetNow().AsTime().Add(time.Since(n.manager.welcomedAt))
}

func (n *Node) authenticate(ctx context.Context, token string) (*lease, error) {
	if token == "" {
		return nil, connect.NewError(connect.CodeUnauthenticated, errors.New("the call has no bearer token"))
	}
	if _, _, delegated := leasetoken.ParseDelegation(token); delegated {
		return nil, connect.NewError(connect.CodeUnauthenticated, errors.New("a delegation is good only on the node's local socket"))
	}
	ctx, cancel := context.WithTimeout(ctx, grantPatience)
	defer cancel()
	var (
		l       *lease
		id      string
		refusal error
	)
	late := n.await(ctx, func() bool {
		m := &n.manager
		if id, refusal = leasetoken.Check(m.welcome.GetTokenKey(), token, n.managerNow()); refusal != nil {
			// A manager whose welcome is still on its way may have a new key.
			return m.current || errors.Is(refusal, leasetoken.ErrExpired)
		}
		l = n.called(id)
		return l != nil
	})
	switch {
	case refusal != nil && late != nil:
		return nil, connect.NewError(connect.CodeUnavailable,
			fmt.Errorf("the node on %s has no resource manager, and cannot vouch for the token", n.config.Host))
	case refusal != nil:
		return nil, connect.NewError(connect.CodeUnauthenticated, refusal)
	case late != nil:
		return nil, n.errNoLease(id)
	}
	return l, nil
}

func (n *Node) errNoLease(id string) error {
	return connect.NewError(connect.CodeNotFound, fmt.Errorf(
		"the node on %s has no record of lease %.100s: it never arrived, or ended long ago", n.config.Host, strings.ToValidUTF8(id, "?")))
}
