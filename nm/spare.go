//go:build linux

package nm

import (
	"errors"
	"regexp"
	"strconv"
	"sync"

	"github.com/sluice-scheduler/sluice/nm/cgroup"
)

// leaseGroupName matches the names that any node gives to its leases' cgroups.
var leaseGroupName = regexp.MustCompile(`^lease-\d+$`)

// blankGroup is a cgroup that nothing has run in, with its watch.
type blankGroup struct {
	*cgroup.Group
	name string
	ooms <-chan struct{}
}

// groupSupply keeps one cgroup ready, since making it is a fifth of a command's start.
// That is why cgroups are numbered: v2 cannot rename one after its lease.
type groupSupply struct {
	container *cgroup.Group
	// tenants has the workspace in each cgroup that was taken, by the cgroup's name.
	tenants sync.Map

	mu     sync.Mutex
	made   int
	spare  *blankGroup
	closed bool
	// refilling is held while a spare is being made.
	refilling sync.Mutex
}

func (s *groupSupply) tenant(name string) *workspace {
	tenant, _ := s.tenants.Load(name)
	w, _ := tenant.(*workspace)
	return w
}

func (s *groupSupply) take() (*blankGroup, error) {
	s.mu.Lock()
	spare := s.spare
	s.spare = nil
	s.mu.Unlock()
	if spare != nil {
		return spare, nil
	}
	return s.make()
}

func (s *groupSupply) make() (*blankGroup, error) {
	s.mu.Lock()
	s.made++
	name := "lease-" + strconv.Itoa(s.made)
	s.mu.Unlock()
	group, err := s.container.Child(name)
	if err != nil {
		return nil, err
	}
	ooms, err := group.OOMs()
	if err != nil {
		return nil, errors.Join(err, group.Destroy())
	}
	return &blankGroup{group, name, ooms}, nil
}

// refill makes a spare if there is none. A failure is left for take to meet and report.
func (s *groupSupply) refill() {
	if !s.refilling.TryLock() {
		return
	}
	defer s.refilling.Unlock()
	s.mu.Lock()
	wanted := s.spare == nil && !s.closed
	s.mu.Unlock()
	if wanted {
		spare, _ := s.make()
		s.mu.Lock()
		s.spare = spare
		s.mu.Unlock()
	}
}

func (s *groupSupply) close() error {
	s.refilling.Lock()
	defer s.refilling.Unlock()
	s.mu.Lock()
	defer s.mu.Unlock()
	spare := s.spare
	if s.closed, s.spare = true, nil; spare == nil {
		return nil
	}
	return spare.Destroy()
}
