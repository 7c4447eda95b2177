package client

import (
	"context"
	"errors"
	"time"

	"connectrpc.com/connect"
	"github.com/cenkalti/backoff/v4"
)

// newBackoff never gives up, because the manager's downtime uses up no client's time.
func newBackoff(ctx context.Context) backoff.BackOff {
	return backoff.WithContext(backoff.NewExponentialBackOff(
		backoff.WithInitialInterval(20*time.Millisecond),
		backoff.WithMaxInterval(750*time.Millisecond),
		backoff.WithMaxElapsedTime(0),
	), ctx)
}

// isPassing reports whether a failed call may succeed if it is simply made again.
func isPassing(err error) bool {
	switch connect.CodeOf(err) {
	case connect.CodeUnauthenticated, connect.CodePermissionDenied:
		return false
	case connect.CodeUnavailable, connect.CodeCanceled, connect.CodeDeadlineExceeded, connect.CodeInternal, connect.CodeUnknown:
		return true
	default:
		// A connection cut in the middle of a message is given codes such as INVALID_ARGUMENT on this side.
		return !connect.IsWireError(err)
	}
}

// greet learns that there is a manager to wait for, since a long call that is cut short has had no answer.
func (c *Client) greet(ctx context.Context) (err error) {
	if !c.answered.Load() {
		_, err = c.Status(ctx)
	}
	return err
}

// insist is persist for a change that is safe to repeat. Whatever the manager itself answers is final,
// unless that is to come back later.
func insist[Request, Response any](
	ctx context.Context, c *Client, call func(context.Context, *Request) (*Response, error), request *Request,
) (*Response, error) {
	if err := c.greet(ctx); err != nil {
		return nil, err
	}
	return backoff.RetryWithData(func() (*Response, error) {
		response, err := call(ctx, request)
		if err != nil && !isOutage(err) {
			err = backoff.Permanent(err)
		}
		return response, err
	}, newBackoff(ctx))
}

func isOutage(err error) bool {
	if code := connect.CodeOf(err); connect.IsWireError(err) {
		return code == connect.CodeUnavailable || code == connect.CodeCanceled
	}
	_, isCall := errors.AsType[*connect.Error](err)
	return isCall && isPassing(err)
}

// persist repeats a call that changes nothing, for as long as a manager that once answered is away.
func persist[Request, Response any](
	ctx context.Context, c *Client, call func(context.Context, Request) (Response, error), request Request,
) (Response, error) {
	return backoff.RetryWithData(func() (Response, error) {
		response, err := call(ctx, request)
		if err != nil && (!c.answered.Load() || !isPassing(err)) {
			err = backoff.Permanent(err)
		}
		return response, err
	}, newBackoff(ctx))
}
