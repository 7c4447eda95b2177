//go:build linux

package nm

import (
	"errors"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sluice-scheduler/sluice/internal/pattern"
	"github.com/sluice-scheduler/sluice/nm/cgroup"
)

const (
	// About maxRenewed cgroups of ended leases wait for others, each for renewedLife.
	maxRenewed  = 64
	renewedLife = 100 * time.Millisecond
)

// leaseGroupName matches the names that any node gives to its leases' cgroups.
var leaseGroupName = pattern.Lazy(`^lease-\d+$`)

// blankGroup is a cgroup that is empty and as good as new, with its watch.
type blankGroup struct {
	*cgroup.Group
	name string
	ooms <-chan struct{}
}

// renewedGroup waits for a lease with the limits that it has.
type renewedGroup struct {
	*blankGroup
	limits cgroup.Limits
	expiry *time.Timer
}

// groupSupply keeps one cgroup ready, since making it is a fifth of a command's start.
// That is why cgroups are numbered: v2 cannot rename one after its lease.
// While leases come faster than that, it also keeps the cgroups of those that end, if they can be renewed.
type groupSupply struct {
	container   *cgroup.Group
	renewedLife time.Duration
	// tenants has the workspace in each cgroup that was taken, by the cgroup's name.
	tenants sync.Map
	named   atomic.Int64

	mu      sync.Mutex
	spare   *blankGroup
	renewed []renewedGroup
	// outrunAt is when a lease last had other than the spare.
	outrunAt time.Time
	closed   bool
	// refilling is held while a spare is being made, or an unused cgroup removed.
	refilling sync.Mutex
}

func (s *groupSupply) tenant(name string) *workspace {
	tenant, _ := s.tenants.Load(name)
	w, _ := tenant.(*workspace)
	return w
}

func (s *groupSupply) hasTenants() bool {
	for range s.tenants.Range {
		return true
	}
	return false
}

// take returns a cgroup for a lease that will have those limits.
func (s *groupSupply) take(limits cgroup.Limits) (*blankGroup, error) {
	s.mu.Lock()
	group := s.takeRenewed(func(r renewedGroup) bool { return r.limits == limits })
	if group == nil && s.spare != nil {
		group, s.spare = s.spare, nil
	} else {
		s.outrunAt = time.Now()
	}
	s.mu.Unlock()
	if group != nil {
		return group, nil
	}
	return s.make()
}

// takeRenewed needs the supply's lock.
func (s *groupSupply) takeRenewed(wanted func(renewedGroup) bool) *blankGroup {
	i := slices.IndexFunc(s.renewed, wanted)
	if i < 0 {
		return nil
	}
	found := s.renewed[i]
	found.expiry.Stop()
	s.renewed = slices.Delete(s.renewed, i, i+1)
	return found.blankGroup
}

func (s *groupSupply) newName() string { return "lease-" + strconv.FormatInt(s.named.Add(1), 10) }

func (s *groupSupply) make() (*blankGroup, error) {
	name := s.newName()
	group, err := s.container.Child(name)
	if err != nil {
		return nil, err
	}
	return watched(group, name)
}

func watched(group *cgroup.Group, name string) (*blankGroup, error) {
	ooms, err := group.OOMs()
	if err != nil {
		return nil, errors.Join(err, group.Destroy())
	}
	return &blankGroup{group, name, ooms}, nil
}

// dispose destroys an ended lease's cgroup or, while leases come faster than spares, renews it for the next.
func (s *groupSupply) dispose(group *cgroup.Group, limits cgroup.Limits) error {
	s.mu.Lock()
	wanted := time.Since(s.outrunAt) < s.renewedLife && len(s.renewed) < maxRenewed
	s.mu.Unlock()
	if !wanted {
		return group.Destroy()
	}
	name := s.newName()
	if renewed := group.Renew(name); renewed != nil {
		if blank, err := watched(renewed, name); err == nil {
			return s.keep(blank, limits)
		}
	}
	return group.Destroy()
}

func (s *groupSupply) keep(group *blankGroup, limits cgroup.Limits) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed {
		return group.Destroy()
	}
	expiry := time.AfterFunc(s.renewedLife, func() {
		s.refilling.Lock()
		defer s.refilling.Unlock()
		s.mu.Lock()
		unused := s.takeRenewed(func(r renewedGroup) bool { return r.blankGroup == group })
		s.mu.Unlock()
		if unused != nil {
			_ = unused.Destroy() // It is empty, and would go with the container.
		}
	})
	s.renewed = append(s.renewed, renewedGroup{group, limits, expiry})
	return nil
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
	var err error
	if s.spare != nil {
		err = s.spare.Destroy()
	}
	for _, group := range s.renewed {
		group.expiry.Stop()
		err = errors.Join(err, group.Destroy())
	}
	s.closed, s.spare, s.renewed = true, nil, nil
	return err
}
