// Package runs stores the runs, so that their logs and results can be found after a restart. A run is a lease of an attached
// app in which a command was started. Only its node knows that, so a lease with no command costs nothing here.
// An app is stored for as long as it has runs, or if its owner asks, for as long as one run at its end would be.
//
// Nobody waits for these writes but the nodes, which repeat a run's ending until it is acknowledged.
package runs

import (
	"golang.org/x/time/rate"
	"google.golang.org/protobuf/proto"

	"github.com/sluice-scheduler/sluice/api"
	"github.com/sluice-scheduler/sluice/internal/nodelink"
	"github.com/sluice-scheduler/sluice/rm/ledger"
	"github.com/sluice-scheduler/sluice/rm/message"
	"github.com/sluice-scheduler/sluice/rm/retain"
	"github.com/sluice-scheduler/sluice/rm/step"
	"github.com/sluice-scheduler/sluice/rm/store"
)

const (
	// BytesKept bounds the records of ended runs and their apps, at about 200 bytes a run. docs/reference/limits.md states it.
	BytesKept = 32 << 20
	// Past a burst, runs are stored in at most batchesPerSecond batches a second, however many there are.
	batchesPerSecond = 50
	batchBurst       = 20
)

// Apps is the owner of the attached apps.
type Apps interface {
	// Add lists one that is not live.
	Add(name message.App, queue string) *ledger.App
	// HasClient reports whether one has a stream, or may yet reconnect.
	HasClient(*ledger.App) bool
	// JobOf and TryOf return what a client has said of its job, or nil. Forgotten precedes the dropping of a run.
	JobOf(*ledger.App) (*api.JobOutline, *api.JobStatus)
	TryOf(*ledger.Lease) *api.JobTry
	Forgotten(*ledger.Lease)
}

// History keeps the runs. It pins each, and its app, in the ledger.
type History struct {
	// Limit starts as BytesKept.
	Limit int

	env    *step.Env
	ledger *ledger.Ledger
	owner  Apps

	// ended has the ended runs and kept apps. A user's weight is the size of their records and of their apps'.
	ended retain.Queue[entry]
	// leaseBytes has what each ended run adds to that weight.
	leaseBytes map[*ledger.Lease]int
	apps       map[*ledger.App]*appRuns
	// unreported has, by node and lease id, the runs that were live under an earlier manager and that this one has not heard of.
	unreported map[*ledger.Node]map[string]*ledger.Lease

	// These make up the next batch. due is set while it waits for its turn, and writing while the one before is not stored.
	changedLeases []*ledger.Lease
	changedApps   []*ledger.App
	waiting       []func()
	due           step.Timer
	writing       bool
	pace          *rate.Limiter
}

// entry is an ended run, or with no lease, the end of an app that is kept for its own sake.
type entry struct {
	app   *ledger.App
	lease *ledger.Lease
}

// appRuns is what is known of an app that is stored.
type appRuns struct {
	// count is of its runs, including the live and the unreported. bytes is the size of the app's record.
	count, bytes int
	// kept says that the app stays without runs, and queued that it has an entry of its own among the ended.
	kept, queued bool
	// changed says that the app is in changedApps.
	changed bool
}

// New returns an empty history.
func New(env *step.Env, books *ledger.Ledger, owner Apps) *History {
	h := &History{
		Limit: BytesKept, env: env, ledger: books, owner: owner, pace: rate.NewLimiter(batchesPerSecond, batchBurst),
		leaseBytes: map[*ledger.Lease]int{}, apps: map[*ledger.App]*appRuns{}, unreported: map[*ledger.Node]map[string]*ledger.Lease{},
	}
	h.due.Value = h.Write
	return h
}

// RanCommand reports whether an ending is a run's. Nodes of the last release do not say so, but some causes show it.
func RanCommand(ended *nodelink.Ended) bool {
	switch ended.GetEnding().GetCause() {
	case api.Ending_EXITED, api.Ending_OUT_OF_MEMORY, api.Ending_START_FAILED:
		return !ended.GetGrant().GetDetached() && !ended.GetGrant().GetWorker().GetIdle()
	}
	return ended.GetRan()
}

// Has reports whether an app is stored.
func (h *History) Has(a *ledger.App) bool { return h.apps[a] != nil }

// Started follows a node's word that commands have been started in some of its leases.
func (h *History) Started(n *ledger.Node, ids []string) {
	for _, id := range ids {
		if l := h.ledger.Lease(id); l != nil && l.Node == n && !l.Pinned {
			h.Add(l)
		}
	}
}

// Add makes a listed lease of an attached app a run, if it is not one, and has it stored as it is now.
func (h *History) Add(l *ledger.Lease) {
	if !l.Pinned {
		l.Pinned = true
		h.enter(l)
	}
	h.changed(l)
}

func (h *History) enter(l *ledger.Lease) {
	h.runsOf(l.App).count++
	if !l.Live() {
		h.ended.Push(l.App.User, entry{l.App, l})
	}
	if unreported := h.unreported[l.Node]; len(unreported) > 0 && unreported[l.ID()] != nil {
		delete(unreported, l.ID())
		h.apps[l.App].count--
	}
}

func (h *History) runsOf(a *ledger.App) *appRuns {
	if h.apps[a] == nil {
		h.apps[a] = new(appRuns)
		a.Pin()
	}
	return h.apps[a]
}

// LeaseEnded follows the end of any lease of an attached app.
func (h *History) LeaseEnded(l *ledger.Lease) {
	if l.Pinned {
		h.ended.Push(l.App.User, entry{l.App, l})
		h.changed(l)
	}
}

// AddEnded lists and stores a run that was never live on this manager's books.
func (h *History) AddEnded(l *ledger.Lease, ending *api.Ending) {
	l.ListEnded(ending, true)
	l.App.NoteFailure(l)
	h.enter(l)
	h.changed(l)
}

// changed has a run stored again.
func (h *History) changed(l *ledger.Lease) {
	h.changedLeases = append(h.changedLeases, l)
	h.AppChanged(l.App)
}

// AppChanged has an app stored again, if it has runs.
func (h *History) AppChanged(a *ledger.App) {
	if runs := h.apps[a]; runs != nil && !runs.changed {
		runs.changed = true
		h.changedApps = append(h.changedApps, a)
		h.schedule()
	}
}

// Keep has an app stored whether or not it has runs. Its record goes to the store at once, and not with the next batch.
func (h *History) Keep(a *ledger.App) {
	h.runsOf(a).kept = true
	h.putApp(a)
	if !a.Live() {
		h.AppClosed(a)
	}
}

// AppClosed is AppChanged for an app that has ended. One that is kept then waits its turn to be forgotten.
func (h *History) AppClosed(a *ledger.App) {
	h.queueIfKept(a)
	h.AppChanged(a)
}

func (h *History) queueIfKept(a *ledger.App) {
	if runs := h.apps[a]; runs != nil && runs.kept && !runs.queued {
		runs.queued = true
		h.ended.Push(a.User, entry{app: a})
	}
}

// WhenStored calls then, on the loop, once every change so far is on disk.
func (h *History) WhenStored(then func()) {
	h.waiting = append(h.waiting, then)
	h.schedule()
}

func (h *History) schedule() {
	if !h.writing && !step.IsSet(&h.due) && len(h.changedApps)+len(h.waiting) > 0 {
		now := h.env.Now
		h.env.After(&h.due, h.pace.ReserveN(now, 1).DelayFrom(now))
	}
}

// Write hands the batch to the store. Only a manager that is stopping need call it.
func (h *History) Write() {
	// The apps go first: a start that finds runs without their app drops them.
	for _, a := range h.changedApps {
		h.writeApp(a)
	}
	// A short command's lease changes several times within a batch.
	written := make(map[*ledger.Lease]bool, len(h.changedLeases))
	for _, l := range h.changedLeases {
		if written[l] {
			continue
		}
		written[l] = true
		record := leaseRecord(l, h.owner.TryOf(l))
		h.env.Store.Put(store.Leases, l.ID(), record)
		h.weighLease(l, record)
	}
	waiting := h.waiting
	h.changedApps, h.changedLeases, h.waiting = nil, nil, nil
	h.writing = true
	h.trim()
	h.env.Store.Then(func() {
		h.writing = false
		for _, then := range waiting {
			then()
		}
		h.schedule()
	})
}

func (h *History) writeApp(a *ledger.App) {
	h.putApp(a)
	h.apps[a].changed = false
}

func (h *History) putApp(a *ledger.App) {
	record := &store.AppRecord{
		User: a.User, Name: a.Name, Queue: a.Queue, StartedAt: message.Timestamp(a.StartedAt), EndedAt: message.Timestamp(a.EndedAt),
		Failure: message.Storable(a.Failure), Killed: a.Killed, HasClient: h.owner.HasClient(a), ForgottenLeases: a.ForgottenLeases,
		Outcome: a.Outcome, Alias: a.Alias(),
	}
	record.Job, record.JobStatus = h.owner.JobOf(a)
	h.env.Store.Put(store.Apps, a.ID, record)
	h.weighApp(a, record)
}

func leaseRecord(l *ledger.Lease, try *api.JobTry) *store.LeaseRecord {
	ending := l.Ending
	if len(ending.GetMessage()) > message.MaxStoredText {
		ending = proto.CloneOf(ending)
		ending.Message = message.Storable(ending.GetMessage())
	}
	return &store.LeaseRecord{
		Node: l.Node.ID, Host: l.Node.Host, Agent: l.Node.HostID, GrantedAt: message.Timestamp(l.GrantedAt), Size: l.Shape.Size.Proto(), Ending: ending,
		Attempt: try.GetAttempt(), Line: try.GetLine(),
	}
}

func (h *History) weighApp(a *ledger.App, record *store.AppRecord) {
	runs, bytes := h.apps[a], len(a.ID)+proto.Size(record)
	if record.GetEndedAt() == nil {
		// A live app cannot be forgotten, so a large outcome would push out other users' runs.
		bytes -= proto.Size(record.GetOutcome())
	}
	h.ended.AddWeight(a.User, bytes-runs.bytes)
	runs.bytes = bytes
}

// weighLease leaves out live runs, which the size of the cluster bounds.
func (h *History) weighLease(l *ledger.Lease, record *store.LeaseRecord) {
	if !l.Live() {
		bytes := len(l.ID()) + proto.Size(record)
		h.ended.AddWeight(l.App.User, bytes-h.leaseBytes[l])
		h.leaseBytes[l] = bytes
	}
}

// trim forgets runs until the rest fit. No change may be waiting to be written.
func (h *History) trim() {
	var thinned []*ledger.App
	for h.ended.Weight() > h.Limit && h.ended.Len() > 0 {
		oldest := h.ended.PopFromHeaviest()
		a, runs := oldest.app, h.apps[oldest.app]
		if oldest.lease != nil {
			h.forgetRun(oldest.lease)
		} else {
			// An app that has been opened again is queued anew at its next end.
			runs.queued, runs.kept = false, a.Live()
		}
		if !runs.changed {
			runs.changed = true
			thinned = append(thinned, a)
		}
		if runs.count == 0 && !runs.kept {
			h.dropApp(a)
		}
	}
	for _, a := range thinned {
		if h.Has(a) {
			h.writeApp(a)
		}
	}
}

func (h *History) forgetRun(l *ledger.Lease) {
	a := l.App
	h.ended.AddWeight(a.User, -h.leaseBytes[l])
	delete(h.leaseBytes, l)
	h.env.Store.Delete(store.Leases, l.ID())
	h.owner.Forgotten(l)
	l.Forget()
	h.apps[a].count--
	a.ForgottenLeases++
}

func (h *History) dropApp(a *ledger.App) {
	h.ended.AddWeight(a.User, -h.apps[a].bytes)
	delete(h.apps, a)
	h.env.Store.Delete(store.Apps, a.ID)
	a.Unpin()
}
