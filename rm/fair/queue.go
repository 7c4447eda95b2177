package fair

import (
	"fmt"
	"strings"
	"unicode"

	"github.com/sluice-scheduler/sluice/internal/resource"
)

const (
	rootName      = "root"
	maxQueueDepth = 16
	maxNameBytes  = 128
)

func strayInName(r rune) bool {
	return !unicode.IsLetter(r) && !unicode.IsNumber(r) && !strings.ContainsRune("_@$+=:-", r)
}

// Queue is a node of the queue tree.
type Queue struct {
	member
	// Path is the full name, such as "root.etl.nightly".
	Path        string
	parentQueue *Queue
	// tenants counts apps and child queues. A queue that is not pinned goes with its last tenant.
	tenants int
	pinned  bool
}

// App is one user's registration in a queue.
type App struct {
	member
	Queue *Queue
}

// Used returns the sum of the leases placed.
func (m *member) Used() resource.Vector { return m.used }

// UserQueue returns the path of a user's own queue.
func UserQueue(user string) string {
	return rootName + "." + strings.ReplaceAll(user, ".", "_dot_")
}

// QueuePath checks a queue's name, with or without "root.", and returns its path.
func QueuePath(name string) (string, error) {
	parts := strings.Split(strings.TrimPrefix(strings.TrimSpace(name), rootName+"."), ".")
	if len(parts) > maxQueueDepth {
		return "", fmt.Errorf("the queue is nested %d deep; the limit is %d", len(parts), maxQueueDepth)
	}
	for _, part := range parts {
		if part == "" || len(part) > maxNameBytes || strings.ContainsFunc(part, strayInName) {
			return "", fmt.Errorf("%.200q cannot name a queue: each part between dots is 1 to 128 letters, digits or _@$+=:-", name)
		}
	}
	return rootName + "." + strings.Join(parts, "."), nil
}

// SetWeight gives the queue at path a weight, and keeps it when it is empty.
// A queue of weight zero gets only what its siblings cannot use.
func (s *Scheduler) SetWeight(path string, weight float64) {
	q := s.queue(path)
	q.pinned, q.weight = true, weight
	q.refresh(s.total)
}

// AddApp registers an app in the queue at path, which is made if need be.
func (s *Scheduler) AddApp(path string) *App {
	app := &App{Queue: s.queue(path)}
	app.Queue.tenants++
	s.enrol(&app.member, &app.Queue.member)
	return app
}

// RemoveApp forgets an app that wants and holds nothing.
func (s *Scheduler) RemoveApp(app *App) {
	for q := app.Queue; ; q = q.parentQueue {
		if q.tenants--; q.tenants > 0 || q.pinned {
			return
		}
		delete(s.queues, q.Path)
	}
}

func (s *Scheduler) queue(path string) *Queue {
	q := s.queues[path]
	if q == nil {
		q = &Queue{Path: path, parentQueue: s.queue(path[:strings.LastIndexByte(path, '.')])}
		q.parentQueue.tenants++
		s.enrol(&q.member, &q.parentQueue.member)
		s.queues[path] = q
	}
	return q
}
