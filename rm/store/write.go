package store

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	bolt "go.etcd.io/bbolt"
	"google.golang.org/protobuf/proto"
)

// write is a put, a deletion (no record) or a callback (no table).
type write struct {
	table  Table
	key    string
	record proto.Message
	then   func()
}

// Put queues a record, which must not change afterwards.
func (s *Store) Put(table Table, key string, record proto.Message) {
	s.writes.Put(write{table: table, key: key, record: record})
}

// Delete queues a deletion.
func (s *Store) Delete(table Table, key string) { s.writes.Put(write{table: table, key: key}) }

// Then calls stored, on another goroutine, once all that is queued is on disk. If a write fails it never does.
func (s *Store) Then(stored func()) { s.writes.Put(write{then: stored}) }

// Sync waits until all that is queued is on disk.
func (s *Store) Sync(ctx context.Context) error {
	stored := make(chan struct{})
	s.Then(func() { close(stored) })
	select {
	case <-stored:
		return nil
	case <-s.stopped:
		return s.Err()
	case <-ctx.Done():
		return ctx.Err()
	}
}

// Stopped closes when the store takes no more writes.
func (s *Store) Stopped() <-chan struct{} { return s.stopped }

// Err says why the store stopped.
func (s *Store) Err() error { return cmp.Or(s.err, errors.New("the store is closed")) }

func (s *Store) writeLoop() {
	defer close(s.stopped)
	var batch []write
	for last := false; !last; {
		select {
		case <-s.writes.Ready():
		case <-s.closing:
			last = true
		}
		batch = s.writes.Take(batch)
		if err := s.commit(batch); err != nil {
			s.err = fmt.Errorf("writing the store %s: %w", s.db.Path(), err)
			return
		}
		for _, w := range batch {
			if w.then != nil {
				w.then()
			}
		}
	}
}

func (s *Store) commit(batch []write) error {
	for len(batch) > 0 && batch[0].table == "" {
		batch = batch[1:]
	}
	if len(batch) == 0 {
		return nil
	}
	return s.db.Update(func(tx *bolt.Tx) error {
		for _, w := range batch {
			if err := w.apply(tx); err != nil {
				return err
			}
		}
		return nil
	})
}

func (w write) apply(tx *bolt.Tx) error {
	if w.table == "" {
		return nil
	}
	bucket := tx.Bucket([]byte(w.table))
	if w.record == nil {
		return bucket.Delete([]byte(w.key))
	}
	value, err := proto.Marshal(w.record)
	if err != nil {
		return err
	}
	return bucket.Put([]byte(w.key), value)
}
