package service

import (
	"cmp"
	"context"
	"time"

	"connectrpc.com/connect"

	"github.com/sluice-scheduler/sluice/api"
	"github.com/sluice-scheduler/sluice/internal/list"
	"github.com/sluice-scheduler/sluice/rm/auth"
	"github.com/sluice-scheduler/sluice/rm/copies"
	"github.com/sluice-scheduler/sluice/rm/core"
	"github.com/sluice-scheduler/sluice/rm/jobs"
	"github.com/sluice-scheduler/sluice/rm/ledger"
	"github.com/sluice-scheduler/sluice/rm/limits"
	"github.com/sluice-scheduler/sluice/rm/loop"
	"github.com/sluice-scheduler/sluice/rm/message"
	"github.com/sluice-scheduler/sluice/rm/refusal"
	"github.com/sluice-scheduler/sluice/rm/server"
	"github.com/sluice-scheduler/sluice/rm/views"
)

// findJob returns the caller's app with an id, if it runs a job.
func findJob(ctx context.Context, c *core.Core, id string) (*ledger.App, error) {
	a, l, err := find(ctx, c, id, toUse)
	switch {
	case err != nil:
		return nil, err
	case l != nil:
		return nil, refusal.New(connect.CodeInvalidArgument, "%s is a lease; its app is %s", id, a.ID)
	case copies.Of(a) == nil:
		return nil, refusal.NotNow("the app %s is not a job, so it has no copies: see `sluice lease list --all --app %[1]s`", id)
	}
	return a, nil
}

// listedCopy leaves the making of a lease's message until after the step.
type listedCopy struct {
	*api.Copy
	lease message.Lease
}

// ListCopies returns a page of a job's copies.
func (s *Service) ListCopies(ctx context.Context, request *api.ListCopiesRequest) (*api.ListCopiesResponse, error) {
	return s.listCopies(ctx, request.GetApp(), request.GetPage(), func(_ copies.Copy, state api.Copy_State) bool {
		return !request.GetFailed() || state == api.Copy_FAILED || state == api.Copy_SKIPPED
	})
}

func (s *Service) listCopies(ctx context.Context, id string, page *api.Page, passes ...copies.Filter) (*api.ListCopiesResponse, error) {
	var app local[*ledger.App]
	_, err := loop.Call(s.loop, func(c *core.Core) (_ any, err error) {
		a, err := findJob(ctx, c, id)
		if err == nil && mayLackLeases(c, a) {
			err = notHeardOf(a.ID)
		}
		*app.In(c) = a
		return nil, err
	})
	if err != nil {
		return nil, err
	}
	found, next, err := paged(ctx, s, page, func(c *core.Core, page *ledger.Page) (found []listedCopy) {
		copies.Scan(*app.In(c), page, passes, func(one copies.Copy, state api.Copy_State) {
			listed := listedCopy{Copy: &api.Copy{Index: uint32(one.Index), Line: one.Line, State: state}}
			if one.Lease != nil {
				listed.lease = views.Snapshot(one.Lease, false)
			}
			found = append(found, listed)
		})
		return found
	})
	now := time.Now()
	return &api.ListCopiesResponse{Next: next, Copies: list.Map(found, func(listed listedCopy) *api.Copy {
		if listed.lease.Facts != nil {
			listed.Lease = listed.lease.Proto(now)
		}
		return listed.Copy
	})}, err
}

// Retry runs copies of an ended detached job again.
func (s *Service) Retry(ctx context.Context, request *api.RetryRequest) (*api.App, error) {
	key, caller := message.Storable(server.Header(ctx, api.KeyHeader)), auth.Caller(ctx)
	before, err := loop.Call(s.loop, func(c *core.Core) (retriable, error) { return findRetriable(ctx, c, request.GetApp(), key) })
	if err != nil {
		return nil, err
	}
	if !before.repeat {
		// The copies of a job that was killed may still be in their grace, or on a node that is cut off.
		if _, err := s.WaitStopped(ctx, &api.WaitStoppedRequest{Id: request.GetApp()}); err != nil {
			return nil, err
		}
	}
	release, missing := s.holdFiles(caller.GetUser(), before.request)
	defer release()
	return durably(ctx, s, func(c *core.Core) (*api.App, error) {
		now, err := findRetriable(ctx, c, request.GetApp(), key)
		if err != nil {
			return nil, err
		}
		a := c.Ledger.App(request.GetApp())
		if now.repeat {
			return c.Views.App(caller, a, 0), nil
		}
		if !now.endedAt.Equal(before.endedAt) {
			return nil, refusal.NotNow("the job %s has been retried meanwhile", a.ID)
		}
		queue, err := c.Rules.QueueFor(caller, a.Queue)
		if err == nil {
			err = cmp.Or(missing, c.Jobs.CheckRoom(a.User, now.request, limits.StoredJobBytes))
		}
		if err == nil {
			err = jobs.Of(a).Retry(queue, list.Map(request.GetCopies(), func(index uint32) int { return int(index) }), key)
		}
		if err != nil {
			return nil, err
		}
		return c.Views.App(caller, a, 0), nil
	})
}

// retriable is an ended job at one moment.
type retriable struct {
	request *api.SubmitRequest
	endedAt time.Time
	// repeat says that an earlier try of this very call has done the work.
	repeat bool
}

func findRetriable(ctx context.Context, c *core.Core, id, key string) (found retriable, _ error) {
	a, err := findJob(ctx, c, id)
	if err != nil {
		return found, err
	}
	switch j := jobs.Of(a); {
	case a.User != auth.Caller(ctx).GetUser():
		return found, refusal.New(connect.CodePermissionDenied, "the job %s runs as %s, so only that user can retry it", id, a.User)
	case j == nil:
		return found, refusal.NotNow("the job %s was attached, so only its client has its command: use `sluice retry` where it was run", id)
	case j.WasRetriedBy(key):
		return retriable{repeat: true}, nil
	default:
		return retriable{request: j.Request, endedAt: a.EndedAt}, j.CheckRetry()
	}
}
