// Package serve puts a resource manager together: store, tokens, listeners, TLS and the Mesos framework.
package serve

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"
	"google.golang.org/protobuf/proto"

	"github.com/sluice-scheduler/sluice/framework"
	"github.com/sluice-scheduler/sluice/internal/transport"
	"github.com/sluice-scheduler/sluice/rm"
	"github.com/sluice-scheduler/sluice/rm/auth"
	"github.com/sluice-scheduler/sluice/rm/policy"
	"github.com/sluice-scheduler/sluice/rm/policy/queuefile"
	"github.com/sluice-scheduler/sluice/rm/store"
)

const clusterKey = "cluster"

// Config is everything that an operator can set.
type Config struct {
	// Dir holds the store and the first administrator's token.
	Dir     string
	Network Network
	// Manager's URL, CA and Queues, and Mesos's ID, SaveID, Binary and Log, are filled in here.
	Manager rm.Config
	Mesos   framework.Config
	// Store is a zk:// address at which to keep the store and elect a leader. If empty, the store is a file in Dir.
	Store string
	// StoreKeyFile has the key that encrypts what is kept in ZooKeeper.
	StoreKeyFile string
	// ZooKeeperTimeout is the session's, and so how long a dead leader goes unnoticed.
	ZooKeeperTimeout time.Duration
	Yarn             Yarn
	// Wrap, if set, adds routes in front of the manager's.
	Wrap func(http.Handler) http.Handler
	// Ephemeral starts as a new framework with no nodes, whatever the store says, and tears down at the end.
	Ephemeral bool
}

// Server is a running resource manager.
type Server struct {
	// URL and CA are what clients need besides a token.
	URL, CA   string
	Tokens    *auth.Tokens
	Framework *framework.Scheduler

	config  Config
	store   *store.Store
	cluster *store.ClusterRecord
	stop    context.CancelFunc
	failed  <-chan struct{}
	running *errgroup.Group
	// closers run in reverse.
	closers []func() error
}

// Start opens the store, listens, and starts subscribing to Mesos. Call Close when done.
func Start(config Config) (*Server, error) {
	ctx, stop := context.WithCancel(context.Background())
	running, ctx := errgroup.WithContext(ctx)
	s := &Server{config: config, stop: stop, running: running, failed: ctx.Done()}
	if err := s.start(ctx); err != nil {
		return nil, errors.Join(err, s.Close())
	}
	return s, nil
}

func (s *Server) start(ctx context.Context) error {
	masters, err := framework.ParseMasters(s.config.Mesos.Masters)
	if err != nil {
		return err
	}
	settings, mesos := s.config.Manager, s.config.Mesos
	if settings.Queues = policy.Default(); settings.QueueFile != "" {
		if settings.Queues, err = queuefile.Load(settings.QueueFile); err != nil {
			return err
		}
	}
	if err := s.openStore(); err != nil {
		return err
	}
	site, err := s.listen(masters[0])
	if err != nil {
		return err
	}
	certificate, err := s.secure(site)
	if err != nil {
		return err
	}
	binary, err := framework.OpenBinary("/proc/self/exe", site.fetchURL())
	if err != nil {
		return fmt.Errorf("opening this program, for nodes to fetch: %w", err)
	}
	s.closers = append(s.closers, binary.Close)
	if err := s.saveCluster(ctx); err != nil {
		return err
	}

	settings.URL, settings.CA, settings.Program = s.URL, s.CA, binary.Digest()
	settings.Yarn = s.config.Yarn.forNodes()
	manager, err := rm.New(settings, s.store, s.Tokens, s.cluster.GetKey())
	if err != nil {
		return err
	}
	mesos.ID, mesos.Binary, mesos.Log = s.cluster.GetFrameworkId(), binary, settings.Log
	mesos.DrainTime = settings.Scaling.WithDefaults().DrainTime
	mesos.SaveID = func(ctx context.Context, id string) error {
		s.cluster.FrameworkId = id
		return s.saveCluster(ctx)
	}
	if s.Framework, err = framework.New(mesos, manager.Events()); err != nil {
		return err
	}
	manager.ReadSandboxesWith(s.Framework)
	s.running.Go(func() error { return manager.Run(ctx, s.Framework) })
	s.running.Go(func() error { return s.Framework.Run(ctx) })
	if settings.QueueFile != "" {
		s.running.Go(func() error {
			queuefile.Watch(ctx, settings.QueueFile, manager.Reload)
			return nil
		})
	}
	routes := http.NewServeMux()
	routes.Handle("/", manager.Handler())
	if err := s.startYarn(ctx, manager, site, routes); err != nil {
		return err
	}
	handler := http.Handler(routes)
	if s.config.Wrap != nil {
		handler = s.config.Wrap(handler)
	}
	s.serve(ctx, transport.NewServer(handler, certificate, settings.Log), site.api)
	s.serve(ctx, transport.NewServer(binary, nil, settings.Log), site.fetch)
	return nil
}

func (s *Server) serve(ctx context.Context, server *transport.Server, listener net.Listener) {
	context.AfterFunc(ctx, func() { _ = server.Close() }) // Serve reports what matters.
	s.running.Go(func() error { return server.Serve(listener) })
}

func (s *Server) openStore() (err error) {
	if err := os.MkdirAll(s.config.Dir, 0o700); err != nil {
		return fmt.Errorf("making the state directory: %w; choose another with --dir", err)
	}
	if s.store, err = store.Open(filepath.Join(s.config.Dir, "sluice.db")); err != nil {
		return err
	}
	s.closers = append(s.closers, s.store.Close)
	records, err := store.Load[store.ClusterRecord](s.store, store.Cluster)
	if err != nil {
		return err
	}
	if s.cluster = records[clusterKey]; s.cluster == nil {
		s.cluster = &store.ClusterRecord{Key: []byte(rand.Text())}
	}
	if s.config.Ephemeral {
		s.cluster.FrameworkId = ""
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

func (s *Server) saveCluster(ctx context.Context) error {
	s.store.Put(store.Cluster, clusterKey, proto.Clone(s.cluster))
	return s.store.Sync(ctx)
}

// Failed closes when the server has stopped by itself. Close says why.
func (s *Server) Failed() <-chan struct{} { return s.failed }

// Close stops the manager. Unless it is ephemeral, nodes and leases live on for the next one.
func (s *Server) Close() error {
	var errs []error
	if s.config.Ephemeral && s.Framework != nil {
		ctx, cancel := context.WithTimeout(context.Background(), 5*time.Second)
		defer cancel()
		if err := s.Framework.Teardown(ctx); err != nil {
			s.config.Manager.Log.Warn("Mesos will remove the framework only after its failover timeout", "error", err)
		}
	}
	s.stop()
	errs = append(errs, s.running.Wait())
	for _, closer := range slices.Backward(s.closers) {
		if err := closer(); !errors.Is(err, net.ErrClosed) && !errors.Is(errs[0], err) {
			errs = append(errs, err)
		}
	}
	return errors.Join(errs...)
}
