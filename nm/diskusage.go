//go:build linux

package nm

import (
	"os"

	"golang.org/x/sys/unix"
)

const (
	// entryBytes is the least that a name counts for, so that a limit on bytes is one on files too.
	entryBytes = 4 << 10
	// maxDepth bounds the descriptors that a survey holds.
	maxDepth = 256
)

// usage is what a directory takes of its file system.
type usage struct{ bytes, files int64 }

// survey adds up a directory. It follows no link, stays on one file system, and passes over what changes under it.
type survey struct {
	usage
	// enough, if above zero, is the bytes past which it stops.
	enough int64
	device uint64
	linked map[uint64]bool
}

// measure acts as the owner.
func (d *directory) measure(enough int64) usage {
	s := survey{enough: enough, linked: map[uint64]bool{}}
	if owner := d.owner.Load(); owner != nil {
		// If this fails, so does all else that the node does for the owner.
		_ = owner.Do(func() error {
			s.enter(unix.AT_FDCWD, d.path(), 0)
			return nil
		})
	}
	return s.usage
}

func (s *survey) enter(parent int, name string, depth int) {
	fd, err := unix.Openat(parent, name, unix.O_RDONLY|unix.O_DIRECTORY|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
	if err != nil {
		return
	}
	dir := os.NewFile(uintptr(fd), name)
	defer dir.Close()
	var stat unix.Stat_t
	if depth == 0 && unix.Fstat(fd, &stat) == nil {
		s.device = uint64(stat.Dev) //nolint:unconvert // Its type varies by architecture.
	}
	for s.enough == 0 || s.bytes <= s.enough {
		names, _ := dir.Readdirnames(256)
		if len(names) == 0 {
			return
		}
		for _, name := range names {
			if unix.Fstatat(fd, name, &stat, unix.AT_SYMLINK_NOFOLLOW) != nil {
				continue
			}
			isDir, bytes := stat.Mode&unix.S_IFMT == unix.S_IFDIR, stat.Blocks*512
			// Only a directory shows another mount: on overlayfs, a file has the device of its layer.
			if isDir && uint64(stat.Dev) != s.device { //nolint:unconvert // As above.
				continue
			}
			if !isDir && stat.Nlink > 1 {
				if s.linked[stat.Ino] {
					bytes = 0
				}
				s.linked[stat.Ino] = true
			}
			s.bytes, s.files = s.bytes+max(bytes, entryBytes), s.files+1
			if isDir && depth < maxDepth {
				s.enter(fd, name, depth+1)
			}
		}
	}
}

// space is a file system's size, and what of it ordinary users can still fill.
type space struct{ total, free usage }

func spaceAt(path string) (space, error) {
	var stat unix.Statfs_t
	err := unix.Statfs(path, &stat)
	block := int64(stat.Frsize) //nolint:unconvert // Its type varies by architecture.
	return space{
		total: usage{int64(stat.Blocks) * block, int64(stat.Files)},
		free:  usage{int64(stat.Bavail) * block, int64(stat.Ffree)},
	}, err
}

// reserve is how little may be free before the file system is about to fill. One with no fixed number of files has none of those.
func (s space) reserve() usage {
	return usage{min(s.total.bytes/20, 2<<30), min(s.total.files/20, 100_000)}
}

func (s space) short() bool {
	return s.free.bytes < s.reserve().bytes || s.free.files < s.reserve().files
}

// blame returns how many reserves a directory takes of what is short, or zero if it takes too little to matter.
// So a disk that others have filled costs no small lease its life.
func (s space) blame(u usage) float64 {
	share := func(used, free, reserve int64) float64 {
		if free >= reserve || used <= max(free, reserve/2) {
			return 0
		}
		return float64(used) / float64(reserve)
	}
	return max(share(u.bytes, s.free.bytes, s.reserve().bytes), share(u.files, s.free.files, s.reserve().files))
}
