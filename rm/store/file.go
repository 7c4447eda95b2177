package store

import (
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io/fs"
	"os"
	"runtime/debug"
	"strings"
	"syscall"
	"time"

	bolt "go.etcd.io/bbolt"
	bolterrors "go.etcd.io/bbolt/errors"

	"github.com/sluice-scheduler/sluice/internal/atomicfile"
)

var (
	metaBucket = []byte("meta")
	versionKey = []byte("version")
	epochKey   = []byte("epoch")
	// tablesKey says how many of Tables the file has. Files from before it was added have those of their format.
	tablesKey = []byte("tables")

	tablesOfFormat = map[uint64]uint64{1: 5, 2: 6}
)

// file is a bbolt file, which only one process can have open.
type file struct {
	db    *bolt.DB
	path  string
	epoch uint64
}

// Open opens or creates the file at path, and starts a new epoch.
func Open(path string) (*Store, error) {
	f, err := openFile(path, false)
	if errors.Is(err, ErrAbsent) {
		// It appears whole, so an empty file is always damage.
		if err = atomicfile.Create(path, new(Snapshot).fillFile); err != nil && !errors.Is(err, fs.ErrExist) {
			return nil, fmt.Errorf("making the store %s: %w", path, explainFullDisk(err))
		}
		f, err = openFile(path, false)
	}
	if err != nil {
		return nil, err
	}
	if err := f.begin(f.epoch + 1); err != nil {
		return nil, errors.Join(fmt.Errorf("opening the store %s: %w", path, err), f.Close())
	}
	return On(f), nil
}

// openFile returns a file that has been checked from end to end.
func openFile(path string, readOnly bool) (*file, error) {
	info, err := os.Stat(path)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return nil, fmt.Errorf("%w at %s", ErrAbsent, path)
	case err != nil:
		return nil, err
	case info.Size() == 0:
		return nil, Damaged(path, "the file is empty")
	}
	f := &file{path: path}
	err = f.guard(func() (err error) {
		f.db, err = bolt.Open(path, 0o600, &bolt.Options{Timeout: 2 * time.Second, ReadOnly: readOnly, PreLoadFreelist: true})
		if _, isSystems := errors.AsType[syscall.Errno](err); isSystems {
			return fmt.Errorf("opening the store %s: %w", path, explainFullDisk(err))
		} else if errors.Is(err, bolterrors.ErrTimeout) {
			return fmt.Errorf("%s %w", path, errInUse)
		} else if err != nil {
			return Damaged(path, "%v", err)
		}
		return f.db.View(f.check)
	})
	if err != nil && f.db != nil {
		err = errors.Join(err, f.Close())
	}
	return f, err
}

// guard turns into a refusal what bbolt does on a torn page, which is to panic or to read past its map.
func (f *file) guard(use func() error) (err error) {
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() {
		if recover() != nil {
			err = Damaged(f, "some of its pages are torn or missing")
		}
	}()
	return use()
}

func (f *file) check(tx *bolt.Tx) error {
	if info, err := os.Stat(f.path); err == nil && info.Size() < tx.Size() {
		return Damaged(f, "it is cut short, at %d of %d bytes", info.Size(), tx.Size())
	}
	// bbolt believes any length that a page claims, and would spend all memory on it.
	for id, pages := 2, int(tx.Size())/f.db.Info().PageSize; id < pages; id++ {
		page, err := tx.Page(id)
		if err != nil {
			return err
		}
		if page.Type != "free" {
			if id += page.OverflowCount; id >= pages || strings.HasPrefix(page.Type, "unknown") {
				return Damaged(f, "its page %d is torn", page.ID)
			}
		}
	}
	meta := tx.Bucket(metaBucket)
	if meta == nil {
		return Damaged(f, "it does not say what format it has")
	}
	version, _ := binary.Uvarint(meta.Get(versionKey))
	if err := checkFormat(f, version); err != nil {
		return err
	}
	var length int
	if f.epoch, length = binary.Uvarint(meta.Get(epochKey)); length <= 0 || version == 0 {
		return Damaged(f, "its epoch or its format is missing")
	}
	tables, _ := binary.Uvarint(meta.Get(tablesKey))
	for i, table := range Tables {
		// Reading it all here leaves no fault for Check, whose goroutine guard cannot cover.
		if bucket := tx.Bucket([]byte(table)); bucket != nil {
			_ = bucket.ForEach(func(key, value []byte) error { _, _ = crc32.ChecksumIEEE(key), crc32.ChecksumIEEE(value); return nil })
		} else if uint64(i) < max(tables, tablesOfFormat[version]) {
			return Damaged(f, "its table %q is missing", table)
		}
	}
	var first error
	for err := range tx.Check() {
		first = cmp.Or(first, Damaged(f, "%.200v", err))
	}
	return first
}

// begin brings the file to the present format, and sets its epoch.
func (f *file) begin(epoch uint64) error {
	f.epoch = epoch
	return f.update(func(tx *bolt.Tx) error {
		for _, table := range Tables {
			if _, err := tx.CreateBucketIfNotExists([]byte(table)); err != nil {
				return err
			}
		}
		meta, err := tx.CreateBucketIfNotExists(metaBucket)
		if err != nil {
			return err
		}
		return errors.Join(
			meta.Put(versionKey, binary.AppendUvarint(nil, FormatVersion)),
			meta.Put(tablesKey, binary.AppendUvarint(nil, uint64(len(Tables)))),
			meta.Put(epochKey, binary.AppendUvarint(nil, epoch)))
	})
}

func (f *file) update(change func(*bolt.Tx) error) error {
	return explainFullDisk(f.guard(func() error { return f.db.Update(change) }))
}

func (f *file) Epoch() uint64  { return f.epoch }
func (f *file) Close() error   { return f.db.Close() }
func (f *file) String() string { return f.path }

func (f *file) Each(table Table, visit func(key string, value []byte) error) error {
	return f.guard(func() error {
		return f.db.View(func(tx *bolt.Tx) error {
			bucket := tx.Bucket([]byte(table))
			if bucket == nil {
				return nil // It is an older file, opened only for reading.
			}
			return bucket.ForEach(func(key, value []byte) error { return visit(string(key), value) })
		})
	})
}

func (f *file) Commit(changes []Change) error {
	return f.update(func(tx *bolt.Tx) (err error) {
		for _, c := range changes {
			if bucket := tx.Bucket([]byte(c.Table)); c.Value == nil {
				err = bucket.Delete([]byte(c.Key))
			} else {
				err = bucket.Put([]byte(c.Key), c.Value)
			}
			if err != nil {
				return err
			}
		}
		return nil
	})
}

// fillFile makes an empty file a store that holds the snapshot.
func (s *Snapshot) fillFile(draft *os.File) error {
	db, err := bolt.Open(draft.Name(), 0o600, nil)
	if err != nil {
		return err
	}
	f := &file{db: db, path: draft.Name()}
	if err = f.begin(s.Epoch); err == nil && len(s.Records) > 0 {
		err = f.Commit(s.Records)
	}
	return errors.Join(err, f.Close())
}
