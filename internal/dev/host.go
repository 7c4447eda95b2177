package dev

import (
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/sluice-scheduler/sluice/internal/mkdir"
	"github.com/sluice-scheduler/sluice/nm/cgroup"
)

// passable lets other users' leases, under root, reach their own directories.
const passable = 0o711

// host is what dev has set up on this machine, and must remove again.
type host struct {
	dir string
	// closers run in reverse.
	closers []func() error
}

func (h *host) onClose(closer func() error) { h.closers = append(h.closers, closer) }

func (h *host) close() error {
	var errs []error
	for _, closer := range slices.Backward(h.closers) {
		errs = append(errs, closer())
	}
	return errors.Join(errs...)
}

func (h *host) makeDir(dir string) (err error) {
	if dir != "" {
		if h.dir, err = filepath.Abs(dir); err != nil {
			return err
		}
		return mkdir.All(h.dir, passable)
	}
	if h.dir, err = os.MkdirTemp("", "sluice-dev-"); err != nil {
		return err
	}
	h.onClose(func() error { return removeTree(h.dir) })
	return os.Chmod(h.dir, passable)
}

// removeTree also removes directories that a command left read-only, as Go's module cache is.
func removeTree(dir string) error {
	if os.RemoveAll(dir) == nil {
		return nil
	}
	_ = filepath.WalkDir(dir, func(path string, entry os.DirEntry, _ error) error {
		if entry != nil && entry.IsDir() {
			_ = os.Chmod(path, 0o700) // RemoveAll reports what this could not cure.
		}
		return nil
	})
	return os.RemoveAll(dir)
}

func (h *host) delegatedCgroup() (*cgroup.Group, error) {
	own, err := cgroup.Own()
	if err != nil {
		return nil, fmt.Errorf("%w, and %w", err, restartInScope())
	}
	group, err := own.Child("sluice-dev-" + strings.ToLower(rand.Text()[:8]))
	if err == nil {
		h.onClose(group.Destroy)
	}
	return group, err
}
