package mirror

import (
	"cmp"
	"context"
	"maps"
	"reflect"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	scheduling "k8s.io/component-helpers/scheduling/corev1"

	"github.com/sluice-scheduler/sluice/internal/pause"
	"github.com/sluice-scheduler/sluice/internal/resource"
	"github.com/sluice-scheduler/sluice/kubernetes/pods"
	"github.com/sluice-scheduler/sluice/kubernetes/provider"
)

const (
	// rivalsInterval is the least time between two matchings of waiting pods with machines.
	rivalsInterval = 250 * time.Millisecond
	// maxRivals is how many pods Sluice makes room for at once. docs/reference/limits.md states it.
	maxRivals = 200
)

// rivals is the pods of others that the Kubernetes scheduler cannot place.
type rivals struct {
	waiting map[string]rival
	stale   bool
}

type rival struct {
	placement
	name     string
	requests resource.Vector
	priority int32
	created  time.Time
}

// A vacancy is the room that a machine would have without Sluice.
type vacancy struct {
	node      *corev1.Node
	size      resource.Vector
	hasOwnPod bool
}

func (r *rivals) set(name string, pod *corev1.Pod, requests resource.Vector) {
	if !pods.IsUnschedulable(pod) || pod.DeletionTimestamp != nil || requests.IsZero() {
		r.remove(name)
		return
	}
	r.waiting[name] = rival{placementOf(pod), name, requests, scheduling.PodPriority(pod), pod.CreationTimestamp.Time}
	r.stale = true
}

func (r *rivals) remove(name string) {
	if _, waits := r.waiting[name]; waits {
		delete(r.waiting, name)
		r.stale = true
	}
}

// followRivals matches outside the lock, since a cluster may have thousands of both, and the watches must not wait.
func (m *Mirror) followRivals(ctx context.Context) {
	var told []provider.Rival
	for pause.For(ctx, rivalsInterval) {
		waiting, vacancies, changed := m.takeRivals()
		if !changed {
			continue
		}
		matched := match(waiting, vacancies)
		if !reflect.DeepEqual(matched, told) {
			told = matched
			m.listener.Rivals(matched)
		}
	}
}

func (m *Mirror) takeRivals() (waiting []rival, vacancies []vacancy, changed bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	changed = m.rivals.stale || len(m.rivals.waiting) > 0 && m.machines.changedForRivals
	m.rivals.stale, m.machines.changedForRivals = false, false
	if !changed || len(m.rivals.waiting) == 0 {
		return nil, nil, changed
	}
	for _, machine := range m.machines.byName {
		if told := machine.told; told != nil && !told.Cordoned && !told.Unready {
			vacancies = append(vacancies, vacancy{machine.node, told.Size.Beyond(told.Others), machine.ownPods > 0})
		}
	}
	return slices.Collect(maps.Values(m.rivals.waiting)), vacancies, true
}

// match leaves out the pods that would fit nowhere even without Sluice. One whose machine Sluice has just left stays
// in the list, so that its room is not taken again before the Kubernetes scheduler has tried it.
func match(waiting []rival, vacancies []vacancy) (matched []provider.Rival) {
	slices.SortFunc(waiting, func(a, b rival) int {
		return cmp.Or(cmp.Compare(b.priority, a.priority), a.created.Compare(b.created), cmp.Compare(a.name, b.name))
	})
	for _, r := range waiting {
		var machines []string
		fits := false
		for _, v := range vacancies {
			if (v.hasOwnPod || !fits) && r.requests.Fits(v.size) && r.allows(v.node) {
				fits = true
				if v.hasOwnPod {
					machines = append(machines, v.node.Name)
				}
			}
		}
		if fits {
			slices.Sort(machines)
			matched = append(matched, provider.Rival{Name: r.name, Requests: r.requests, Machines: machines})
		}
		if len(matched) == maxRivals {
			break
		}
	}
	return matched
}
