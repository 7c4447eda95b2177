package integration

import (
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/prometheus/procfs"
)

func TestSoakWithStandbys(t *testing.T) {
	parallel(t)
	s, store := newSoak(t), startSharedStore(t)
	flags := slices.Concat(soakFlags, store.flags(), []string{"--zookeeper-timeout", soakSession.String()})
	s.cluster, s.zooKeeper = startClusterOn(t, severalAgents(t, len(s.hosts)), flags...), store.Server
	s.managers = []*soakManager{{s.serve, s.flags}, {flags: slices.Concat(s.flags, []string{"--dir", t.TempDir(), "--listen", restartableAddress()})}}
	s.startAgain(s.managers[1])
	s.run(slices.Concat(soakFaults, zooKeeperFaults))
}

var zooKeeperFaults = []soakFault{
	{"kill ZooKeeper", func(s *soak) { s.restartZooKeeper(func() {}) }},
	{"kill ZooKeeper and the leader", func(s *soak) {
		leader := s.leader()
		s.restartZooKeeper(func() { s.kill(leader) })
	}},
	{"stop ZooKeeper", func(s *soak) { s.freeze(s.zooKeeperPID(), 2*soakSession, func() {}) }},
	{"kill the leader, and start it elsewhere with an empty disk", func(s *soak) {
		leader := s.leader()
		leader.flags = slices.Concat(leader.flags, []string{"--dir", s.t.TempDir(), "--listen", restartableAddress()})
		s.kill(leader)
	}},
}

func (s *soak) restartZooKeeper(meanwhile func()) {
	s.zooKeeper.Kill()
	meanwhile()
	time.Sleep(s.upTo(time.Second))
	check(s.t, s.zooKeeper.Restart())
}

func (s *soak) zooKeeperPID() int {
	for _, p := range must(procfs.AllProcs())(s.t) {
		if stat, err := p.Stat(); err == nil && stat.PPID == os.Getpid() {
			if args, _ := p.CmdLine(); slices.Contains(args, filepath.Join(s.zooKeeper.Dir, "zoo.cfg")) {
				return p.PID
			}
		}
	}
	s.t.Fatal("ZooKeeper does not run")
	return 0
}
