package client

import (
	"context"
	"errors"
	"net"
	"net/http"
	"sync/atomic"

	"connectrpc.com/connect"

	"github.com/sluice-scheduler/sluice/internal/relay"
	"github.com/sluice-scheduler/sluice/internal/transport"
)

// nodeDialer connects to nodes directly, or through the manager's relay.
type nodeDialer struct {
	relay *relay.Client
	// relayed is set for good once it is known that the nodes are out of this client's reach.
	relayed atomic.Bool
}

// dialTo returns the way to a node. Through the relay it waits out a restart of the manager, for up to lifetime.
func (d *nodeDialer) dialTo(lifetime context.Context, nodeURL string) transport.Dial {
	if !d.relayed.Load() {
		return nil
	}
	return func(ctx context.Context) (net.Conn, error) {
		ctx, cancel := context.WithCancel(ctx)
		defer cancel()
		defer context.AfterFunc(lifetime, cancel)()
		isNotYet := func(err error) bool { return errors.Is(err, relay.ErrNotYet) }
		conn, err := retry(ctx, isNotYet, func() (net.Conn, error) { return d.relay.Dial(ctx, nodeURL) })
		if err != nil {
			return nil, &net.OpError{Op: "dial", Net: "tcp", Err: err}
		}
		return conn, nil
	}
}

// relayAdvice calls the manager, and notes whether that says to use its relay.
type relayAdvice struct {
	connect.HTTPClient
	dialer *nodeDialer
}

func (c relayAdvice) Do(request *http.Request) (*http.Response, error) {
	response, err := c.HTTPClient.Do(request)
	if err == nil && relay.IsAdvised(response) {
		c.dialer.relayed.Store(true)
	}
	return response, err
}
