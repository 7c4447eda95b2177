package rm

import (
	"cmp"
	"context"
	"errors"

	"connectrpc.com/connect"

	"github.com/sluice-scheduler/sluice/api"
	"github.com/sluice-scheduler/sluice/internal/resource"
	"github.com/sluice-scheduler/sluice/rm/fair"
)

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
		if err := cmp.Or(checkRearrangeable(l), m.checkSize(l.app.queue, size)); err != nil {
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
