package rm

import (
	"context"
	"strings"
	"time"

	"connectrpc.com/connect"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/sluice-scheduler/sluice/api"
)

const maxSearchBytes = 256

// Observer answers the calls of the Dashboard service that read the manager's books. Mount it as a Route.
type Observer struct {
	m        *Manager
	timeline timeline
}

// NewObserver returns an observer whose timeline is empty until Run.
func NewObserver(m *Manager) *Observer { return &Observer{m: m} }

// Run takes samples until ctx ends or the manager stops. The loop keeps no timer for them.
func (o *Observer) Run(ctx context.Context) {
	for ticks := time.Tick(sampleEvery); ; {
		sample, err := onLoop(o.m, func() (point, error) { return o.m.sample(), nil })
		if err != nil {
			return
		}
		o.timeline.add(sample)
		select {
		case <-ticks:
		case <-ctx.Done():
			return
		}
	}
}

// Status adds the timeline to the manager's status.
func (o *Observer) Status(ctx context.Context, request *api.TimelineRequest) (*api.TimelineResponse, error) {
	status, err := guardedService{service{o.m}, visitOf(ctx).gate}.Status(ctx, nil)
	points, step := o.timeline.over(request.GetSpan().AsDuration())
	return &api.TimelineResponse{Status: status, Points: points, Step: durationpb.New(step)}, err
}

// search is text in lower case.
type search string

func searchOf(request *api.SearchRequest) (search, error) {
	text := strings.TrimSpace(request.GetText())
	if len(text) > maxSearchBytes {
		return "", refuse(connect.CodeInvalidArgument, "the search has %d bytes; the limit is %d", len(text), maxSearchBytes)
	}
	return search(strings.ToLower(text)), nil
}

func (s search) finds(fields ...string) bool {
	for _, field := range fields {
		if strings.Contains(strings.ToLower(field), string(s)) {
			return true
		}
	}
	return false
}

func (s search) findsApp(a *app) bool { return s.finds(a.id, a.name, a.user, a.queue) }

func (s search) findsNode(n *node) bool {
	if s.finds(n.host, n.id, n.agentID) || n.agent.instance != nil && s.finds(n.agent.instance.profile) {
		return true
	}
	for _, value := range n.agent.attributes {
		if s.finds(value) {
			return true
		}
	}
	return false
}

// ListNodes returns a page of the nodes that match.
func (o *Observer) ListNodes(_ context.Context, request *api.SearchRequest) (*api.ListNodesResponse, error) {
	wanted, err := searchOf(request)
	if err != nil {
		return nil, err
	}
	return onLoop(o.m, func() (*api.ListNodesResponse, error) {
		nodes, next := o.m.nodes.page(request.GetPage(), wanted.findsNode)
		return &api.ListNodesResponse{Nodes: mapAll(nodes, o.describeNode), Next: next}, nil
	})
}

// describeNode has the leases' real use also where scheduling is not load-aware.
func (o *Observer) describeNode(n *node) *api.NodeInfo {
	info := o.m.describeNode(n)
	if used, known := o.m.usage.present[n]; known && n.link != nil && info.GetLoad() == nil {
		info.Load = &api.Load{Leases: used.Proto()}
	}
	return info
}

// ListApps returns a page of the apps that match.
func (o *Observer) ListApps(ctx context.Context, request *api.SearchRequest) (*api.ListAppsResponse, error) {
	wanted, err := searchOf(request)
	if err != nil {
		return nil, err
	}
	return afterStep(o.m, func() (*api.ListAppsResponse, error) {
		apps, next := o.m.apps.page(request.GetPage(), func(a *app) bool {
			return (request.GetEnded() || a.isLive()) && (!request.GetWaiting() || len(a.asks) > 0 || len(a.growths) > 0) && wanted.findsApp(a)
		})
		return &api.ListAppsResponse{Next: next, Apps: mapAll(apps, func(a *app) *api.App { return o.m.appFor(ctx, a, asksInList) })}, nil
	})
}

// ListLeases returns a page of the leases that match.
func (o *Observer) ListLeases(ctx context.Context, request *api.SearchRequest) (*api.ListLeasesResponse, error) {
	wanted, err := searchOf(request)
	if err != nil {
		return nil, err
	}
	var next uint64
	views, err := onLoop(o.m, func() ([]leaseView, error) {
		var leases []*lease
		leases, next = o.m.leases.page(request.GetPage(), func(l *lease) bool {
			return (request.GetEnded() || l.live()) && (wanted.finds(l.id, l.node.host) || wanted.findsApp(l.app))
		})
		return mapAll(leases, func(l *lease) leaseView { return l.viewFor(ctx) }), nil
	})
	if err != nil {
		return nil, err
	}
	return &api.ListLeasesResponse{Leases: leaseProtos(views), Next: next}, nil
}

// Why adds what the caller may do, which only the queue file can tell.
func (o *Observer) Why(ctx context.Context, request *api.WhyRequest) (*api.Inspection, error) {
	why, err := service{o.m}.Why(ctx, request)
	if err != nil {
		return nil, err
	}
	return onLoop(o.m, func() (*api.Inspection, error) {
		a, l, err := o.m.lookUp(ctx, request.GetId(), func(context.Context, *app) bool { return true })
		if err != nil {
			return nil, err
		}
		killable := l != nil && l.live() || l == nil && a.isLive() && a.crew == nil
		return &api.Inspection{Why: why, MayKill: killable && o.m.mayManage(ctx, a), MayReadLogs: mayTouch(ctx, a)}, nil
	})
}
