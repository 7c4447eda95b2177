package service

import (
	"context"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/sluice-scheduler/sluice/api"
	"github.com/sluice-scheduler/sluice/rm/copies"
	"github.com/sluice-scheduler/sluice/rm/core"
	"github.com/sluice-scheduler/sluice/rm/ledger"
	"github.com/sluice-scheduler/sluice/rm/metrics"
	"github.com/sluice-scheduler/sluice/rm/views"
)

// Dashboard answers the calls of the service of that name that read the manager's books.
type Dashboard struct {
	service  *Service
	timeline metrics.Timeline
}

// Dashboard returns one whose timeline is empty until Run.
func (s *Service) Dashboard() *Dashboard { return &Dashboard{service: s} }

// Run takes samples until ctx ends or the manager stops. The loop keeps no timer for them.
func (d *Dashboard) Run(ctx context.Context) {
	for ticks := time.Tick(metrics.SamplePeriod); ; {
		sample, err := read(d.service, func(c *core.Core) (metrics.Sample, error) { return c.Views.Sample(), nil })
		if err != nil {
			return
		}
		d.timeline.Add(sample)
		select {
		case <-ticks:
		case <-ctx.Done():
			return
		}
	}
}

// Status adds the timeline to the manager's status.
func (d *Dashboard) Status(ctx context.Context, request *api.TimelineRequest) (*api.TimelineResponse, error) {
	status, err := d.service.Status(ctx, nil)
	points, step := d.timeline.Over(request.GetSpan().AsDuration())
	return &api.TimelineResponse{Status: status, Points: points, Step: durationpb.New(step), Latest: d.timeline.Latest(), Now: timestamppb.Now()}, err
}

// ListNodes returns a page of the nodes that match.
func (d *Dashboard) ListNodes(ctx context.Context, request *api.SearchRequest) (*api.ListNodesResponse, error) {
	search, err := views.NewSearch(request)
	if err != nil {
		return nil, err
	}
	return d.service.listNodes(ctx, request.GetPage(), search.FindsNode, true)
}

// ListApps returns a page of the apps that match.
func (d *Dashboard) ListApps(ctx context.Context, request *api.SearchRequest) (*api.ListAppsResponse, error) {
	search, err := views.NewSearch(request)
	if err != nil {
		return nil, err
	}
	return d.service.listApps(ctx, request.GetPage(), func(c *core.Core, page *ledger.Page) []*ledger.App {
		return search.Apps(c.Views, page)
	})
}

// ListLeases returns a page of the leases that match.
func (d *Dashboard) ListLeases(ctx context.Context, request *api.SearchRequest) (*api.ListLeasesResponse, error) {
	search, err := views.NewSearch(request)
	if err != nil {
		return nil, err
	}
	return d.service.listLeases(ctx, request.GetPage(), false, func(c *core.Core, page *ledger.Page) []*ledger.Lease {
		return search.Leases(c.Ledger, page)
	})
}

// ListCopies returns a page of a job's copies that match, those that failed first.
func (d *Dashboard) ListCopies(ctx context.Context, request *api.SearchRequest) (*api.ListCopiesResponse, error) {
	search, err := views.NewSearch(request)
	if err != nil {
		return nil, err
	}
	pass := func(failed bool) copies.Filter {
		return func(c copies.Copy, state api.Copy_State) bool {
			return (state == api.Copy_FAILED) == failed && search.FindsCopy(c, state)
		}
	}
	return d.service.listCopies(ctx, request.GetApp(), request.GetPage(), pass(true), pass(false))
}

// Why adds what the caller may do.
func (d *Dashboard) Why(ctx context.Context, request *api.WhyRequest) (*api.Inspection, error) {
	return d.service.inspect(ctx, request.GetId())
}
