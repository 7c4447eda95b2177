package serve

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"google.golang.org/protobuf/proto"

	"github.com/sluice-scheduler/sluice/rm/auth"
	"github.com/sluice-scheduler/sluice/rm/store"
)

func (s *Server) loadStore(ctx context.Context) error {
	if err := os.MkdirAll(s.config.Dir, 0o700); err != nil {
		return fmt.Errorf("making the state directory: %w; choose another with --dir", err)
	}
	if err := s.openStore(); err != nil {
		return err
	}
	s.closers = append(s.closers, s.store.Close)
	records, err := store.Load[store.ClusterRecord](s.store, store.Cluster)
	if err != nil {
		return err
	}
	s.cluster = records[store.ClusterKey]
	if len(s.cluster.GetKey()) == 0 {
		// A first start that failed leaves a store with nothing in it.
		if all, err := s.store.Snapshot(ctx); err != nil {
			return err
		} else if len(all.Records) > 0 || exists(s.adminFile()) {
			return store.Damaged(s.store, "its cluster record is missing")
		}
		s.cluster = &store.ClusterRecord{Key: []byte(rand.Text())}
	}
	if s.config.Ephemeral {
		replaceFramework(s.cluster, "")
		nodes, err := store.Load[store.NodeRecord](s.store, store.Nodes)
		if err != nil {
			return err
		}
		for id := range nodes {
			s.store.Delete(store.Nodes, id)
		}
	}
	s.Tokens, err = auth.Load(s.store)
	return err
}

// formerFrameworksKept is how many frameworks back logs and results are looked for. docs/reference/limits.md states it.
const formerFrameworksKept = 100

// replaceFramework sets the framework's id, which may be empty, and remembers the one that it had.
func replaceFramework(cluster *store.ClusterRecord, id string) {
	if old := cluster.GetFrameworkId(); old != "" && old != id {
		if former := cluster.GetFormerFrameworkId(); former != "" {
			earlier := append([]string{former}, cluster.GetEarlierFrameworkIds()...)
			cluster.EarlierFrameworkIds = earlier[:min(len(earlier), formerFrameworksKept-1)]
		}
		cluster.FormerFrameworkId = old
	}
	cluster.FrameworkId = id
}

// openStore makes a new store only if nothing shows that there has been one.
func (s *Server) openStore() (err error) {
	file, admin := store.InDir(s.config.Dir).String(), s.adminFile()
	const restore = "put a backup back with `sluice restore FILE`"
	if s.election == nil {
		if exists(admin) && !exists(file) {
			return fmt.Errorf("the store %s is missing, though %s shows that a manager has run here: give its --store, %s, "+
				"or remove %[2]s to start a new cluster", file, admin, restore)
		}
		s.store, err = store.Open(file)
		return err
	}
	s.store, s.election.announce, err = s.election.place.Open(s.election.term, !s.election.storeSeen && !exists(admin) && !exists(file))
	switch {
	case !errors.Is(err, store.ErrAbsent):
		return err
	case exists(file):
		return fmt.Errorf("%w, but there is one in %s: move it with `sluice backup --dir` and `sluice restore --store`, "+
			"or choose another --dir to start a new cluster", err, file)
	}
	return fmt.Errorf("%w, though this manager has had one: check --store, %s, or start a new cluster with no %s", err, restore, admin)
}

func (s *Server) adminFile() string { return filepath.Join(s.config.Dir, "admin.json") }

func exists(path string) bool {
	_, err := os.Lstat(path)
	return err == nil
}

func (s *Server) saveCluster(ctx context.Context) error {
	s.store.Put(store.Cluster, store.ClusterKey, proto.Clone(s.cluster))
	return s.store.Sync(ctx)
}

// saveID stores what the outer manager knows Sluice as.
func (s *Server) saveID(ctx context.Context, id string) error {
	replaceFramework(s.cluster, id)
	return s.saveCluster(ctx)
}

func (s *Server) errOtherOuterManager(name string) error {
	return fmt.Errorf("the store %s may have nodes on %s: run `sluice teardown` there first, or start a new cluster with another --dir", s.store, name)
}
