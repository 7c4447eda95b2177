package client

import (
	"time"

	"github.com/sluice-scheduler/sluice/api"
	"github.com/sluice-scheduler/sluice/internal/resource"
)

// Lease is resources on one node, granted to an [App].
type Lease struct {
	app   *App
	info  *api.Lease
	route route

	// The app's mutex guards the rest.
	releasing bool
	over      bool
	ending    *api.Ending
	done      chan struct{} // Made on demand: most leases are never watched.
	notice    *notice       // Likewise.
}

func newLease(app *App, info *api.Lease) *Lease {
	lease := &Lease{app: app, info: info}
	lease.route = route{client: app.client, lease: info.GetId(), access: info.GetAccess(), fetchedAt: time.Now()}
	info.Access = nil // It holds a token, and descriptions get logged.
	return lease
}

// ID returns the name by which the manager and the CLI know the lease.
func (l *Lease) ID() string { return l.info.GetId() }

// String returns the lease's id.
func (l *Lease) String() string { return l.ID() }

// Host returns the name of the machine that the lease is on.
func (l *Lease) Host() string { return l.info.GetHost() }

// Size returns what the lease holds.
func (l *Lease) Size() Resources { return resource.FromProto(l.info.GetSize()) }

// Devices returns the lease's GPUs, as CUDA_VISIBLE_DEVICES names them. Do not change it.
func (l *Lease) Devices() []string { return l.info.GetDevices() }

// Info describes the lease as it was granted. Do not change it.
func (l *Lease) Info() *api.Lease { return l.info }

// Release gives the lease back, which kills whatever runs in it. It does not wait: [Lease.Done] tells when the
// manager has agreed. Releasing a lease twice, or one that has ended, does nothing.
func (l *Lease) Release() {
	l.app.mu.Lock()
	defer l.app.mu.Unlock()
	l.release()
}

// Done is closed when the lease or its app has ended.
func (l *Lease) Done() <-chan struct{} {
	l.app.mu.Lock()
	defer l.app.mu.Unlock()
	if l.done == nil {
		if l.done = make(chan struct{}); l.over {
			close(l.done)
		}
	}
	return l.done
}

// Ending returns why the lease ended. It is nil while the lease lives, as one with a TTL may after its app has ended.
func (l *Lease) Ending() *api.Ending {
	l.app.mu.Lock()
	defer l.app.mu.Unlock()
	return l.ending
}

func (l *Lease) release() {
	if !l.over && !l.releasing {
		l.releasing = true
		l.markNoticeRead()
		l.app.post(step{kind: releaseStep, lease: l.ID()})
	}
}

func (l *Lease) end(ending *api.Ending) {
	delete(l.app.leases, l.ID())
	l.over, l.ending = true, ending
	l.markNoticeRead()
	if l.done != nil {
		close(l.done)
	}
}
