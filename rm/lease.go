package rm

import (
	"fmt"
	"strconv"
	"strings"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/sluice-scheduler/sluice/api"
	"github.com/sluice-scheduler/sluice/elastic"
	"github.com/sluice-scheduler/sluice/internal/deadline"
	"github.com/sluice-scheduler/sluice/internal/resource"
	"github.com/sluice-scheduler/sluice/rm/fair"
)

// lease is live until its ending is set.
type lease struct {
	// These never change once the lease is booked, so writers may read them off the loop.
	id        string
	app       *app
	ask       uint64
	index     uint32
	size      resource.Vector
	node      *node
	grantedAt time.Time
	attempt   *attempt
	devices   []string
	ports     []uint32
	master    bool

	serial uint64
	// charge is set while the lease is live.
	charge *fair.Lease
	era    elastic.Era
	// ttl is zero for a lease that lives by its app's connection.
	ttl    time.Duration
	expiry deadline.Entry[func()]
	ending *api.Ending
	// ended is made by the first Wait, and closed at the end.
	ended chan struct{}
}

func (l *lease) live() bool { return l.ending == nil }

// tethered reports whether the lease is live and would end with its app's connection.
func (l *lease) tethered() bool { return l.live() && l.ttl == 0 && l.attempt == nil }

func leaseID(app string, ask uint64, index uint32) string {
	var scratch [48]byte
	id := strconv.AppendUint(append(append(scratch[:0], app...), '.'), ask, 10)
	return string(strconv.AppendUint(append(id, '.'), uint64(index), 10))
}

func parseLeaseID(id string) (app string, ask uint64, index uint32, ok bool) {
	app, rest, _ := strings.Cut(id, ".")
	askText, indexText, _ := strings.Cut(rest, ".")
	ask, askErr := strconv.ParseUint(askText, 10, 64)
	wideIndex, indexErr := strconv.ParseUint(indexText, 10, 32)
	return app, ask, uint32(wideIndex), askErr == nil && indexErr == nil
}

// grant turns a placement that its node backs into a lease. Node and owner hear of it at the same time.
func (m *Manager) grant(k *ask, charge *fair.Lease, era elastic.Era) {
	n := agentOf(charge.Node).node
	l := &lease{app: k.app, ask: k.id, size: k.Size, node: n, grantedAt: m.now, master: k.Master, charge: charge, era: era}
	l.devices, l.ports = n.pickDevices(k.Size), n.pickPorts(k.Size)
	// After a reconnection the next index may have been spent on a lease that the client never saw.
	for l.id == "" || m.leases.byID[l.id] != nil {
		l.id, l.index = leaseID(k.app.id, k.id, k.nextIndex), k.nextIndex
		k.nextIndex++
	}
	m.book(l)
	m.setTTL(l, k.ttl)
	if job := k.app.job; job != nil {
		m.beginAttempt(job, l)
	} else {
		m.tell(k.app, grantNotice(l))
	}
	m.order(n, grantOf(l))
	if k.missing() == 0 {
		m.dropAsk(k)
	}
}

// book enters a lease that the scheduler and its agent have been charged with.
func (m *Manager) book(l *lease) {
	m.list(l)
	l.charge.Owner = l
	l.node.holdDevices(l.devices, true)
	l.node.holdPorts(l.ports, true)
	l.node.leases.add(l.serial, l)
	l.app.live++
	l.app.leased = l.app.leased.Add(l.size)
	m.liveLeases++
	m.leased = m.leased.Add(l.size)
}

func (m *Manager) list(l *lease) {
	l.serial = m.leases.put(l.id, l)
	l.app.leases.add(l.serial, l)
}

func (m *Manager) setTTL(l *lease, ttl time.Duration) {
	if l.ttl = ttl; ttl == 0 {
		return
	}
	l.expiry.Value = func() { m.release(l, m.ending(api.Ending_EXPIRED, "it was not renewed within its ttl of %v", ttl)) }
	m.timers.Set(&l.expiry, m.now.Add(ttl))
}

// release ends a lease on the manager's word.
func (m *Manager) release(l *lease, ending *api.Ending) {
	if l.live() {
		m.order(l.node, order{kind: releaseOrder, id: l.id, ending: ending})
		m.endLease(l, ending)
	}
}

// endLease takes a live lease off the books and tells its owner.
func (m *Manager) endLease(l *lease, ending *api.Ending) {
	a, host := l.app, l.node.agent
	l.ending = ending
	host.Release(l.size, l.era, m.now)
	m.scheduler.Release(l.charge)
	l.charge = nil
	l.node.holdDevices(l.devices, false)
	l.node.holdPorts(l.ports, false)
	l.node.leases.remove(l.serial)
	m.timers.Set(&l.expiry, time.Time{})
	a.live--
	a.leased = a.leased.Sub(l.size)
	m.liveLeases--
	m.leased = m.leased.Sub(l.size)
	if l.ended != nil {
		close(l.ended)
	}
	if a.job != nil {
		m.endAttempt(a.job, l)
	} else {
		a.noteEnding(l)
		m.tell(a, notice{kind: endedNotice, id: l.id, ending: ending})
		m.rememberLease(l)
	}
	m.finishIfIdle(a)
}

func (m *Manager) ending(cause api.Ending_Cause, format string, args ...any) *api.Ending {
	return &api.Ending{Cause: cause, Message: fmt.Sprintf(format, args...), At: timestamppb.New(m.now)}
}

// failed reports whether an ending means that the lease's work went wrong.
func failed(ending *api.Ending) bool {
	switch ending.GetCause() {
	case api.Ending_RELEASED, api.Ending_EXPIRED, api.Ending_PREEMPTED:
		return false
	case api.Ending_EXITED:
		return ending.GetExitCode() != 0
	}
	return true
}
