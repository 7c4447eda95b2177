//go:build linux

package isolation

import (
	"errors"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sluice-scheduler/sluice/internal/pattern"
	"github.com/sluice-scheduler/sluice/internal/resource"
	"github.com/sluice-scheduler/sluice/nm/cgroup"
	"github.com/sluice-scheduler/sluice/nm/spare"
)

const (
	// refillDelay after a start, the client has its answer, and the next command has seldom come.
	refillDelay = 2 * time.Millisecond
	// watchDelay spares a short command the watch on its memory, since its exit is checked anyway. The kernel enforces the
	// limit from the start, and a watch also finds what happened before it began.
	watchDelay = 20 * time.Millisecond
)

var leaseGroupName = pattern.Lazy(`^lease-\d+$`)

// IsLeaseGroup reports whether a name is one that any node gives to its leases' cgroups.
func IsLeaseGroup(name string) bool { return leaseGroupName().MatchString(name) }

// freshGroup is a cgroup that is empty and as good as new.
type freshGroup struct {
	*cgroup.Group
	name string
}

// Supply makes the cgroups of leases. It makes one ahead, since that is a fifth of a command's start, and so they are
// numbered: v2 cannot rename one after its lease. While leases come faster than that, it also reuses the v1 cgroups of
// those that end; docs/project/performance.md has what that gains.
type Supply struct {
	container  *cgroup.Group
	hardLimits bool
	named      atomic.Int64
	// renewed has the cgroups of ended leases, by the limits that they have. Each waits for renewedLife.
	renewed     *spare.Shelf[cgroup.Limits, *freshGroup]
	renewedLife time.Duration

	mu    sync.Mutex
	ahead *freshGroup
	// shortAt is when a lease last got a cgroup other than the one made ahead.
	shortAt time.Time
	closed  bool
	// refilling is held while a cgroup is being made ahead.
	refilling sync.Mutex
}

// NewSupply makes its cgroups beneath the node's container. With hardLimits, v2 kills at their memory limits as v1 does.
func NewSupply(container *cgroup.Group, hardLimits bool) *Supply {
	return newSupply(container, hardLimits, spare.Life)
}

func newSupply(container *cgroup.Group, hardLimits bool, renewedLife time.Duration) *Supply {
	renewed := spare.NewShelf[cgroup.Limits](renewedLife, (*freshGroup).Destroy)
	return &Supply{container: container, hardLimits: hardLimits, renewed: renewed, renewedLife: renewedLife}
}

// NewScope returns a scope with a cgroup of its own. The limits take effect when something enters it.
// Another goroutine calls onOOM should it run out of memory, and onUnwatched should it be impossible to watch for that.
func (s *Supply) NewScope(size resource.Vector, onOOM func(), onUnwatched func(error)) (*Scope, error) {
	limits := s.limitsFor(size)
	group, err := s.take(limits)
	if err != nil {
		return nil, err
	}
	if s.needsRefill() {
		time.AfterFunc(refillDelay, s.refill)
	}
	watch := time.AfterFunc(watchDelay, func() {
		ooms, err := group.OOMs()
		if err != nil {
			onUnwatched(err)
			return
		}
		for range ooms {
			onOOM()
		}
	})
	return &Scope{Cgroup: group.Group, Name: group.name, supply: s, watch: watch, due: size, inForce: size, limits: limits}, nil
}

// take returns a cgroup for a lease that will have those limits.
func (s *Supply) take(limits cgroup.Limits) (*freshGroup, error) {
	group, _ := s.renewed.Take(limits)
	s.mu.Lock()
	if group == nil && s.ahead != nil {
		group = s.ahead
		s.ahead = nil
	} else {
		s.shortAt = time.Now()
	}
	s.mu.Unlock()
	if group != nil {
		return group, nil
	}
	return s.make()
}

func (s *Supply) newName() string { return "lease-" + strconv.FormatInt(s.named.Add(1), 10) }

func (s *Supply) make() (*freshGroup, error) {
	name := s.newName()
	group, err := s.container.Child(name)
	if err != nil {
		return nil, err
	}
	return &freshGroup{group, name}, nil
}

// dispose destroys an ended lease's cgroup or, while leases come faster than cgroups are made ahead, renews it for the next.
func (s *Supply) dispose(group *cgroup.Group, limits cgroup.Limits) error {
	s.mu.Lock()
	wanted := time.Since(s.shortAt) < s.renewedLife
	s.mu.Unlock()
	if !wanted {
		return group.Destroy()
	}
	name := s.newName()
	if renewed := group.Renew(name); renewed != nil {
		return s.renewed.Put(limits, &freshGroup{renewed, name})
	}
	return group.Destroy()
}

func (s *Supply) needsRefill() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.ahead == nil && !s.closed
}

// refill makes a cgroup ahead if none is waiting. A failure is left for take to meet and report.
func (s *Supply) refill() {
	if !s.refilling.TryLock() {
		return
	}
	defer s.refilling.Unlock()
	if s.needsRefill() {
		group, _ := s.make()
		s.mu.Lock()
		s.ahead = group
		s.mu.Unlock()
	}
}

// Close removes the cgroups that no lease has.
func (s *Supply) Close() error {
	s.refilling.Lock()
	defer s.refilling.Unlock()
	s.mu.Lock()
	defer s.mu.Unlock()
	err := s.renewed.Close()
	if s.ahead != nil {
		err = errors.Join(err, s.ahead.Destroy())
	}
	s.closed, s.ahead = true, nil
	return err
}
