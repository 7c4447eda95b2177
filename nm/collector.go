//go:build linux

package nm

import (
	"errors"
	"os"
	"path/filepath"
	"sync"
	"time"

	"github.com/sluice-scheduler/sluice/nm/remains"
)

const (
	// An ended lease's record and files are kept for retention, unless maxKept newer ones come first.
	retention = 24 * time.Hour
	maxKept   = 10_000
	// maxUnused counts apart the leases that no client called about, which would soon crowd out the others.
	maxUnused = 2_000
)

// collector decides when ended leases are forgotten.
type collector struct {
	retention time.Duration
	maxKept   int
	forget    func(*lease)
	// name, if set, gives a kept lease's log its lasting name.
	name func(string, *files)

	mu      sync.Mutex
	unused  []*lease
	kept    []keptLease
	timer   *time.Timer
	stopped bool
	// sweeping lets one sweep run at a time.
	sweeping sync.Mutex
}

type keptLease struct {
	*lease
	since time.Time
}

// keepUnused takes a lease that has no files, and returns the one, if any, to forget in its place.
func (c *collector) keepUnused(l *lease) (oldest *lease) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.unused = append(c.unused, l); len(c.unused) > maxUnused {
		oldest, c.unused[0], c.unused = c.unused[0], nil, c.unused[1:]
	}
	return oldest
}

// keep takes a lease whose files are complete.
func (c *collector) keep(l *lease) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.kept = append(c.kept, keptLease{l, time.Now()})
	if c.name != nil {
		go c.name(l.id, l.files) // The caller may hold the node's lock.
	}
	c.schedule()
}

// due returns how long the oldest lease is still to be kept.
func (c *collector) due() time.Duration {
	if len(c.kept) > c.maxKept {
		return 0
	}
	return c.retention - time.Since(c.kept[0].since)
}

func (c *collector) schedule() {
	switch {
	case c.stopped || len(c.kept) == 0:
	case c.timer == nil:
		c.timer = time.AfterFunc(c.due(), c.sweep)
	default:
		c.timer.Reset(c.due())
	}
}

func (c *collector) sweep() {
	c.sweeping.Lock()
	defer c.sweeping.Unlock()
	for l := c.takeDue(); l != nil; l = c.takeDue() {
		c.forget(l)
	}
}

func (c *collector) takeDue() *lease {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.stopped || len(c.kept) == 0 || c.due() > 0 {
		c.schedule()
		return nil
	}
	oldest := c.kept[0].lease
	c.kept[0], c.kept = keptLease{}, c.kept[1:]
	return oldest
}

// stop leaves what remains to Mesos, which collects the whole sandbox.
func (c *collector) stop() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.stopped = true; c.timer != nil {
		c.timer.Stop()
	}
}

// forget is called for one lease at a time.
func (n *Node) forget(l *lease) {
	var err error
	if ended := l.ending.GetAt().AsTime(); ended.After(n.horizon) {
		n.horizon, err = ended, n.markHorizon(ended)
	}
	if err := errors.Join(err, l.files.remove()); err != nil {
		n.log.Warn("removing a lease's files", "lease", l.id, "error", err)
	}
	n.update(func() { delete(n.leases, l.id) })
}

// markHorizon overwrites the last mark with one of the same length. A busy node does this for every lease,
// and ext4 would send a file that had been truncated to the disk each time.
func (n *Node) markHorizon(at time.Time) error {
	file, err := os.OpenFile(filepath.Join(n.config.Sandbox, remains.Horizon), os.O_WRONLY|os.O_CREATE, 0o600)
	if err != nil {
		return err
	}
	_, err = file.WriteString(at.UTC().Format("2006-01-02T15:04:05.000000000Z"))
	return errors.Join(err, file.Close())
}
