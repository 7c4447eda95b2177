package cgroup

import (
	"os"
	"strings"
	"sync/atomic"

	"golang.org/x/sys/unix"
)

// base is an open directory that paths are resolved from. The kernel checks each step through a cgroup file system
// afresh, and a short command costs two dozen paths.
type base struct {
	prefix string
	dir    *os.File
	fd     int
}

// bases has the directories of this process's container, which last as long as it does.
var bases atomic.Pointer[[]base]

func keepOpen(dirs []string) error {
	var all []base
	for _, path := range dirs {
		dir, err := os.Open(path)
		if err != nil {
			return err
		}
		all = append(all, base{path + "/", dir, int(dir.Fd())})
	}
	bases.CompareAndSwap(nil, &all)
	return nil
}

// at returns a clean path as the *at system calls take it.
func at(path string) (dirFD int, rest string) {
	if all := bases.Load(); all != nil {
		for _, a := range *all {
			if rest, beneath := strings.CutPrefix(path, a.prefix); beneath {
				return a.fd, rest
			}
		}
	}
	return unix.AT_FDCWD, path
}

func open(path string, flags int) (int, error) {
	dirFD, rest := at(path)
	return unix.Openat(dirFD, rest, flags|unix.O_CLOEXEC, 0)
}

func statOf(path string) (info unix.Stat_t, err error) {
	dirFD, rest := at(path)
	err = unix.Fstatat(dirFD, rest, &info, 0)
	return info, err
}

func rename(from, to string) error {
	fromFD, from := at(from)
	toFD, to := at(to)
	return unix.Renameat(fromFD, from, toFD, to)
}
