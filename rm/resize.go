package rm

import (
	"cmp"
	"context"
	"crypto/rand"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"slices"
	"time"

	"connectrpc.com/connect"

	"github.com/sluice-scheduler/sluice/api"
	"github.com/sluice-scheduler/sluice/internal/resource"
	"github.com/sluice-scheduler/sluice/rm/fair"
)

// This file has the calls that resize, merge and split leases.

// change is one call's part on the loop. It returns an error, or sees to it that answer is called once.
type change func(leases []*lease, answer func(error)) error

// change runs a change on some of the caller's leases, once no other is under way on them.
// It returns the first lease, and those that also names, as they were at the answer.
func (s service) change(ctx context.Context, ids []string, do change, also ...string) ([]*api.Lease, error) {
	var views []leaseView
	var failure error
	done := make(chan struct{})
	s.post(func() {
		leases, err := s.ownedLeases(ctx, ids...)
		answer := func(err error) {
			if failure = err; err == nil {
				views = append(views, leases[0].view(true))
				for _, id := range also {
					views = append(views, s.leases.byID[id].view(true))
				}
			}
			close(done)
		}
		if err != nil {
			answer(err)
			return
		}
		whenSettled(leases, func() {
			err := cmp.Or(ctx.Err(), checkReshapable(leases[0]))
			if err == nil {
				err = do(leases, answer)
			}
			if err != nil {
				answer(err)
			}
		})
	})
	if err := s.await(ctx, done); err != nil {
		return nil, err
	}
	return leaseProtos(views), failure
}

func (s service) changeOne(ctx context.Context, ids []string, do change) (*api.Lease, error) {
	leases, err := s.change(ctx, ids, do)
	if err != nil {
		return nil, err
	}
	return leases[0], nil
}

func checkReshapable(l *lease) error {
	switch n := l.node; {
	case !l.live():
		return hasEnded(l)
	case l.idle():
		return refuse(connect.CodeFailedPrecondition, "the lease %s holds an idle worker of the pool %s", l.id, l.worker.GetName())
	case n.link == nil:
		return refuse(connect.CodeUnavailable, "the node %s on %s is out of reach", n.id, n.host)
	case n.facts.protocol == 0:
		return refuse(connect.CodeFailedPrecondition, "the node %s on %s is of an older Sluice, which cannot change a lease", n.id, n.host)
	}
	return nil
}

// checkRearrangeable keeps an owner from hiding what is wanted back.
func checkRearrangeable(leases ...*lease) error {
	for _, l := range leases {
		if at, reason := l.notice(); !at.IsZero() {
			return refuse(connect.CodeFailedPrecondition, "the lease %s is under notice until %s, and can only shrink: %s",
				l.id, at.UTC().Format(time.TimeOnly+" MST"), reason)
		}
	}
	return nil
}

func checkAttached(l *lease) error {
	if l.attempt != nil {
		return refuse(connect.CodeFailedPrecondition, "the lease %s runs a copy of a detached job, so it can be resized but not merged or split", l.id)
	}
	return nil
}

func (m *Manager) checkSize(a *app, size resource.Vector) error {
	if err := m.scheduler.CheckSize(a.queue, size); err != nil {
		return connect.NewError(connect.CodeFailedPrecondition, err)
	}
	return nil
}

func (m *Manager) supersedeGrowth(leases ...*lease) {
	for _, l := range leases {
		m.stopGrowth(l, func() error { return superseded(l) })
	}
}

func (s service) Resize(ctx context.Context, request *api.ResizeRequest) (*api.Lease, error) {
	if request.MilliCpu == nil && request.MemMib == nil {
		return nil, invalid(errors.New("a resize names a new amount of CPU, of memory or of both"))
	}
	if err := resource.Check(&api.Resources{MilliCpu: request.GetMilliCpu(), MemMib: request.GetMemMib()}); err != nil {
		return nil, invalid(err)
	}
	// g belongs to the loop.
	var g *growth
	stop := func(why func() error) {
		if g != nil && g.lease.app.growths[g.lease] == g {
			s.stopGrowth(g.lease, why)
		}
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	stopWait := func() {}
	resized, err := s.changeOne(ctx, []string{request.GetLease()}, func(leases []*lease, answer func(error)) (err error) {
		if g, err = s.resize(leases[0], request, answer); g != nil {
			stopWait = s.afterWait(request.GetWait(), func() {
				stop(func() error {
					return refuse(connect.CodeDeadlineExceeded, "the wait ran out, and the lease keeps its %v: %s", g.lease.size, s.lastWords(g.ask))
				})
			})
		}
		return err
	})
	if err != nil || request.GetWait() != nil {
		cancel()
		s.post(func() {
			stopWait()
			stop(ctx.Err)
		})
	}
	return resized, err
}

// resize returns a growth if the lease has to wait for one.
func (m *Manager) resize(l *lease, request *api.ResizeRequest, answer func(error)) (*growth, error) {
	size := l.size
	if request.MilliCpu != nil {
		size.MilliCPU = request.GetMilliCpu()
	}
	if request.MemMib != nil {
		size.MemMiB = request.GetMemMib()
	}
	if size.IsZero() {
		return nil, invalid(errors.New("the new size is zero in every dimension: release the lease instead"))
	}
	grows := !size.Fits(l.size)
	if grows {
		if err := cmp.Or(checkRearrangeable(l), m.checkSize(l.app, size)); err != nil {
			return nil, err
		}
		if reason := m.neverFits(&fair.Ask{Size: size, Placement: onlyOn(l.node.agent)}, 1); reason != "" {
			return nil, refuse(connect.CodeFailedPrecondition, "the lease cannot grow that far on %s: %s", l.node.host, reason)
		}
	}
	switch m.supersedeGrowth(l); {
	case grows:
		return m.startGrowth(l, size, answer), nil
	case size == l.size:
		answer(nil)
	default:
		r := &reshape{target: l, next: l.nextShape(), answer: answer}
		r.next.size = size
		m.beginReshape(r)
	}
	return nil, nil
}

func (s service) Merge(ctx context.Context, request *api.MergeRequest) (*api.Lease, error) {
	if count := len(request.GetLeases()); count == 0 || count > maxLeasesPerMerge {
		return nil, refuse(connect.CodeInvalidArgument, "a merge takes 1 to %d leases, not %d", maxLeasesPerMerge, count)
	}
	return s.changeOne(ctx, request.GetLeases(), s.merge)
}

func (m *Manager) merge(leases []*lease, answer func(error)) error {
	target := leases[0]
	r := &reshape{target: target, next: target.nextShape(), answer: answer}
	r.next.devices, r.next.ports = slices.Clone(target.devices), slices.Clone(target.ports)
	seen := map[*lease]bool{target: true}
	for _, l := range leases[1:] {
		switch e := l.ending; {
		case seen[l] || e.GetCause() == api.Ending_MERGED && cmp.Or(e.GetSuccessor(), target.id) == target.id:
			continue
		case e != nil:
			return hasEnded(l)
		case l.app != target.app:
			return refuse(connect.CodeFailedPrecondition, "only one app's leases merge: %s is of %s, and %s of %s", target.id, target.app.id, l.id, l.app.id)
		case l.node != target.node:
			return refuse(connect.CodeFailedPrecondition, "only leases on one node merge: %s is on %s (%s), and %s on %s (%s)",
				target.id, target.node.host, target.node.id, l.id, l.node.host, l.node.id)
		case l.master != target.master:
			return refuse(connect.CodeFailedPrecondition, "only one of %s and %s is for an application master", target.id, l.id)
		}
		seen[l], r.merged, r.next.size = true, append(r.merged, l), r.next.size.Add(l.size)
		r.next.devices, r.next.ports = append(r.next.devices, l.devices...), append(r.next.ports, l.ports...)
	}
	if len(r.merged) == 0 {
		answer(nil)
		return nil
	}
	if err := cmp.Or(checkAttached(target), checkRearrangeable(r.members()...), m.checkSize(target.app, r.next.size)); err != nil {
		return err
	}
	m.supersedeGrowth(r.members()...)
	m.beginReshape(r)
	return nil
}

func (s service) Split(ctx context.Context, request *api.SplitRequest) (*api.SplitResponse, error) {
	if count := len(request.GetPieces()); count == 0 || count > maxLeasesPerCall {
		return nil, refuse(connect.CodeInvalidArgument, "a split makes 1 to %d pieces, not %d", maxLeasesPerCall, count)
	}
	// The pieces' ids are those of an ask that the key stands for, far above any that a client counts up to.
	digest := sha256.Sum256([]byte(request.GetLease() + "\x00" + cmp.Or(request.GetKey(), rand.Text())))
	ask := 1<<48 | binary.BigEndian.Uint64(digest[:])>>16
	owner, _, _, _ := parseLeaseID(request.GetLease())
	pieces, ids := make([]*lease, len(request.GetPieces())), make([]string, len(request.GetPieces()))
	for i, piece := range request.GetPieces() {
		if err := resource.Check(piece); err != nil {
			return nil, invalid(err)
		}
		size := resource.FromProto(piece)
		if size.IsZero() || size.HasCounts() {
			return nil, invalid(errors.New("a piece has some CPU, some memory or both, and nothing else"))
		}
		ids[i] = leaseID(owner, ask, uint32(i))
		pieces[i] = &lease{id: ids[i], ask: ask, index: uint32(i), shape: &shape{size: size}}
	}
	leases, err := s.change(ctx, []string{request.GetLease()}, func(leases []*lease, answer func(error)) error {
		return s.split(leases[0], pieces, answer)
	}, ids...)
	if err != nil {
		return nil, err
	}
	return &api.SplitResponse{Rest: leases[0], Pieces: leases[1:]}, nil
}

func (m *Manager) split(l *lease, pieces []*lease, answer func(error)) error {
	var taken resource.Vector
	made := 0
	for _, piece := range pieces {
		if taken = taken.Add(piece.size); m.leases.byID[piece.id] != nil {
			made++
		}
	}
	switch {
	case made == len(pieces):
		answer(nil)
		return nil
	case made > 0:
		return refuse(connect.CodeFailedPrecondition, "this key has split %s before, into fewer pieces", l.id)
	case !taken.Fits(l.size) || taken == l.size:
		return refuse(connect.CodeFailedPrecondition, "the pieces take %v, and the lease %s has %v and must keep some", taken, l.id, l.size)
	}
	if err := cmp.Or(checkAttached(l), checkRearrangeable(l)); err != nil {
		return err
	}
	r := &reshape{target: l, next: l.nextShape(), pieces: pieces, answer: answer}
	r.next.size = l.size.Sub(taken)
	origin := &cut{from: l.id, version: r.next.version}
	for _, piece := range pieces {
		piece.app, piece.node, piece.master, piece.ttl, piece.grantedAt, piece.cut = l.app, l.node, l.master, l.ttl, m.now, origin
	}
	m.supersedeGrowth(l)
	m.beginReshape(r)
	return nil
}
