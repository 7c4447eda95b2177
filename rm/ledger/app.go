package ledger

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"connectrpc.com/connect"

	"github.com/sluice-scheduler/sluice/api"
	"github.com/sluice-scheduler/sluice/internal/list"
	"github.com/sluice-scheduler/sluice/internal/resource"
	"github.com/sluice-scheduler/sluice/rm/fair"
	"github.com/sluice-scheduler/sluice/rm/message"
)

// recentAppsKept is how many ended apps are remembered, besides those that are pinned or have leases that are.
// docs/reference/limits.md states it.
const recentAppsKept = 10_000

// An Owner is what an app's leases are for: a client's session, a detached job or a pool.
type Owner interface {
	// Granted is told of a lease that it asked for, before its node is.
	Granted(*Lease)
	// Resized follows a change in a live lease's Shape.
	Resized(*Lease)
	// Ended is told of a lease once the books no longer count it.
	Ended(*Lease)
	// Killed is to wind the app up.
	Killed(*api.Ending)
	// Idle is told that the app has no lease and no ask, and reports whether it may close.
	Idle() bool
	// Closed follows that. The app is then forgotten, unless it is pinned or has leases that are remembered.
	Closed()
}

// A Signal wakes whoever waits for an end.
type Signal interface{ Fire() }

// A Follower waits for the end of another's app.
type Follower interface{ AppClosed(*App) }

// App is one user's set of asks and leases in one queue.
type App struct {
	message.App
	// Serial orders the apps. It is zero once the app is forgotten.
	Serial uint64
	Owner  Owner
	// Client is set, by the owner, while a stream takes the app's notices.
	Client *message.Sender[message.Notice]
	// Usage is for the reader of the ledger's changes, to keep what it would otherwise look up for each.
	Usage any

	// Once the app has been Moved, the placement rules no longer decide its Queue.
	Queue string
	Moved bool
	// Held counts its live leases, and Leased is their sum.
	Held   int
	Leased resource.Vector
	// Losses counts the leases whose logs or results are missing, and FirstLoss has the first reason of each kind.
	Losses    int
	FirstLoss *api.Loss

	// The owner may set these. Failure is the first thing that went wrong. Killed stands unless a job is retried.
	StartedAt, EndedAt time.Time
	Failure            string
	Killed             *api.Ending
	// Outcome is set if the app's client decides how it ends, and Failure then counts for nothing. It has no state until
	// the client has said. After that, not even a kill changes the app's state.
	Outcome *api.Outcome
	// Deferred says that it waits for other apps to end. Succeeded says that its work is done, whatever became of its leases.
	Deferred, Succeeded bool
	// ForgottenLeases counts those that ran a command, and have had to make room in the history.
	ForgottenLeases uint32
	// OnClose, if someone has set it, is fired the next time that the app closes.
	OnClose Signal

	ledger *Ledger
	alias  string
	// share is set exactly while the app is live.
	share *fair.App
	// asks has the unfinished ones, and growths the leases that wait to grow.
	asks    map[uint64]*Ask
	growths map[*Lease]*Growth
	// leases and byKey include the ended leases that are remembered.
	leases sequence[handle]
	byKey  map[leaseKey]handle
	// unsettled counts the reshapes, and the ended leases in their grace, that still hold some of the app's room.
	unsettled int
	pins      int
	followers []Follower
	reference reference
}

// App finds a live or remembered app, or returns nil.
func (g *Ledger) App(id string) *App { return g.apps.byID[id] }

// Apps returns a page of the live and remembered apps that keep passes, the oldest first.
func (g *Ledger) Apps(page *Page, keep func(*App) bool) []*App { return g.apps.scan(page, keep) }

// LiveApps returns them all, the oldest first.
func (g *Ledger) LiveApps() []*App { return g.Apps(Whole(), (*App).Live) }

// AddApp lists an app that is not live. The caller sets its Owner, and then opens it or gives it ended leases.
func (g *Ledger) AddApp(name message.App, queue string) *App {
	a := &App{App: name, Queue: queue, StartedAt: g.env.Now, ledger: g}
	a.Serial = g.apps.put(a.ID, a)
	a.leases.serialOf = g.leases.all.serialOf
	return a
}

// SortApps puts the apps in the order of their starts, after those of several kinds have been restored.
func (g *Ledger) SortApps() {
	apps := g.Apps(Whole(), list.All)
	slices.SortStableFunc(apps, func(a, b *App) int { return a.StartedAt.Compare(b.StartedAt) })
	g.apps.sequence = sequence[*App]{serialOf: g.apps.serialOf}
	for _, a := range apps {
		a.Serial = g.apps.put(a.ID, a)
	}
}

// Live reports whether the app is open.
func (a *App) Live() bool { return a.share != nil }

// Open makes live an app that is new or has ended.
func (a *App) Open(queue string) {
	a.Queue, a.Moved, a.EndedAt, a.Succeeded = queue, false, time.Time{}, false
	a.share = a.ledger.Scheduler.AddApp(queue, a.User, a.ID)
	a.ledger.Totals.Apps++
	a.note(Opened)
}

// Share returns a live app's place in the scheduler.
func (a *App) Share() *fair.App { return a.share }

// CloseIfIdle ends an app that nothing keeps open.
func (a *App) CloseIfIdle() {
	if !a.Live() || a.Held > 0 || len(a.asks) > 0 || a.unsettled > 0 || !a.Owner.Idle() {
		return
	}
	g := a.ledger
	g.Scheduler.RemoveApp(a.share)
	g.Totals.Apps--
	a.share, a.EndedAt = nil, g.env.Now
	a.asks, a.growths = nil, nil // A map keeps the room of all that it once held.
	a.note(Closed)
	if a.OnClose != nil {
		a.OnClose.Fire()
		a.OnClose = nil
	}
	a.Owner.Closed()
	followers := a.followers
	a.followers = nil
	for _, follower := range followers {
		follower.AppClosed(a)
	}
	a.forgetIfUnneeded()
}

// Follow has a follower told once, when the live app closes and its owner has stored that.
func (a *App) Follow(follower Follower) { a.followers = append(a.followers, follower) }

// IsFollowed reports whether the app has a follower.
func (a *App) IsFollowed() bool { return len(a.followers) > 0 }

// Unfollow undoes Follow.
func (a *App) Unfollow(follower Follower) { a.followers = list.Without(a.followers, follower) }

// Kill ends a live app for good.
func (a *App) Kill(ending *api.Ending) {
	if a.Live() {
		a.Killed = ending
		a.Owner.Killed(ending)
	}
}

// WindUp withdraws everything that the app asks for, releases some of its leases, and closes it if that leaves it idle.
func (a *App) WindUp(which func(*Lease) bool, ending *api.Ending) {
	a.DropAsks()
	for _, l := range a.LiveLeases(which) {
		l.Release(ending)
	}
	a.CloseIfIdle()
}

// WhenStopped calls then once the processes of a closed app are dead, which may be now.
func (a *App) WhenStopped(then func()) {
	left := 1
	countOff := func() {
		left--
		if left == 0 {
			then()
		}
	}
	for _, l := range a.Leases(Whole(), true, func(l *Lease) bool { return l.Ending.GetCause() != api.Ending_EXITED }) {
		left++
		l.Node.WhenStopped(l.ID(), countOff)
	}
	countOff()
}

// Move takes a live app to another queue. Unless it is forced, it keeps to that queue's limits.
func (a *App) Move(queue string, forced bool) error {
	if err := a.ledger.Scheduler.Move(a.share, queue, forced); err != nil {
		return connect.NewError(connect.CodeFailedPrecondition, err)
	}
	live := a.LiveLeases(list.All)
	for _, l := range live {
		l.note(Unbooked)
	}
	a.Queue, a.Moved = queue, true
	for _, l := range live {
		l.note(Booked)
		l.UpdateNode()
	}
	return nil
}

// NoteFailure makes a lease's ending the app's failure, if it is the first to mean that the lease's work went wrong.
func (a *App) NoteFailure(l *Lease) {
	switch l.Ending.GetCause() {
	case api.Ending_RELEASED, api.Ending_EXPIRED, api.Ending_PREEMPTED, api.Ending_MERGED, api.Ending_TAKEN:
		return
	case api.Ending_EXITED:
		if l.Ending.GetExitCode() == 0 {
			return
		}
	}
	if a.Failure == "" && !a.Succeeded {
		a.Failure = fmt.Sprintf("lease %s: %s", l.ID(), l.Ending.GetMessage())
	}
}

// HasOutcome reports whether the app's client has said how it ended.
func (a *App) HasOutcome() bool { return a.Outcome.GetState() != api.App_STATE_UNSPECIFIED }

// Problem is why the app was killed, or else what first went wrong.
func (a *App) Problem() string {
	switch {
	case a.Outcome.GetState() == api.App_FINISHED:
		return ""
	case a.HasOutcome():
		firstLine, _, _ := strings.Cut(a.Outcome.GetDiagnostics(), "\n")
		return cmp.Or(message.Storable(strings.TrimSpace(firstLine)), "its client gave no reason")
	case a.Killed != nil || a.Outcome == nil:
		return cmp.Or(a.Killed.GetMessage(), a.Failure)
	case !a.Live():
		return "its client went away without saying how it had ended"
	}
	return ""
}

// State is never DISCONNECTED, which only the owner can know.
func (a *App) State() api.App_State {
	switch {
	case a.HasOutcome():
		return a.Outcome.GetState()
	case a.Killed != nil:
		return api.App_KILLED
	case !a.Live() && a.Problem() != "":
		return api.App_FAILED
	case !a.Live():
		return api.App_FINISHED
	case a.Held == 0 && (len(a.asks) > 0 || a.Deferred):
		return api.App_WAITING
	}
	return api.App_RUNNING
}

// Pin keeps the app from being forgotten, until it has been unpinned as often.
func (a *App) Pin() { a.pins++ }

// Unpin undoes one Pin.
func (a *App) Unpin() {
	a.pins--
	a.forgetIfUnneeded()
}

// KeepRecent pins a closed app until so many others have followed it.
func (a *App) KeepRecent() {
	g := a.ledger
	a.Pin()
	g.recentApps = append(g.recentApps, a)
	if len(g.recentApps) > recentAppsKept {
		g.recentApps[0].Unpin()
		g.recentApps[0] = nil
		g.recentApps = g.recentApps[1:]
	}
}

func (a *App) forgetIfUnneeded() {
	if a.pins == 0 && a.leases.size == 0 && !a.Live() && a.Serial != 0 {
		a.Serial = 0
		a.ledger.apps.drop(a.ID)
		delete(a.ledger.byAlias, a.alias)
	}
}
