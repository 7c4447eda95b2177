package client

import (
	"context"

	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/sluice-scheduler/sluice/api"
)

// Acquire gets all the leases of a request or none, with no [App] to keep open. They live by their TTL, which is ten
// minutes if zero. With [Request.EachNode], it gets one on each agent that is there now.
func (c *Client) Acquire(ctx context.Context, spec AppSpec, request Request) ([]*api.Lease, error) {
	wire := &api.AcquireRequest{App: spec.proto(), Ask: &api.Ask{}}
	if err := request.encode(wire.Ask); err != nil {
		return nil, err
	}
	response, err := withinWait(ctx, request.Wait, func(wait *durationpb.Duration) { wire.Wait = wait }, c, c.manager.Acquire, wire)
	dropAccess(response.GetLeases()...)
	return response.GetLeases(), err
}
