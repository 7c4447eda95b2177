package client

import (
	"cmp"
	"context"

	"connectrpc.com/connect"

	"github.com/sluice-scheduler/sluice/api"
)

// Accounting reads a manager's records of what was leased and used.
type Accounting struct {
	client  *Client
	service api.AccountingClient
}

// NewAccounting checks config as New does, and connects on first use.
func NewAccounting(config Config) (*Accounting, error) {
	httpClient, url, address, err := config.dial()
	if err = cmp.Or(err, checkToken(config.Token)); err != nil {
		return nil, err
	}
	c := &Client{address: address, http: httpClient}
	caller := bearer{httpClient, func(context.Context) string { return config.Token }}
	return &Accounting{c, api.NewAccountingClient(caller, url, noCompression, connect.WithInterceptors(connect.UnaryInterceptorFunc(c.observe)))}, nil
}

// Close lets go of its connections.
func (a *Accounting) Close() { a.client.Close() }

// Usage sums the CPU-hours and GiB-hours that were leased and really used, by queue and user.
// An empty request asks for all that the manager keeps.
func (a *Accounting) Usage(ctx context.Context, request *api.UsageRequest) (*api.UsageResponse, error) {
	return persist(ctx, a.client, a.service.Usage, request)
}
