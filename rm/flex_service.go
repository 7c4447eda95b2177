package rm

import (
	"cmp"
	"crypto/rand"
	"slices"

	"connectrpc.com/connect"

	"github.com/sluice-scheduler/sluice/api"
	"github.com/sluice-scheduler/sluice/rm/fair"
)

func (m *Manager) unknownService(name string) error {
	return refuse(connect.CodeInvalidArgument, "there is no service %.80q: the services are %s", name, namesOf(m.config.Scaling.Services))
}

// copiesOf returns the live jobs of a service, or with "" of all, the oldest first.
func (m *Manager) copiesOf(name string) []*app {
	return m.apps.where(func(a *app) bool {
		return a.job != nil && a.job.service != "" && cmp.Or(name, a.job.service) == a.job.service && a.isLive() && a.killed == nil
	})
}

func (m *Manager) startService(name string, count int) (ids []string, err error) {
	service, known := m.config.Scaling.Services[name]
	if !known {
		return nil, m.unknownService(name)
	}
	if running, most := len(m.copiesOf(name)), int(cmp.Or(service.MaxInstances, maxInstances)); running+count > most {
		return nil, refuse(connect.CodeInvalidArgument, "the service %s has %d instances, and %d more would pass its maximum of %d", name, running, count, most)
	}
	queue, err := fair.QueuePath(cmp.Or(service.Queue, "services"))
	if err != nil {
		return nil, invalid(err)
	}
	for range count {
		a := m.openApp(identity{id: appID("", rand.Text()), user: service.User, name: name}, queue)
		m.startJob(&job{app: a, request: service.request(name), service: name})
		ids = append(ids, a.id)
	}
	return ids, nil
}

func (m *Manager) stopService(f flex) (ids []string, err error) {
	copies := m.copiesOf(f.service)
	if _, known := m.config.Scaling.Services[f.service]; !known && len(copies) == 0 {
		return nil, m.unknownService(f.service)
	}
	slices.Reverse(copies)
	slices.SortStableFunc(copies, func(a, b *app) int { return cmp.Compare(a.live, b.live) })
	for _, a := range copies[:min(len(copies), f.count)] {
		m.killApp(a, m.ending(api.Ending_KILLED, "flexed down by %s", f.by))
		ids = append(ids, a.id)
	}
	return ids, nil
}
