package rm

import (
	"cmp"
	"context"
	"slices"

	"connectrpc.com/connect"

	"github.com/sluice-scheduler/sluice/api"
)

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
	if err := cmp.Or(checkAttached(target), checkRearrangeable(r.members()...), m.checkSize(target.app.queue, r.next.size)); err != nil {
		return err
	}
	m.supersedeGrowth(r.members()...)
	m.beginReshape(r)
	return nil
}
