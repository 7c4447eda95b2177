// Package pools keeps warm workers. It owns the apps that hold the idle ones, and supplies a worker to each lease of an ask
// that names a pool. It is a state machine with no clock, lock or I/O.
package pools

import (
	"bytes"
	"cmp"
	"maps"
	"slices"
	"strings"

	"connectrpc.com/connect"
	"google.golang.org/protobuf/proto"

	"github.com/sluice-scheduler/sluice/api"
	"github.com/sluice-scheduler/sluice/internal/list"
	"github.com/sluice-scheduler/sluice/internal/program"
	"github.com/sluice-scheduler/sluice/internal/resource"
	"github.com/sluice-scheduler/sluice/rm/admission"
	"github.com/sluice-scheduler/sluice/rm/ledger"
	"github.com/sluice-scheduler/sluice/rm/limits"
	"github.com/sluice-scheduler/sluice/rm/refusal"
	"github.com/sluice-scheduler/sluice/rm/step"
	"github.com/sluice-scheduler/sluice/rm/store"
)

// Pools is all of them.
type Pools struct {
	// Hits counts the takes that found a worker ready, and Misses those that had to start one.
	Hits, Misses uint64

	env    *step.Env
	ledger *ledger.Ledger
	byID   map[string]*Pool
	byName map[name]*Pool
	// toAdjust has the users' workers that may be too few, or too many.
	toAdjust map[*userWorkers]struct{}
}

// name has no user for a shared pool.
type name struct{ user, pool string }

func nameOf(owner string, spec *api.PoolSpec) name {
	if spec.GetShared() {
		owner = ""
	}
	return name{owner, spec.GetName()}
}

// Pool is a recipe for workers, and each user's workers that follow it.
type Pool struct {
	// Spec is replaced, never changed.
	Spec *api.PoolSpec

	all       *Pools
	id, owner string
	size      resource.Vector
	users     map[string]*userWorkers
	// nextIndex numbers the idle leases, also when a user's workers are dismissed and come back.
	nextIndex uint32
}

// New returns a set with no pools.
func New(env *step.Env, books *ledger.Ledger) *Pools {
	return &Pools{env: env, ledger: books, byID: map[string]*Pool{}, byName: map[name]*Pool{}, toAdjust: map[*userWorkers]struct{}{}}
}

// Restore takes the pools that earlier managers stored. It comes after the nodes, whose reports will bring their workers.
func (ps *Pools) Restore(records map[string]*store.PoolRecord) {
	for _, id := range slices.Sorted(maps.Keys(records)) {
		if p := ps.add(id, records[id].GetOwner(), records[id].GetSpec()); !p.Spec.GetShared() {
			p.workersOf(p.owner)
		}
	}
	ps.ledger.WhenRecovered(func() {
		for _, p := range ps.byID {
			for _, w := range p.users {
				w.adjustSoon()
			}
		}
	})
}

// Any reports whether there is a pool.
func (ps *Pools) Any() bool { return len(ps.byID) > 0 }

func (ps *Pools) add(id, owner string, spec *api.PoolSpec) *Pool {
	p := &Pool{Spec: spec, all: ps, id: id, owner: owner, size: resource.FromProto(spec.GetSize()), users: map[string]*userWorkers{}}
	ps.byID[id], ps.byName[nameOf(owner, spec)] = p, p
	return p
}

func (p *Pool) save() {
	p.all.env.Store.Put(store.Pools, p.id, &store.PoolRecord{Owner: p.owner, Spec: p.Spec})
}

// Create makes a pool with a new id from a checked spec, which names its queue. A repeat returns the pool that it made.
func (ps *Pools) Create(id, owner string, spec *api.PoolSpec) (*Pool, error) {
	if p := ps.byName[nameOf(owner, spec)]; p != nil {
		if !proto.Equal(p.Spec, spec) {
			return nil, refusal.New(connect.CodeAlreadyExists, "there is a pool %s already, and it differs: resize it, or delete it first", spec.GetName())
		}
		return p, nil
	}
	owned := 0
	for _, p := range ps.byID {
		if p.owner == owner {
			owned++
		}
	}
	if owned >= limits.PoolsPerUser {
		return nil, refusal.New(connect.CodeResourceExhausted, "%s has %d pools, which is the limit", owner, owned)
	}
	if err := ps.ledger.CheckSize(spec.GetQueue(), resource.FromProto(spec.GetSize())); err != nil {
		return nil, err
	}
	p := ps.add(id, owner, spec)
	p.save()
	p.workersOf(owner)
	return p, nil
}

// Resize changes the pool's minimum, its maximum or both. The one that is left out gives way to the other.
func (p *Pool) Resize(request *api.ResizePoolRequest) error {
	spec := proto.CloneOf(p.Spec)
	switch {
	case request.Min != nil && request.Max != nil:
		spec.Min, spec.Max = request.GetMin(), request.GetMax()
	case request.Min != nil:
		spec.Min, spec.Max = request.GetMin(), max(spec.GetMax(), request.GetMin())
	case request.Max != nil:
		spec.Min, spec.Max = min(spec.GetMin(), request.GetMax()), request.GetMax()
	}
	if err := limits.CheckWorkers(spec); err != nil {
		return refusal.Invalid(err)
	}
	p.Spec = spec
	p.save()
	for _, w := range p.users {
		w.setTarget(spec.GetMin())
	}
	return nil
}

// Delete ends the pool and its idle workers. Those that have been taken run on.
func (p *Pool) Delete(why string) {
	delete(p.all.byID, p.id)
	delete(p.all.byName, nameOf(p.owner, p.Spec))
	p.all.env.Store.Delete(store.Pools, p.id)
	for _, user := range list.SortedKeys(p.users, strings.Compare) {
		p.users[user].dismiss(why)
	}
}

// DeleteAll deletes every pool.
func (ps *Pools) DeleteAll(why string) {
	for _, id := range list.SortedKeys(ps.byID, strings.Compare) {
		ps.byID[id].Delete(why)
	}
}

// EndUser deletes a user's pools, whose names it returns, and dismisses their workers in shared ones.
func (ps *Pools) EndUser(user, why string) (deleted []string) {
	for _, id := range list.SortedKeys(ps.byID, strings.Compare) {
		switch p := ps.byID[id]; {
		case p.owner == user:
			deleted = append(deleted, p.Spec.GetName())
			p.Delete(why)
		case p.users[user] != nil:
			p.users[user].dismiss(why)
		}
	}
	slices.Sort(deleted)
	return deleted
}

// find returns the pool that a user means by a name.
func (ps *Pools) find(user, pool string) (*Pool, error) {
	pool = strings.ToLower(pool)
	if p := cmp.Or(ps.byName[name{user, pool}], ps.byName[name{"", pool}]); p != nil {
		return p, nil
	}
	return nil, refusal.New(connect.CodeNotFound, "%s has no pool %.80q, and none of that name is shared", user, pool)
}

// Managed finds a pool that the caller may change. An administrator names another user's as "user/pool".
func (ps *Pools) Managed(caller *api.TokenInfo, pool string) (*Pool, error) {
	user := caller.GetUser()
	if owner, rest, named := strings.Cut(pool, "/"); named {
		user, pool = owner, rest
	}
	denied := refusal.New(connect.CodePermissionDenied,
		"only an administrator changes a shared pool or another user's, and %s's token is not an administrator's", caller.GetUser())
	if !admission.Owns(caller, user) {
		return nil, denied
	}
	p, err := ps.find(user, pool)
	if err == nil && p.Spec.GetShared() && !caller.GetAdmin() {
		return nil, denied
	}
	return p, err
}

// Expand is for the ledger.
func (ps *Pools) Expand(user string, size resource.Vector) (resource.Vector, error) {
	pool, rest := limits.CutPool(size)
	if pool == "" {
		return size, nil
	}
	p, err := ps.find(user, pool)
	if err != nil {
		return resource.Vector{}, err
	}
	return rest.Add(p.size), nil
}

// SupplierOf is for the ledger.
func (ps *Pools) SupplierOf(user string, size resource.Vector) ledger.Supplier {
	pool, _ := limits.CutPool(size)
	if p, _ := ps.find(user, pool); p != nil {
		return p.workersOf(user)
	}
	return nil
}

// List describes the pools that a caller may use, in order of name.
func (ps *Pools) List(caller *api.TokenInfo) (pools []*api.Pool) {
	for _, p := range ps.byID {
		if admission.Owns(caller, p.owner) || p.Spec.GetShared() {
			pools = append(pools, p.Describe(caller))
		}
	}
	slices.SortFunc(pools, func(a, b *api.Pool) int {
		return cmp.Or(cmp.Compare(a.GetSpec().GetName(), b.GetSpec().GetName()), cmp.Compare(a.GetOwner(), b.GetOwner()))
	})
	return pools
}

// Describe leaves out what is not the caller's to see.
func (p *Pool) Describe(caller *api.TokenInfo) *api.Pool {
	pool := &api.Pool{Owner: p.owner, Spec: proto.CloneOf(p.Spec)}
	pool.Spec.Files = nil
	if !admission.Owns(caller, p.owner) {
		// Arguments, like the environment, may hold secrets.
		name := program.NameInLine(string(bytes.Join(p.Spec.GetCommand().GetArgv(), []byte(" "))))
		pool.Spec.Command = &api.Command{Argv: [][]byte{[]byte(name)}}
	}
	for _, user := range list.SortedKeys(p.users, strings.Compare) {
		// A worker's output is its user's.
		if admission.Owns(caller, user) {
			pool.Users = append(pool.Users, p.users[user].describe())
		}
	}
	return pool
}
