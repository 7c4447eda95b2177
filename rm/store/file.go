package store

import (
	"encoding/binary"
	"errors"
	"fmt"
	"time"

	bolt "go.etcd.io/bbolt"
	bolterrors "go.etcd.io/bbolt/errors"
)

var (
	metaBucket = []byte("meta")
	versionKey = []byte("version")
	epochKey   = []byte("epoch")
)

// file is a bbolt file, which only one process can have open.
type file struct {
	db    *bolt.DB
	path  string
	epoch uint64
}

// Open opens or creates the file at path, and starts a new epoch.
func Open(path string) (*Store, error) {
	db, err := bolt.Open(path, 0o600, &bolt.Options{Timeout: 2 * time.Second})
	if errors.Is(err, bolterrors.ErrTimeout) {
		return nil, fmt.Errorf("%s is in use by another sluice", path)
	} else if err != nil {
		return nil, fmt.Errorf("opening the store %s: %w", path, err)
	}
	f := &file{db: db, path: path}
	if err := db.Update(f.beginEpoch); err != nil {
		return nil, errors.Join(fmt.Errorf("opening the store %s: %w", path, err), db.Close())
	}
	return On(f), nil
}

func (f *file) beginEpoch(tx *bolt.Tx) error {
	meta, err := tx.CreateBucketIfNotExists(metaBucket)
	if err != nil {
		return err
	}
	if version, _ := binary.Uvarint(meta.Get(versionKey)); version > FormatVersion {
		return fmt.Errorf("it has format %d, from a newer Sluice; this one reads up to %d", version, FormatVersion)
	}
	for _, table := range Tables {
		if _, err := tx.CreateBucketIfNotExists([]byte(table)); err != nil {
			return err
		}
	}
	last, _ := binary.Uvarint(meta.Get(epochKey))
	f.epoch = last + 1
	return errors.Join(
		meta.Put(versionKey, binary.AppendUvarint(nil, FormatVersion)),
		meta.Put(epochKey, binary.AppendUvarint(nil, f.epoch)))
}

func (f *file) Epoch() uint64  { return f.epoch }
func (f *file) Close() error   { return f.db.Close() }
func (f *file) String() string { return f.path }

func (f *file) Each(table Table, visit func(key string, value []byte) error) error {
	return f.db.View(func(tx *bolt.Tx) error {
		return tx.Bucket([]byte(table)).ForEach(func(key, value []byte) error { return visit(string(key), value) })
	})
}

func (f *file) Commit(changes []Change) error {
	return f.db.Update(func(tx *bolt.Tx) (err error) {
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
