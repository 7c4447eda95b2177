package store

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/sluice-scheduler/sluice/internal/atomicfile"
)

// File is the place of a store on this machine.
type File string

// InDir returns where a manager's state directory has its store.
func InDir(dir string) File { return File(filepath.Join(dir, "sluice.db")) }

func (p File) String() string { return string(p) }

// Read returns what the store holds, unless a manager has it open.
func (p File) Read(context.Context) (*Snapshot, error) {
	f, err := openFile(string(p), true)
	if err != nil {
		return nil, err
	}
	snapshot, err := snapshotOf(f.epoch, f.Each)
	return snapshot, errors.Join(err, f.Close())
}

func (p File) replace(_ context.Context, choose chooser) error {
	var old *Snapshot
	// It stays open, which keeps managers out until its successor is in place.
	f, err := openFile(string(p), true)
	if errors.Is(err, errInUse) {
		return fmt.Errorf("%w: stop it first", err)
	} else if err == nil {
		defer func() { _ = f.Close() }()
		old, err = snapshotOf(f.epoch, f.Each)
	}
	snapshot, err := choose(old, err)
	if err != nil {
		return err
	}
	if err := os.MkdirAll(filepath.Dir(string(p)), 0o700); err != nil {
		return err
	}
	return explainFullDisk(atomicfile.Write(string(p), snapshot.fillFile))
}
