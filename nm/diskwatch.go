//go:build linux

package nm

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/sluice-scheduler/sluice/api"
	"github.com/sluice-scheduler/sluice/internal/resource"
)

const (
	// diskCount is the dimension of a size, in MiB, that bounds its private directory.
	diskCount = "disk"
	diskTick  = time.Second
	// Others' deletions can hide a directory's growth, so one with a limit is surveyed this often regardless, if time allows.
	routineInterval = 5 * time.Second
	// A survey is followed by a rest of this many times its length: a routine one, and one that growth has prompted.
	routineRest, promptedRest = 500, 10
)

// diskWatch ends the leases that flood their private directories. While nothing is wrong it asks the file system
// for its totals once a second. It surveys a directory when those have grown by enough to take it past its limit.
type diskWatch struct {
	space func() (space, error)

	mu sync.Mutex
	// watched has the workspaces whose directories exist, ended ones too. The watch runs while there are any.
	watched map[*workspace]*tally
	running bool

	// The rest belongs to the running watch. grown sums all the growth that it has seen.
	last                      space
	grown                     int64
	nextRoutine, nextPrompted time.Time
	// cleared is grown at the last search for a culprit that found none, and nextSearch when to search regardless.
	cleared    int64
	nextSearch time.Time
}

// tally is a directory's latest survey.
type tally struct {
	usage
	at    time.Time
	grown int64
}

func newDiskWatch(path string) *diskWatch {
	return &diskWatch{space: func() (space, error) { return spaceAt(path) }, watched: map[*workspace]*tally{}}
}

func (d *diskWatch) add(w *workspace) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.watched[w] == nil {
		d.watched[w] = &tally{grown: -1}
	}
	if !d.running {
		d.running = true
		time.AfterFunc(diskTick, d.tick)
	}
}

// drop forgets a workspace whose directory is gone.
func (d *diskWatch) drop(w *workspace) {
	d.mu.Lock()
	defer d.mu.Unlock()
	delete(d.watched, w)
}

func (d *diskWatch) tick() {
	d.check()
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.running = len(d.watched) > 0; d.running {
		time.AfterFunc(diskTick, d.tick)
	}
}

// suspect is a watched workspace.
type suspect struct {
	*workspace
	*tally
}

// suspects returns the live workspaces, and if all is set the ended, with the longest unsurveyed first.
func (d *diskWatch) suspects(all bool) (list []suspect) {
	d.mu.Lock()
	defer d.mu.Unlock()
	maps.DeleteFunc(d.watched, func(w *workspace, _ *tally) bool { return w.dir.owner.Load() == nil })
	for w, t := range d.watched {
		if all || w.ended.Err() == nil {
			list = append(list, suspect{w, t})
		}
	}
	slices.SortFunc(list, func(a, b suspect) int { return a.at.Compare(b.at) })
	return list
}

func (d *diskWatch) check() {
	now, err := d.space()
	if err == nil {
		d.grown += max(d.last.free.bytes-now.free.bytes, 0) + max(d.last.free.files-now.free.files, 0)*entryBytes
		d.last = now
	}
	for _, s := range d.suspects(false) {
		d.checkLimit(s)
	}
	if err == nil && now.short() && (d.grown-d.cleared > now.reserve().bytes/16 || time.Now().After(d.nextSearch)) {
		d.relieve(now)
	}
}

func (d *diskWatch) checkLimit(s suspect) {
	_, size := s.holder()
	limitMiB, whose := size.Get(diskCount), `its "disk"`
	if limitMiB == 0 {
		limitMiB, whose = s.node.config.Bootstrap.GetDiskLimitMib(), `the limit for a lease that asks for no "disk"`
	}
	if limitMiB <= 0 {
		return
	}
	limit, began := min(limitMiB, resource.MaxAmount)<<20, time.Now()
	next, rest := &d.nextRoutine, time.Duration(routineRest)
	if s.grown < 0 || s.bytes+d.grown-s.grown > limit {
		next, rest = &d.nextPrompted, promptedRest
	} else if began.Sub(s.at) < routineInterval {
		return
	}
	// Rests add up, so that many short surveys share a tick.
	if next.After(began.Add(diskTick)) {
		return
	}
	*s.tally = tally{s.dir.measure(limit), began, d.grown}
	*next = began.Add(max(next.Sub(began), 0) + rest*time.Since(began))
	if s.bytes > limit {
		s.evict(fmt.Sprintf("its directory took over %s, which is %s, with %d files or more that count at least 4 KiB each",
			resource.FormatMem(limitMiB), whose, s.files))
	}
}

// relieve evicts the largest directory, if that would help. One within the "disk" of its live lease is entitled to its room.
func (d *diskWatch) relieve(now space) {
	began := time.Now()
	suspects := slices.DeleteFunc(d.suspects(true), func(s suspect) bool {
		_, size := s.holder()
		return size.Get(diskCount) > 0 && s.ended.Err() == nil
	})
	for _, s := range suspects {
		*s.tally = tally{s.dir.measure(0), began, d.grown}
	}
	slices.SortFunc(suspects, func(a, b suspect) int { return cmp.Compare(now.blame(b.usage), now.blame(a.usage)) })
	if len(suspects) == 0 || now.blame(suspects[0].usage) == 0 {
		d.cleared, d.nextSearch = d.grown, time.Now().Add(routineRest*time.Since(began))
		return
	}
	s := suspects[0]
	<-s.evict(fmt.Sprintf("the disk on %s was about to fill, with %d MiB and %d files free, and its directory was the largest, with %d MiB in %d files",
		s.node.config.Host, now.free.bytes>>20, now.free.files, s.bytes>>20, s.files))
}

// evictionPatience is how long the watch waits for an evicted directory to go, before it looks for another culprit.
const evictionPatience = 10 * time.Second

// evict ends the lease and removes its directory, which would otherwise be kept. The log stays.
// The channel receives when that is done, or overdue.
func (w *workspace) evict(why string) <-chan struct{} {
	l, _ := w.holder()
	w.node.log.Warn("removing a lease's directory", "lease", l.id, "user", w.user, "because", why)
	w.end(newEnding(api.Ending_KILLED, exitKilled, "%s; the directory was removed", why))
	w.node.sandbox.disk.drop(w)
	removing, done := context.WithTimeout(context.Background(), evictionPatience)
	go func() {
		defer done()
		<-w.settled
		if err := w.dir.remove(); err != nil {
			w.node.log.Warn("removing a lease's directory", "lease", l.id, "error", err)
		}
	}()
	return removing.Done()
}
