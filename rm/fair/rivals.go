package fair

import (
	"cmp"
	"slices"

	"github.com/sluice-scheduler/sluice/internal/resource"
)

const rivalsShown = 5

// Rival is a queue or an app.
type Rival struct {
	Name               string
	Holding, FairShare resource.Vector
	Waiting            int64
}

// holders returns the children of a queue that hold the most.
func (s *Scheduler) holders(q *Queue, except *member) []Rival {
	var largest []*member
	for _, child := range q.children {
		if child != except && !child.used.IsZero() {
			at, _ := slices.BinarySearchFunc(largest, child, func(a, b *member) int {
				return cmp.Or(cmp.Compare(b.used.DominantShare(s.total), a.used.DominantShare(s.total)), cmp.Compare(a.serial, b.serial))
			})
			largest = slices.Insert(largest, at, child)
			largest = largest[:min(len(largest), rivalsShown)]
		}
	}
	return s.rivals(largest)
}

func (s *Scheduler) runningApps(q *Queue, among func(*App) bool, found []*member) []*member {
	for _, child := range q.children {
		switch {
		case len(found) == rivalsShown:
			return found
		case child.queue != nil && child.queue.apps.running > 0:
			found = s.runningApps(child.queue, among, found)
		case child.app != nil && child.app.running && among(child.app):
			found = append(found, child)
		}
	}
	return found
}

func (s *Scheduler) rivals(members []*member) []Rival {
	var rivals []Rival
	for _, m := range members[:min(len(members), rivalsShown)] {
		rivals = append(rivals, Rival{Name: m.name(), Holding: m.used, FairShare: s.fairShare(m).Only(m.used), Waiting: m.waiting})
	}
	return rivals
}
