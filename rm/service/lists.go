package service

import (
	"cmp"
	"context"

	"github.com/sluice-scheduler/sluice/api"
	"github.com/sluice-scheduler/sluice/internal/list"
	"github.com/sluice-scheduler/sluice/rm/admission"
	"github.com/sluice-scheduler/sluice/rm/auth"
	"github.com/sluice-scheduler/sluice/rm/core"
	"github.com/sluice-scheduler/sluice/rm/events"
	"github.com/sluice-scheduler/sluice/rm/fair"
	"github.com/sluice-scheduler/sluice/rm/jobs"
	"github.com/sluice-scheduler/sluice/rm/ledger"
	"github.com/sluice-scheduler/sluice/rm/limits"
	"github.com/sluice-scheduler/sluice/rm/loop"
	"github.com/sluice-scheduler/sluice/rm/message"
	"github.com/sluice-scheduler/sluice/rm/metrics"
	"github.com/sluice-scheduler/sluice/rm/pools"
	"github.com/sluice-scheduler/sluice/rm/refusal"
	"github.com/sluice-scheduler/sluice/rm/server"
	"github.com/sluice-scheduler/sluice/rm/usage"
	"github.com/sluice-scheduler/sluice/rm/views"
)

const (
	// entriesPerStep keeps a search of a long list from holding up grants for more than a millisecond or so.
	entriesPerStep = 50_000
	// How many of an app's asks are explained in a list, and by Why.
	asksInList = 10
	asksInWhy  = 100
)

// paged reads one page of a list, in as many steps of the loop as that takes.
func paged[T any](ctx context.Context, s *Service, wanted *api.Page, scan func(*core.Core, *ledger.Page) []T) (found []T, next uint64, err error) {
	page := &ledger.Page{After: wanted.GetAfter(), Effort: entriesPerStep, Room: int(min(cmp.Or(wanted.GetSize(), limits.DefaultPageSize), limits.PageSize))}
	for {
		more, err := read(s, func(c *core.Core) ([]T, error) { return scan(c, page), nil })
		if err := cmp.Or(err, context.Cause(ctx)); err != nil {
			return nil, 0, err
		}
		found = append(found, more...)
		if page.Full || page.After == 0 {
			return found, page.After, nil
		}
	}
}

func (s *Service) listNodes(ctx context.Context, page *api.Page, keep func(*ledger.Node) bool, withUse bool) (*api.ListNodesResponse, error) {
	nodes, next, err := paged(ctx, s, page, func(c *core.Core, page *ledger.Page) []*api.NodeInfo {
		return list.Map(c.Ledger.Nodes(page, keep), func(n *ledger.Node) *api.NodeInfo { return c.Views.Node(n, withUse) })
	})
	return &api.ListNodesResponse{Nodes: nodes, Next: next}, err
}

func (s *Service) listApps(ctx context.Context, page *api.Page, scan func(*core.Core, *ledger.Page) []*ledger.App) (*api.ListAppsResponse, error) {
	apps, next, err := paged(ctx, s, page, func(c *core.Core, page *ledger.Page) []*api.App {
		return list.Map(scan(c, page), func(a *ledger.App) *api.App { return c.Views.App(auth.Caller(ctx), a, asksInList) })
	})
	return &api.ListAppsResponse{Apps: apps, Next: next}, err
}

func (s *Service) listLeases(
	ctx context.Context, page *api.Page, withAccess bool, scan func(*core.Core, *ledger.Page) []*ledger.Lease,
) (*api.ListLeasesResponse, error) {
	caller := auth.Caller(ctx)
	leases, next, err := paged(ctx, s, page, func(c *core.Core, page *ledger.Page) []message.Lease {
		return list.Map(scan(c, page), func(l *ledger.Lease) message.Lease {
			listed := views.ListedLease(caller, l)
			if withAccess && l.Node.Link != nil && admission.Owns(caller, l.App.User) {
				listed.Access = l.Node.Access
			}
			return listed
		})
	})
	return &api.ListLeasesResponse{Leases: message.Protos(leases), Next: next}, err
}

// ListNodes returns a page of the nodes.
func (s *Service) ListNodes(ctx context.Context, request *api.ListNodesRequest) (*api.ListNodesResponse, error) {
	return s.listNodes(ctx, request.GetPage(), list.All, false)
}

// ListApps returns a page of the apps.
func (s *Service) ListApps(ctx context.Context, request *api.ListAppsRequest) (*api.ListAppsResponse, error) {
	filter, err := views.NewAppFilter(request)
	if err != nil {
		return nil, refusal.Invalid(err)
	}
	ended := filter.WantsEnded()
	return s.listApps(ctx, request.GetPage(), func(c *core.Core, page *ledger.Page) []*ledger.App {
		return c.Ledger.Apps(page, func(a *ledger.App) bool { return (ended || a.Live()) && filter.Keeps(a) })
	})
}

// ListLeases returns a page of the leases, or of one app's.
func (s *Service) ListLeases(ctx context.Context, request *api.ListLeasesRequest) (*api.ListLeasesResponse, error) {
	var app local[*ledger.App]
	if id := request.GetApp(); id != "" {
		_, err := loop.Call(s.loop, func(c *core.Core) (any, error) {
			a := c.Ledger.App(c.Ledger.IDOf(id))
			*app.In(c) = a
			switch {
			case mayLackLeases(c, a):
				return nil, notHeardOf(id)
			case a == nil:
				return nil, unknown(id)
			}
			return nil, nil
		})
		if err != nil {
			return nil, err
		}
	}
	return s.listLeases(ctx, request.GetPage(), request.GetWithAccess(), func(c *core.Core, page *ledger.Page) []*ledger.Lease {
		if a := *app.In(c); a != nil {
			return a.Leases(page, request.GetEnded(), list.All)
		}
		return c.Ledger.Leases(page, request.GetEnded(), list.All)
	})
}

// mayLackLeases reports whether nodes may yet report leases of an app, which is nil if it is unknown. The caller must then
// come back, lest it take a part for the whole. An app may have ended under a manager that never heard from its nodes.
func mayLackLeases(c *core.Core, a *ledger.App) bool {
	return c.Ledger.Recovering() && (a == nil || c.Sessions.Runs.Has(a))
}

// ListQueues returns every queue, with its shares.
func (s *Service) ListQueues(_ context.Context, request *api.ListQueuesRequest) (*api.ListQueuesResponse, error) {
	response := &api.ListQueuesResponse{File: s.config.QueueFile}
	states, err := read(s, func(c *core.Core) ([]fair.QueueState, error) {
		response.Total, response.Notes, response.Problem = c.Ledger.Scheduler.Total().Proto(), c.Rules.Policy.Notes, c.Rules.Problem
		if request.GetWithApps() {
			response.Apps = list.Map(c.Ledger.LiveApps(), views.QueuedApp)
		}
		return c.Ledger.Scheduler.Queues(), nil
	})
	if err != nil {
		return nil, err
	}
	response.Queues = list.Map(states, views.Queue)
	return response, nil
}

// Why describes an app or a lease, and says what its asks wait for.
func (s *Service) Why(ctx context.Context, request *api.WhyRequest) (*api.WhyResponse, error) {
	inspection, err := s.inspect(ctx, request.GetId())
	return inspection.GetWhy(), err
}

// inspect adds what the caller may do, which only the queue file can tell.
func (s *Service) inspect(ctx context.Context, id string) (*api.Inspection, error) {
	return read(s, func(c *core.Core) (*api.Inspection, error) {
		a, l, err := find(ctx, c, id, toSee)
		if err != nil {
			return nil, err
		}
		caller := auth.Caller(ctx)
		why, killable := &api.WhyResponse{App: c.Views.App(caller, a, asksInWhy)}, a.Live() && pools.CheckNotPools(a) == nil
		mayReadLogs := admission.Owns(caller, a.User)
		if mayReadLogs && a.HasOutcome() {
			why.App.Outcome = a.Outcome
		}
		if l != nil {
			why.Lease, killable = views.Lease(caller, l).Proto(c.Env.Now), l.Live()
		}
		job := jobs.Of(a)
		return &api.Inspection{
			Why: why, MayKill: killable && c.Rules.MayManage(caller, a.User, a.Queue), MayReadLogs: mayReadLogs,
			MayRetry: l == nil && job != nil && a.User == caller.GetUser() && job.CheckRetry() == nil, Gang: job != nil && job.Rules().Gang,
		}, nil
	})
}

// Status sums up the cluster.
func (s *Service) Status(ctx context.Context, _ *api.StatusRequest) (*api.StatusResponse, error) {
	status, err := loop.Call(s.loop, func(c *core.Core) (*api.StatusResponse, error) { return c.Views.Status(), nil })
	if err != nil {
		return nil, err
	}
	status.User, status.Admin = auth.Caller(ctx).GetUser(), auth.Caller(ctx).GetAdmin()
	status.Warnings = append(status.Warnings, server.Warnings(ctx)...)
	return status, nil
}

// Usage is the Accounting service.
func (s *Service) Usage() usage.Service {
	return func(q usage.Query) (usage.Result, error) {
		return read(s, func(c *core.Core) (usage.Result, error) { return c.Feed.Usage.Lookup(q, c.Env.Now) })
	}
}

// Events is the Events service.
func (s *Service) Events() events.Service {
	return func(after events.Cursor) (events.Page, error) {
		return read(s, func(c *core.Core) (events.Page, error) { return c.Feed.Journal.Read(after), nil })
	}
}

// Metrics takes a reading for Prometheus.
func (s *Service) Metrics() (metrics.Reading, error) {
	return read(s, func(c *core.Core) (metrics.Reading, error) { return c.Views.Metrics(), nil })
}
