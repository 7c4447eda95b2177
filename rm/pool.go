package rm

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"connectrpc.com/connect"
	"google.golang.org/protobuf/proto"

	"github.com/sluice-scheduler/sluice/api"
	"github.com/sluice-scheduler/sluice/internal/resource"
	"github.com/sluice-scheduler/sluice/rm/auth"
	"github.com/sluice-scheduler/sluice/rm/store"
)

var poolNamePattern = regexp.MustCompile(`^[a-z0-9][a-z0-9._-]{0,47}$`)

// pool is a recipe for workers, and the crews that follow it.
type pool struct {
	id, owner string
	// spec is replaced, never changed.
	spec  *api.PoolSpec
	size  resource.Vector
	crews map[string]*crew
	// nextIndex numbers the idle leases, also through the end of a crew and its return.
	nextIndex uint32
}

// poolName has no user for a shared pool.
type poolName struct{ user, name string }

func nameOf(owner string, spec *api.PoolSpec) poolName {
	if spec.GetShared() {
		owner = ""
	}
	return poolName{owner, spec.GetName()}
}

type pools struct {
	byID   map[string]*pool
	byName map[poolName]*pool
	// untended has the crews that may have too few workers, or too many.
	untended map[*crew]struct{}
}

// usable finds the pool that a user means by a name.
func (ps *pools) usable(user, name string) (*pool, error) {
	name = strings.ToLower(name)
	if p := cmp.Or(ps.byName[poolName{user, name}], ps.byName[poolName{"", name}]); p != nil {
		return p, nil
	}
	return nil, refuse(connect.CodeNotFound, "%s has no pool %.80q, and none of that name is shared", user, name)
}

// managed finds a pool that the caller may change.
func (ps *pools) managed(caller *api.TokenInfo, name string) (*pool, error) {
	user := caller.GetUser()
	if owner, rest, named := strings.Cut(name, "/"); named {
		user, name = owner, rest
	}
	denied := refuse(connect.CodePermissionDenied, "only an administrator changes a shared pool or another user's, and %s's token is not one's", caller.GetUser())
	if user != caller.GetUser() && !caller.GetAdmin() {
		return nil, denied
	}
	p, err := ps.usable(user, name)
	if err == nil && p.spec.GetShared() && !caller.GetAdmin() {
		return nil, denied
	}
	return p, err
}

// cutPool splits an ask's size into the pool that it names, if any, and the rest.
func cutPool(size resource.Vector) (name string, rest resource.Vector) {
	if size.HasCounts() {
		for count, amount := range size.Counts {
			if name, found := strings.CutPrefix(count, resource.PoolPrefix); found {
				return name, size.Sub(resource.Of(count, amount))
			}
		}
	}
	return "", size
}

func checkPoolCount(resources *api.Resources, gang bool) error {
	var workers int64
	for count, amount := range resources.GetCounts() {
		if name, found := strings.CutPrefix(count, resource.PoolPrefix); found {
			if workers += amount; name == "" {
				return errors.New("the pool's name is empty")
			}
		}
	}
	switch {
	case workers > 1:
		return fmt.Errorf("a lease holds one worker, not %d: raise the ask's count for more", workers)
	case workers > 0 && gang:
		return errors.New("workers are taken one at a time, and not as a gang")
	}
	return nil
}

func checkPool(spec *api.PoolSpec) error {
	switch {
	case !poolNamePattern.MatchString(spec.GetName()):
		return fmt.Errorf("%.80q cannot name a pool: use up to 48 letters, digits and ._-, starting with a letter or digit", spec.GetName())
	case len(spec.GetSize().GetCounts()) > 0:
		return errors.New("an idle worker holds only CPU and memory; the ask that takes it may add GPUs, ports and the like")
	case spec.GetMax() == 0:
		return errors.New("the pool's maximum is 0 workers: give it a size")
	}
	return cmp.Or(checkWorkers(spec), checkProgram(spec.GetSize(), spec.GetCommand(), spec.GetFiles()), checkPlacement(spec.GetPlacement()))
}

func checkWorkers(spec *api.PoolSpec) error {
	switch {
	case spec.GetMax() > maxWorkers:
		return fmt.Errorf("the pool would have %d workers; the limit is %d", spec.GetMax(), maxWorkers)
	case spec.GetMin() > spec.GetMax():
		return fmt.Errorf("the pool's minimum of %d workers is above its maximum of %d", spec.GetMin(), spec.GetMax())
	}
	return nil
}

func (m *Manager) addPool(id, owner string, spec *api.PoolSpec) *pool {
	p := &pool{id: id, owner: owner, spec: spec, size: resource.FromProto(spec.GetSize()), crews: map[string]*crew{}}
	m.pools.byID[id], m.pools.byName[nameOf(owner, spec)] = p, p
	return p
}

func (m *Manager) savePool(p *pool) {
	m.store.Put(store.Pools, p.id, &store.PoolRecord{Owner: p.owner, Spec: p.spec})
}

func (s service) CreatePool(ctx context.Context, request *api.CreatePoolRequest) (*api.Pool, error) {
	spec, caller := cmp.Or(request.GetSpec(), &api.PoolSpec{}), auth.Caller(ctx)
	spec.Name, spec.Max = strings.ToLower(spec.GetName()), cmp.Or(spec.GetMax(), spec.GetMin())
	if err := checkPool(spec); err != nil {
		return nil, invalid(err)
	}
	if spec.GetShared() && !caller.GetAdmin() {
		return nil, refuse(connect.CodePermissionDenied, "a shared pool's command runs as other users, so only an administrator creates one")
	}
	if _, err := s.checkFits(ctx, &api.Ask{Size: spec.GetSize(), Placement: spec.GetPlacement()}, caller.GetUser()); err != nil {
		return nil, err
	}
	return durably(ctx, s.Manager, func() (*api.Pool, error) {
		p, err := s.createPool(caller, spec)
		if err != nil {
			return nil, err
		}
		return p.describe(caller), nil
	})
}

func (m *Manager) createPool(caller *api.TokenInfo, spec *api.PoolSpec) (_ *pool, err error) {
	owner := caller.GetUser()
	if spec.Queue, err = m.queueFor(applicant{caller: userOf(caller), requested: spec.GetQueue()}); err != nil {
		return nil, err
	}
	if p := m.pools.byName[nameOf(owner, spec)]; p != nil {
		if !proto.Equal(p.spec, spec) {
			return nil, refuse(connect.CodeAlreadyExists, "there is a pool %s already, and it differs: resize it, or delete it first", spec.GetName())
		}
		return p, nil
	}
	owned := 0
	for _, p := range m.pools.byID {
		if p.owner == owner {
			owned++
		}
	}
	if owned >= maxPoolsPerUser {
		return nil, refuse(connect.CodeResourceExhausted, "%s has %d pools, which is the limit", owner, owned)
	}
	if err := m.scheduler.CheckSize(spec.GetQueue(), resource.FromProto(spec.GetSize())); err != nil {
		return nil, connect.NewError(connect.CodeFailedPrecondition, err)
	}
	p := m.addPool(strings.ToLower(rand.Text()), owner, spec)
	m.savePool(p)
	m.crewFor(p, owner)
	return p, nil
}

func (s service) ResizePool(ctx context.Context, request *api.ResizePoolRequest) (*api.Pool, error) {
	return durably(ctx, s.Manager, func() (*api.Pool, error) {
		p, err := s.pools.managed(auth.Caller(ctx), request.GetName())
		if err != nil {
			return nil, err
		}
		spec := proto.CloneOf(p.spec)
		if request.Min != nil {
			spec.Min, spec.Max = request.GetMin(), max(spec.GetMax(), request.GetMin())
		}
		if request.Max != nil {
			if spec.Max = request.GetMax(); request.Min == nil {
				spec.Min = min(spec.GetMin(), spec.GetMax())
			}
		}
		if err := checkWorkers(spec); err != nil {
			return nil, invalid(err)
		}
		p.spec = spec
		s.savePool(p)
		for _, c := range p.crews {
			s.retarget(c, spec.GetMin())
		}
		return p.describe(auth.Caller(ctx)), nil
	})
}

func (s service) DeletePool(ctx context.Context, request *api.DeletePoolRequest) (*api.DeletePoolResponse, error) {
	return durably(ctx, s.Manager, func() (*api.DeletePoolResponse, error) {
		p, err := s.pools.managed(auth.Caller(ctx), request.GetName())
		if err == nil {
			s.deletePool(p, fmt.Sprintf("the pool %s was deleted by %s", p.spec.GetName(), auth.Caller(ctx).GetUser()))
		}
		return &api.DeletePoolResponse{}, err
	})
}

func (m *Manager) deletePool(p *pool, why string) {
	delete(m.pools.byID, p.id)
	delete(m.pools.byName, nameOf(p.owner, p.spec))
	m.store.Delete(store.Pools, p.id)
	for _, user := range sortedKeys(p.crews, strings.Compare) {
		m.dismiss(p.crews[user], why)
	}
}

func (s service) ListPools(ctx context.Context, _ *api.ListPoolsRequest) (*api.ListPoolsResponse, error) {
	caller := auth.Caller(ctx)
	return onLoop(s.Manager, func() (*api.ListPoolsResponse, error) {
		response := new(api.ListPoolsResponse)
		for _, p := range s.pools.byID {
			if caller.GetAdmin() || p.owner == caller.GetUser() || p.spec.GetShared() {
				response.Pools = append(response.Pools, p.describe(caller))
			}
		}
		slices.SortFunc(response.Pools, func(a, b *api.Pool) int {
			return cmp.Or(cmp.Compare(a.GetSpec().GetName(), b.GetSpec().GetName()), cmp.Compare(a.GetOwner(), b.GetOwner()))
		})
		return response, nil
	})
}

func (p *pool) describe(caller *api.TokenInfo) *api.Pool {
	message := &api.Pool{Owner: p.owner, Spec: proto.CloneOf(p.spec)}
	if message.Spec.Files = nil; !caller.GetAdmin() && caller.GetUser() != p.owner {
		message.Spec.Command.Env = nil
	}
	for _, user := range slices.Sorted(maps.Keys(p.crews)) {
		// A worker's output is its user's.
		if caller.GetAdmin() || caller.GetUser() == user {
			message.Users = append(message.Users, p.crews[user].describe())
		}
	}
	return message
}
