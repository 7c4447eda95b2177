//go:build linux

// Package logdir follows the text files in a lease's directory, as `tail -F` would, so that what is written to them can
// be added to the lease's log. From there it is read, limited and kept like any other output.
//
// The directory is its user's. So it is read only with that user's rights, no link is followed, only regular files are
// opened, and the work of each look at it is bounded.
package logdir

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"slices"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sluice-scheduler/sluice/api"
	"github.com/sluice-scheduler/sluice/internal/pause"
)

// docs/reference/yarn.md states these limits.
const (
	// maxEntries is how many of the directory's entries are looked at.
	maxEntries = 4096
	// drainBytes is the most that one Drain reads.
	drainBytes = 256 << 20
)

const (
	// maxHeld is how many files stay open between looks, so that their last lines can be read after their removal.
	maxHeld = 32
	// roundBytes is how much is read before the directory is looked at again. The files with news share it.
	roundBytes = 16 << 20
	// A look is followed by a pause of pollInterval, or of pollRest times its own length if that is more, up to longestPoll.
	pollInterval = 200 * time.Millisecond
	longestPoll  = 2 * time.Second
	pollRest     = 50
)

// Config is what a Follower needs.
type Config struct {
	Dir string
	// AsOwner calls work with the rights of the directory's owner.
	AsOwner func(work func() error) error
	// Append adds to the lease's log, and does not keep the piece. It may hold up a flood.
	Append func(*api.Output)
	// Skip notes that so many bytes are left out of the log.
	Skip func(bytes int)
}

// Follower follows one directory. It is safe for concurrent use.
type Follower struct {
	config Config

	mu    sync.Mutex
	files map[fileID]*file
	// crowded says that the log has been told of too many entries.
	crowded bool
}

// fileID stays the same when a file is renamed.
type fileID struct{ device, inode uint64 }

func idOf(stat *unix.Stat_t) fileID {
	return fileID{uint64(stat.Dev), stat.Ino} //nolint:unconvert // Its type varies by architecture.
}

// New returns a follower that has read nothing yet. The directory need not exist.
func New(config Config) *Follower { return &Follower{config: config, files: map[fileID]*file{}} }

// Run follows the directory until ctx ends. It then reads what is left, and closes the files.
func (f *Follower) Run(ctx context.Context) {
	for wait := pollInterval; pause.For(ctx, wait); {
		wait = f.poll()
	}
	f.Drain()
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, one := range f.files {
		one.close()
	}
}

// poll reads one round of what is new, and returns how long to wait before the next.
func (f *Follower) poll() time.Duration {
	f.mu.Lock()
	defer f.mu.Unlock()
	began := time.Now()
	changed := f.look()
	wait := min(max(pollInterval, pollRest*time.Since(began)), longestPoll)
	lastShare := fairShare(changed, drainBytes)
	for _, one := range changed {
		if one.isRolled() {
			// What is left of it must come before its successor, and there may be no later round for it.
			f.finish(one, lastShare)
		} else if f.reopen(one) {
			one.copyTo(f.config.Append, roundBytes/int64(len(changed)), false)
		}
		f.letGo(one)
	}
	return wait
}

// Drain reads all that the files hold now, including lines that have no end yet. If that is over drainBytes, the
// files with most to read lose their earlier lines.
func (f *Follower) Drain() {
	f.mu.Lock()
	defer f.mu.Unlock()
	changed := f.look()
	share := fairShare(changed, drainBytes)
	for _, one := range changed {
		f.finish(one, share)
		f.letGo(one)
	}
}

// fairShare returns the most that any one file may have, so that together they stay within total.
func fairShare(files []*file, total int64) int64 {
	bySize := slices.SortedFunc(slices.Values(files), func(a, b *file) int { return cmp.Compare(a.unread(), b.unread()) })
	for i, one := range bySize {
		if share := total / int64(len(bySize)-i); one.unread() > share {
			return share
		}
		total -= one.unread()
	}
	return drainBytes
}

// finish reads at most so many of a file's last bytes.
func (f *Follower) finish(one *file, most int64) {
	if !f.reopen(one) {
		return
	}
	if skipped := one.skipTo(most, f.config.Append); skipped > 0 {
		f.config.Skip(int(skipped))
	}
	one.copyTo(f.config.Append, most, true)
}

// look brings the record of the files up to date, and returns those that have something to read, in the order in which
// they were last written. So the end of a file that has been rolled comes before the start of its successor.
func (f *Follower) look() (changed []*file) {
	entries, err := f.list()
	if err != nil {
		return nil // The directory is yet to be made, or its owner has closed it.
	}
	for id, one := range f.files {
		if _, listed := entries[id]; listed {
			continue
		}
		// One listing can miss a file that is being renamed, which would then be read again from its start.
		one.gone, one.missed = one.missed, true
		var stat unix.Stat_t
		if one.held != nil && unix.Fstat(int(one.held.Fd()), &stat) == nil {
			one.see(entry{one.path, stat})
		}
		if one.gone {
			delete(f.files, id)
		}
		if one.gone || one.hasNews() {
			changed = append(changed, one)
		}
	}
	for id, e := range entries {
		one := f.files[id]
		if one == nil {
			one = &file{id: id, name: logName(e.name)}
			f.files[id] = one
		}
		one.missed = false
		one.see(e)
		if one.hasNews() {
			changed = append(changed, one)
		}
	}
	slices.SortFunc(changed, inWritingOrder)
	return changed
}

// entry is a regular file, as a listing found it.
type entry struct {
	name string
	stat unix.Stat_t
}

func (f *Follower) list() (entries map[fileID]entry, err error) {
	var names []string
	err = f.config.AsOwner(func() error {
		dir, err := os.OpenFile(f.config.Dir, os.O_RDONLY|unix.O_DIRECTORY|unix.O_NOFOLLOW, 0)
		if err != nil {
			return err
		}
		defer dir.Close()
		names, err = dir.Readdirnames(maxEntries + 1)
		if err != nil && !errors.Is(err, io.EOF) {
			return err
		}
		entries = map[fileID]entry{}
		for _, name := range f.choose(names) {
			e := entry{name: name}
			if unix.Fstatat(int(dir.Fd()), name, &e.stat, unix.AT_SYMLINK_NOFOLLOW) == nil && e.stat.Mode&unix.S_IFMT == unix.S_IFREG {
				entries[idOf(&e.stat)] = e
			}
		}
		return nil
	})
	if len(names) > maxEntries && !f.crowded {
		f.crowded = true
		f.config.Append(&api.Output{Stderr: fmt.Appendf(nil,
			"sluice: the log directory has over %d entries, so some of its files are not in this log; they are among the lease's results\n", maxEntries)})
	}
	return entries, err
}

// choose returns the names to look at. In a directory that is too large to list, the files that are known stay followed.
func (f *Follower) choose(listed []string) []string {
	if len(listed) <= maxEntries {
		return listed
	}
	chosen := map[string]bool{}
	for _, one := range f.files {
		chosen[one.path] = true
	}
	for _, name := range listed {
		if len(chosen) < maxEntries {
			chosen[name] = true
		}
	}
	return slices.Collect(maps.Keys(chosen))
}

// reopen reports whether the file is open, as it is afterwards unless its owner cannot read it.
func (f *Follower) reopen(one *file) bool {
	return one.held != nil || f.config.AsOwner(func() error { return one.open(f.config.Dir) }) == nil
}

// letGo closes a file after a read, unless there is room to hold it open.
func (f *Follower) letGo(one *file) {
	if one.gone || one.binary || len(f.files) > maxHeld {
		one.close()
	}
}
