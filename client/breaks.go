package client

import (
	"context"
	"errors"

	"connectrpc.com/connect"
	"github.com/cenkalti/backoff/v4"

	"github.com/sluice-scheduler/sluice/internal/pause"
)

// maxBreaks ends the tries if it is the node, and not the way to it, that breaks every connection.
const maxBreaks = 8

// retryBreaks repeats a call to a node whose connection broke. It also returns the errors of the tries that broke.
func retryBreaks(ctx context.Context, try func() error) (breaks []error, err error) {
	// Every command's start comes through here, and few break, so the pauses are made only when one does.
	var waits backoff.BackOff
	for {
		err = try()
		if !isOutage(err) || !mayHaveArrived(err) || len(breaks) == maxBreaks || ctx.Err() != nil {
			return breaks, err
		}
		if waits == nil {
			waits = newBackoff(ctx)
		}
		breaks = append(breaks, err)
		pause.For(ctx, waits.NextBackOff())
	}
}

// retryRelayBreaks is retryBreaks for a relayed client, whose connections all break when the manager restarts. Any other tries once.
func (r *route) retryRelayBreaks(ctx context.Context, try func() error) error {
	if !r.client.nodes.dialer.relayed.Load() {
		return try()
	}
	_, err := retryBreaks(ctx, try)
	return err
}

// startMain starts the command that ends the lease. That is safe to repeat, since a node refuses a second one.
func (r *route) startMain(ctx context.Context, command Command, awaitEnd func(context.Context) bool) (p *Process, err error) {
	breaks, err := retryBreaks(ctx, func() (err error) {
		p, err = r.startOnce(ctx, command, awaitEnd)
		return err
	})
	if len(breaks) == 0 {
		return p, err
	}
	_, leaseEnded := errors.AsType[*EndedError](err)
	// A node that is still waiting for an earlier try's files also refuses, and that command will never start.
	running := connect.CodeOf(err) == connect.CodeAlreadyExists && len(command.Files) == 0
	if !leaseEnded && !running {
		return p, err
	}
	// An earlier try arrived. As after any break, the command's output is in its log.
	p = &Process{route: r, done: make(chan struct{}), err: breaks[0]}
	close(p.done)
	return p, nil
}
