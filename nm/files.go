//go:build linux

package nm

import (
	"archive/tar"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/url"
	"os"
	"path/filepath"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"github.com/sluice-scheduler/sluice/internal/archive"
	"github.com/sluice-scheduler/sluice/nm/account"
	"github.com/sluice-scheduler/sluice/nm/outputlog"
)

// files is what a lease has on disk. Inside the private directory, the node acts only as the owner.
type files struct {
	sandbox *sandbox
	name    string
	log     *outputlog.Log
	// owner is set while the private directory exists.
	owner atomic.Pointer[account.Account]
}

func newFiles(s *sandbox, lease string) *files {
	name := url.PathEscape(lease)
	return &files{sandbox: s, name: name, log: outputlog.New(s.logs, name)}
}

func (f *files) dir() string { return filepath.Join(f.sandbox.leases, f.name) }

// manifest lists what clients sent. It can be large and is seldom read, so it is not kept in memory.
func (f *files) manifest() string { return filepath.Join(f.sandbox.logs, f.name+".sent") }

// create makes the private directory, unless it has been made.
func (f *files) create(owner *account.Account) error {
	if f.owner.Load() != nil {
		return nil
	}
	if err := os.Mkdir(f.dir(), 0o700); err != nil {
		return fmt.Errorf("creating the lease's directory: %w", err)
	}
	if !owner.IsSelf() {
		if err := os.Lchown(f.dir(), owner.UID, owner.GID); err != nil {
			return errors.Join(err, os.Remove(f.dir()))
		}
	}
	f.owner.Store(owner)
	return nil
}

func (f *files) unpack(ctx context.Context, owner *account.Account, tarball io.Reader) error {
	var sent archive.Manifest
	if err := owner.Transfer(ctx, func() error { return sent.Unpack(tarball, f.dir()) }); err != nil {
		return err
	}
	manifest, err := os.OpenFile(f.manifest(), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return err
	}
	_, err = manifest.Write(sent)
	return errors.Join(err, manifest.Close())
}

func (f *files) packResults(ctx context.Context, out io.Writer) error {
	owner := f.owner.Load()
	if owner == nil {
		return tar.NewWriter(out).Close()
	}
	sent, err := os.ReadFile(f.manifest())
	if err := ignoreMissing(err); err != nil {
		return err
	}
	return owner.Transfer(ctx, func() error { return archive.PackChanges(out, f.dir(), sent) })
}

// close completes the log, and removes the private directory if it is empty.
func (f *files) close() error {
	if f.owner.Load() != nil && unix.Rmdir(f.dir()) == nil {
		f.owner.Store(nil)
	}
	return f.log.Close()
}

func (f *files) remove() error {
	err := errors.Join(f.log.Remove(), ignoreMissing(os.Remove(f.manifest())))
	if owner := f.owner.Swap(nil); owner != nil {
		err = errors.Join(err, owner.Do(func() error { return empty(f.dir()) }), unix.Rmdir(f.dir()))
	}
	return err
}

// empty removes all that is in dir, even from directories that a command made read-only.
func empty(dir string) error {
	err := filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.IsDir() {
			_ = os.Chmod(path, 0o700) // Where this matters, the removal says so.
		}
		return nil
	})
	entries, listErr := os.ReadDir(dir)
	for _, entry := range entries {
		err = errors.Join(err, os.RemoveAll(filepath.Join(dir, entry.Name())))
	}
	return errors.Join(err, listErr)
}

func ignoreMissing(err error) error {
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}
