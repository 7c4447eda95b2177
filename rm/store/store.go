// Package store keeps what nodes cannot know, as small records written in order and off the event loop.
package store

import (
	"encoding/binary"
	"errors"
	"fmt"
	"time"

	bolt "go.etcd.io/bbolt"
	bolterrors "go.etcd.io/bbolt/errors"
	"google.golang.org/protobuf/proto"

	"github.com/sluice-scheduler/sluice/internal/mailbox"
)

// FormatVersion is the version of the layout and of records.proto.
const FormatVersion = 2

// Table names a kind of record.
type Table string

// The tables; records.proto says what each holds.
const (
	Cluster  Table = "cluster"
	Tokens   Table = "tokens"
	Nodes    Table = "nodes"
	Jobs     Table = "jobs"
	Attempts Table = "attempts"
	Pools    Table = "pools"
)

var (
	metaBucket = []byte("meta")
	versionKey = []byte("version")
	epochKey   = []byte("epoch")
)

// Store is an open state file. Only one process can have it open.
type Store struct {
	// Epoch is higher at every Open.
	Epoch uint64

	db      *bolt.DB
	writes  *mailbox.Mailbox[write]
	closing chan struct{}
	// stopped closes when the writer has ended, by Close or with err.
	stopped chan struct{}
	err     error
}

// Open opens or creates the file at path, and starts a new epoch.
func Open(path string) (*Store, error) {
	db, err := bolt.Open(path, 0o600, &bolt.Options{Timeout: 2 * time.Second})
	if errors.Is(err, bolterrors.ErrTimeout) {
		return nil, fmt.Errorf("%s is in use by another sluice", path)
	} else if err != nil {
		return nil, fmt.Errorf("opening the store %s: %w", path, err)
	}
	s := &Store{db: db, writes: mailbox.New[write](), closing: make(chan struct{}), stopped: make(chan struct{})}
	if err := db.Update(s.beginEpoch); err != nil {
		return nil, errors.Join(fmt.Errorf("opening the store %s: %w", path, err), db.Close())
	}
	go s.writeLoop()
	return s, nil
}

func (s *Store) beginEpoch(tx *bolt.Tx) error {
	meta, err := tx.CreateBucketIfNotExists(metaBucket)
	if err != nil {
		return err
	}
	if version, _ := binary.Uvarint(meta.Get(versionKey)); version > FormatVersion {
		return fmt.Errorf("it has format %d, from a newer Sluice; this one reads up to %d", version, FormatVersion)
	}
	for _, table := range []Table{Cluster, Tokens, Nodes, Jobs, Attempts, Pools} {
		if _, err := tx.CreateBucketIfNotExists([]byte(table)); err != nil {
			return err
		}
	}
	last, _ := binary.Uvarint(meta.Get(epochKey))
	s.Epoch = last + 1
	return errors.Join(
		meta.Put(versionKey, binary.AppendUvarint(nil, FormatVersion)),
		meta.Put(epochKey, binary.AppendUvarint(nil, s.Epoch)))
}

// Load returns every record of a table, by key.
func Load[R any, P interface {
	*R
	proto.Message
}](s *Store, table Table) (map[string]P, error) {
	records := map[string]P{}
	return records, s.db.View(func(tx *bolt.Tx) error {
		return tx.Bucket([]byte(table)).ForEach(func(key, value []byte) error {
			record := P(new(R))
			if err := proto.Unmarshal(value, record); err != nil {
				return fmt.Errorf("the store %s has a damaged record %q in %s: %w", s.db.Path(), key, table, err)
			}
			records[string(key)] = record
			return nil
		})
	})
}

// Close writes what is queued and closes the file.
func (s *Store) Close() error {
	close(s.closing)
	<-s.stopped
	return errors.Join(s.err, s.db.Close())
}
