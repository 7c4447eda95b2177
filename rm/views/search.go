package views

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"connectrpc.com/connect"

	"github.com/sluice-scheduler/sluice/api"
	"github.com/sluice-scheduler/sluice/rm/copies"
	"github.com/sluice-scheduler/sluice/rm/fleet"
	"github.com/sluice-scheduler/sluice/rm/ledger"
	"github.com/sluice-scheduler/sluice/rm/limits"
	"github.com/sluice-scheduler/sluice/rm/message"
	"github.com/sluice-scheduler/sluice/rm/refusal"
	"github.com/sluice-scheduler/sluice/rm/sessions"
)

// explainedPerStep bounds a step of a search that must work out why each app waits, which costs far more than a comparison.
const explainedPerStep = 200

// Search finds the rows of the dashboard's lists: by exact filters, and by text that a row shows, in any letter case.
// Its methods run on the loop.
type Search struct {
	request *api.SearchRequest
	owner   AppFilter
	text    string
	// These say that the text is part of some state of a lease, or begins as a note on one does.
	inLeaseState, inLeaseNotes bool
	// inNumbers says that the text could be in a lease's id without being in its app's.
	inNumbers bool
	// aliased is the lease whose whole alias the text is, if there is one.
	aliased message.LeaseID
	// Thousands of leases may share an app or a host, so each is judged once.
	apps, owners verdicts[ledger.App]
	hosts        verdicts[ledger.Node]
	// scanLeases is nil until leases are first searched.
	scanLeases leaseScan
}

// verdicts is a cache by serial, which is several times as fast as a map.
type verdicts[T any] []verdict[T]

type verdict[T any] struct {
	of    *T
	found bool
}

const verdictsKept = 1 << 14

func (v *verdicts[T]) on(subject *T, serial uint64, judge func(*T) bool) bool {
	if *v == nil {
		*v = make(verdicts[T], verdictsKept)
	}
	kept := &(*v)[serial%verdictsKept]
	if kept.of != subject {
		*kept = verdict[T]{subject, judge(subject)}
	}
	return kept.found
}

// NewSearch refuses a text that is too long, and a queue that no app could have.
func NewSearch(request *api.SearchRequest) (*Search, error) {
	text := strings.TrimSpace(request.GetText())
	if len(text) > limits.SearchBytes {
		return nil, refusal.New(connect.CodeInvalidArgument, "the search has %d bytes; the limit is %d", len(text), limits.SearchBytes)
	}
	owner, err := NewAppFilter(&api.ListAppsRequest{User: request.GetUser(), Queue: request.GetQueue()})
	if err != nil {
		return nil, refusal.Invalid(err)
	}
	s := &Search{request: request, owner: owner, text: strings.ToLower(text), inNumbers: strings.Contains(text, ".") || isDigits(text)}
	s.inLeaseState = s.finds(leaseRunning, leaseUnderNotice) || request.GetEnded() && (s.finds(failed) || s.findsAnyOf(api.Ending_Cause_name))
	s.inLeaseNotes = strings.HasPrefix(s.text, "copy ") || strings.HasPrefix(s.text, "status ")
	return s, nil
}

func (s *Search) finds(fields ...string) bool {
	return slices.ContainsFunc(fields, func(field string) bool { return strings.Contains(strings.ToLower(field), s.text) })
}

// findsConstant looks at a name such as OUT_OF_MEMORY, which the pages show as "out of memory".
func (s *Search) findsConstant(name string) bool { return s.finds(strings.ReplaceAll(name, "_", " ")) }

func (s *Search) findsAnyOf(names map[int32]string) bool {
	return slices.ContainsFunc(slices.Collect(maps.Values(names)), s.findsConstant)
}

func (s *Search) isOnHost(n *ledger.Node) bool {
	return s.request.GetHost() == "" || s.request.GetHost() == n.Host
}

// FindsNode looks at its ids, host, state, notes, enforcement, profile and attributes.
func (s *Search) FindsNode(node *ledger.Node) bool {
	n, h := fleet.NodeOf(node), fleet.HostOf(node.On)
	if !s.isOnHost(node) {
		return false
	}
	return s.finds(n.Host, n.ID, n.HostID, h.Profile, n.FormerProfile, n.Enforcement, n.GPUProblem, n.Drain.GetReason()) ||
		s.findsConstant(api.NodeInfo_State_name[int32(n.State())]) || s.finds(h.Capacity.Status().Problem, attributesOf(h)) ||
		!h.Window().Start.IsZero() && s.finds("maintenance") || !n.OutdatedAt.IsZero() && s.finds("to be replaced")
}

// attributesOf writes them as "rack:r1 ssd:1".
func attributesOf(h *fleet.Host) string {
	pairs := make([]string, 0, len(h.Attributes))
	for name, value := range h.Attributes {
		pairs = append(pairs, name+":"+value)
	}
	slices.Sort(pairs)
	return strings.Join(pairs, " ")
}

// FindsCopy looks at its index, line, state, ending and host. A number is an index or part of a line, since most hosts and endings have some.
func (s *Search) FindsCopy(c copies.Copy, state api.Copy_State) bool {
	switch {
	case s.text == "" || s.text == strconv.Itoa(c.Index) || s.finds(string(c.Line), api.Copy_State_name[int32(state)]):
		return true
	case c.Lease == nil || isDigits(s.text):
		return false
	}
	return s.findsHost(c.Lease.Node) || state != api.Copy_SUCCEEDED && s.finds(c.Lease.Ending.GetMessage()) || c.Lease.Live() && s.findsStateOf(c.Lease)
}

// Apps returns a page of the apps that it finds by their names, their state, their failed copies, or the cause of their waiting.
func (s *Search) Apps(v *Views, page *ledger.Page) []*ledger.App {
	inCause := s.text != "" && s.findsAnyOf(api.AskWaiting_Cause_name)
	if inCause {
		page.Effort = min(page.Effort, explainedPerStep)
	}
	findsCause := func(w *api.AskWaiting) bool { return s.findsConstant(w.GetCause().String()) }
	page.Backward = s.request.GetNewestFirst()
	return v.Ledger.Apps(page, func(a *ledger.App) bool {
		waits := a.Waits() || a.Live() && a.Deferred
		if !s.request.GetEnded() && !a.Live() || s.request.GetWaiting() && !waits || !s.owner.Keeps(a) {
			return false
		}
		return s.findsNames(a) || s.findsConstant(api.App_State_name[int32(sessions.StateOf(a))]) ||
			s.finds(failed) && copies.Of(a) != nil && v.App(nil, a, 0).GetJob().GetFailed() > 0 ||
			inCause && waits && slices.ContainsFunc(v.App(nil, a, 1).GetWaiting(), findsCause)
	})
}

func (s *Search) findsNames(a *ledger.App) bool {
	return s.finds(a.ID, a.Alias(), a.Name, a.User, a.Queue)
}

// Leases returns a page of the leases that it finds. It may be called again for the rest of that page.
func (s *Search) Leases(books *ledger.Ledger, page *ledger.Page) []*ledger.Lease {
	withEnded := s.request.GetEnded()
	// To make each lease's alias would hold up the loop, so only a whole one is found.
	if id, isLease := message.ParseLeaseID(books.IDOf(s.text)); isLease {
		s.aliased = id
	}
	if s.scanLeases == nil {
		s.scanLeases = s.narrow(books, page.Effort, withEnded)
	}
	return s.scanLeases(page, withEnded, s.findsLease)
}

type leaseScan func(page *ledger.Page, withEnded bool, keep func(*ledger.Lease) bool) []*ledger.Lease

// narrow chooses the leases to look at. Apps and nodes are far fewer, and often show that only one app's can match, or none.
func (s *Search) narrow(books *ledger.Ledger, effort int, withEnded bool) leaseScan {
	// An ended lease may be of a node that is no longer listed, and a lease of any app may be in a state.
	if withEnded || s.inLeaseState || s.inLeaseNotes {
		return books.Leases
	}
	nodePage, appPage := &ledger.Page{Effort: effort}, &ledger.Page{Effort: effort, Room: 1}
	books.Nodes(nodePage, s.findsHost)
	apps := books.Apps(appPage, s.mayFindLeasesOf)
	sawAll := func(page *ledger.Page) bool { return !page.Full && page.After == 0 }
	switch {
	case !sawAll(nodePage) || !sawAll(appPage):
		return books.Leases
	case len(apps) == 1:
		return apps[0].Leases
	}
	return func(page *ledger.Page, _ bool, _ func(*ledger.Lease) bool) []*ledger.Lease {
		page.After = 0
		return nil
	}
}

// mayFindLeasesOf is false if only its host could make one of the app's leases match.
func (s *Search) mayFindLeasesOf(a *ledger.App) bool {
	// A lease's id is its app's, which has no dot, and then two numbers.
	beforeDot, _, _ := strings.Cut(s.text, ".")
	inID := s.inNumbers && (isDigits(beforeDot) || strings.HasSuffix(a.ID, beforeDot))
	return a.Listed() > 0 && (inID || a.ID == s.aliased.App || s.findsNames(a))
}

func isDigits(text string) bool { return strings.Trim(text, "0123456789") == "" }

func (s *Search) findsHost(n *ledger.Node) bool { return s.finds(n.Host) }

// findsLease looks at its id, its app, its host and its state.
func (s *Search) findsLease(l *ledger.Lease) bool {
	if !s.isOnHost(l.Node) || !s.owners.on(l.App, l.App.Serial, s.owner.Keeps) {
		return false
	}
	return s.apps.on(l.App, l.App.Serial, s.findsNames) ||
		s.hosts.on(l.Node, l.Node.Serial, s.findsHost) ||
		s.inLeaseState && s.findsStateOf(l) || s.inLeaseNotes && s.findsNotesOn(l) ||
		s.inNumbers && l.LeaseID().Contains(s.text) || l.Ask == s.aliased.Ask && l.LeaseID() == s.aliased
}

// The pages show a lease in one of these states, or else by the cause of its ending. They count a job's copies by the last.
const leaseRunning, leaseUnderNotice, failed = "running", "under notice", "failed"

func (s *Search) findsStateOf(l *ledger.Lease) bool {
	switch {
	case l.Live() && l.UnderNotice():
		return s.finds(leaseUnderNotice)
	case l.Live():
		return s.finds(leaseRunning)
	case l.Ending.GetCause() == api.Ending_EXITED && l.Ending.GetExitCode() != 0:
		return s.finds(failed)
	}
	return s.findsConstant(api.Ending_Cause_name[int32(l.Ending.GetCause())])
}

// findsNotesOn looks at the exit status and the try, as the pages word them.
func (s *Search) findsNotesOn(l *ledger.Lease) bool {
	attempt := cmp.Or(sessions.TryOf(l).GetAttempt(), l.Attempt)
	return l.Ending.GetExitCode() != 0 && s.finds(fmt.Sprint("status ", l.Ending.GetExitCode())) ||
		attempt != nil && s.finds(fmt.Sprintf("copy %d, try %d", attempt.GetCopy(), attempt.GetTry()+1))
}
