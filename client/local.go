package client

import (
	"context"
	"errors"
	"fmt"
	"os"

	"github.com/sluice-scheduler/sluice/client/local"
)

// Local returns the lease as its node's socket serves it, for attaching processes and threads. Its calls work only on
// the lease's host, from the owner's Unix user or root.
func (l *Lease) Local() *local.Lease { return l.route.local(l.Info().GetSocket()) }

// Local is [Lease.Local] for a lease known by its id. It fails if the lease is on another host.
func (c *Client) Local(ctx context.Context, id string) (*local.Lease, error) {
	lease, err := c.GetLease(ctx, id)
	switch {
	case err != nil:
		return nil, err
	case lease.GetEnding() != nil:
		return nil, fmt.Errorf("lease %s has ended: %w", id, &EndedError{lease.GetEnding()})
	case lease.GetSocket() == "":
		return nil, fmt.Errorf("lease %s is another user's, or its node on %s has no local socket", id, lease.GetHost())
	}
	if _, err := os.Stat(lease.GetSocket()); errors.Is(err, os.ErrNotExist) {
		return nil, fmt.Errorf("lease %s is on %s, and only that host's processes can be attached to it: there is no %s here",
			id, lease.GetHost(), lease.GetSocket())
	}
	return c.routeTo(id).local(lease.GetSocket()), nil
}

func (r *route) local(socket string) *local.Lease {
	return local.OpenWith(socket, func(ctx context.Context) (string, error) {
		access, err := r.currentAccess(ctx, false)
		return access.GetToken(), err
	})
}
