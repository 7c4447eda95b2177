package main

import (
	"fmt"
	"maps"
	"strings"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/sluice-scheduler/sluice/api"
	"github.com/sluice-scheduler/sluice/internal/resource"
)

// Views are the JSON that scripts depend on. Protobuf's own would quote large numbers and leave out zeros.

type resourcesView struct {
	MilliCPU int64            `json:"milli_cpu"`
	MemMiB   int64            `json:"mem_mib"`
	Counts   map[string]int64 `json:"counts"`
	text     string
}

func viewResources(r *api.Resources) resourcesView {
	view := resourcesView{r.GetMilliCpu(), r.GetMemMib(), r.GetCounts(), resource.FromProto(r).String()}
	if view.Counts == nil {
		view.Counts = map[string]int64{}
	}
	return view
}

func (r resourcesView) unlessZero() string {
	if r.MilliCPU == 0 && r.MemMiB == 0 && len(r.Counts) == 0 {
		return ""
	}
	return r.text
}

func viewTime(t *timestamppb.Timestamp) *time.Time {
	if t == nil {
		return nil
	}
	return new(t.AsTime())
}

func viewEnum(value fmt.Stringer) string { return strings.ToLower(value.String()) }

type nodeView struct {
	ID          string            `json:"id"`
	Host        string            `json:"host"`
	Agent       string            `json:"agent"`
	State       string            `json:"state"`
	Held        resourcesView     `json:"held"`
	Leased      resourcesView     `json:"leased"`
	Blocks      uint32            `json:"blocks"`
	Leases      uint32            `json:"leases"`
	Enforcement string            `json:"enforcement"`
	Problem     string            `json:"problem"`
	Pid         uint32            `json:"pid"`
	Attributes  map[string]string `json:"attributes"`
}

func viewNode(n *api.NodeInfo) nodeView {
	view := nodeView{
		ID: n.GetId(), Host: n.GetHost(), Agent: n.GetAgent(), State: viewEnum(n.GetState()),
		Held: viewResources(n.GetHeld()), Leased: viewResources(n.GetLeased()), Blocks: n.GetBlocks(), Leases: n.GetLeases(),
		Enforcement: n.GetEnforcement(), Problem: n.GetProblem(), Pid: n.GetPid(), Attributes: map[string]string{},
	}
	maps.Copy(view.Attributes, n.GetAttributes())
	return view
}

func (nodeView) header() []string {
	return []string{"ID", "HOST", "STATE", "HELD", "LEASED", "BLOCKS", "LEASES", "ENFORCEMENT", "PROBLEM"}
}

func (n nodeView) row() []string {
	return []string{
		n.ID, n.Host, n.State, n.Held.text, n.Leased.text, fmt.Sprint(n.Blocks), fmt.Sprint(n.Leases), n.Enforcement, n.Problem,
	}
}

type appView struct {
	ID        string        `json:"id"`
	Name      string        `json:"name"`
	User      string        `json:"user"`
	Queue     string        `json:"queue"`
	State     string        `json:"state"`
	Leased    resourcesView `json:"leased"`
	Leases    uint32        `json:"leases"`
	Waiting   []waitingView `json:"waiting"`
	StartedAt *time.Time    `json:"started_at"`
	EndedAt   *time.Time    `json:"ended_at"`
	Message   string        `json:"message"`
	Job       *jobView      `json:"job"`
}

type jobView struct {
	Copies    uint32 `json:"copies"`
	Succeeded uint32 `json:"succeeded"`
	Failed    uint32 `json:"failed"`
}

func viewApp(a *api.App) appView {
	view := appView{
		ID: a.GetId(), Name: a.GetName(), User: a.GetUser(), Queue: a.GetQueue(), State: viewEnum(a.GetState()),
		Leased: viewResources(a.GetLeased()), Leases: a.GetLeases(), Waiting: []waitingView{},
		StartedAt: viewTime(a.GetStartedAt()), EndedAt: viewTime(a.GetEndedAt()), Message: a.GetMessage(),
	}
	for _, w := range a.GetWaiting() {
		view.Waiting = append(view.Waiting, viewWaiting(w))
	}
	if job := a.GetJob(); job != nil {
		view.Job = &jobView{job.GetCopies(), job.GetSucceeded(), job.GetFailed()}
	}
	return view
}

func (appView) header() []string {
	return []string{"ID", "NAME", "USER", "QUEUE", "STATE", "LEASES", "LEASED", "DONE", "AGE", "REASON"}
}

func (a appView) row() []string {
	done, reason := "", a.Message
	if a.Job != nil {
		done = fmt.Sprintf("%d/%d", a.Job.Succeeded+a.Job.Failed, a.Job.Copies)
	}
	if len(a.Waiting) > 0 {
		reason = a.Waiting[0].Reason
	}
	return []string{
		a.ID, a.Name, a.User, a.Queue, a.State, fmt.Sprint(a.Leases), a.Leased.text, done, age(a.StartedAt, a.EndedAt), reason,
	}
}

type leaseView struct {
	ID        string        `json:"id"`
	App       string        `json:"app"`
	User      string        `json:"user"`
	Queue     string        `json:"queue"`
	Size      resourcesView `json:"size"`
	Node      string        `json:"node"`
	Host      string        `json:"host"`
	GrantedAt *time.Time    `json:"granted_at"`
	ExpiresAt *time.Time    `json:"expires_at"`
	Devices   []string      `json:"devices"`
	PreemptAt *time.Time    `json:"preempt_at"`
	Attempt   *attemptView  `json:"attempt"`
	Ending    *endingView   `json:"ending"`
}

type attemptView struct {
	Copy        uint32 `json:"copy"`
	Try         uint32 `json:"try"`
	Preemptions uint32 `json:"preemptions"`
}

type endingView struct {
	Cause    string     `json:"cause"`
	Message  string     `json:"message"`
	ExitCode int32      `json:"exit_code"`
	At       *time.Time `json:"at"`
}

func viewLease(l *api.Lease) leaseView {
	view := leaseView{
		ID: l.GetId(), App: l.GetApp(), User: l.GetUser(), Queue: l.GetQueue(), Size: viewResources(l.GetSize()),
		Node: l.GetNode(), Host: l.GetHost(), GrantedAt: viewTime(l.GetGrantedAt()), ExpiresAt: viewTime(l.GetExpiresAt()),
		Devices: append([]string{}, l.GetDevices()...), PreemptAt: viewTime(l.GetPreemptAt()),
	}
	if attempt := l.GetAttempt(); attempt != nil {
		view.Attempt = &attemptView{attempt.GetCopy(), attempt.GetTry(), attempt.GetPreemptions()}
	}
	if e := l.GetEnding(); e != nil {
		view.Ending = &endingView{viewEnum(e.GetCause()), e.GetMessage(), e.GetExitCode(), viewTime(e.GetAt())}
	}
	return view
}

func (leaseView) header() []string {
	return []string{"ID", "USER", "QUEUE", "HOST", "SIZE", "DEVICES", "AGE", "EXPIRES", "STATE"}
}

func (l leaseView) row() []string {
	lasted, expires := age(l.GrantedAt, nil), timeLeft(l.ExpiresAt)
	if l.Ending != nil {
		lasted, expires = age(l.GrantedAt, l.Ending.At), ""
	}
	return []string{l.ID, l.User, l.Queue, l.Host, l.Size.text, strings.Join(l.Devices, ","), lasted, expires, l.state()}
}

func (l leaseView) state() string {
	switch {
	case l.Ending != nil:
		return l.Ending.Cause + ": " + l.Ending.Message
	case l.PreemptAt != nil:
		return "under notice: to be preempted in " + timeLeft(l.PreemptAt)
	}
	return "live"
}

type tokenView struct {
	ID        string     `json:"id"`
	User      string     `json:"user"`
	Groups    []string   `json:"groups"`
	Admin     bool       `json:"admin"`
	ExpiresAt *time.Time `json:"expires_at"`
}

func viewToken(t *api.TokenInfo) tokenView {
	return tokenView{t.GetId(), t.GetUser(), append([]string{}, t.GetGroups()...), t.GetAdmin(), viewTime(t.GetExpiresAt())}
}

func (tokenView) header() []string { return []string{"ID", "USER", "GROUPS", "ADMIN", "EXPIRES"} }

func (t tokenView) row() []string {
	return []string{t.ID, t.User, strings.Join(t.Groups, ","), fmt.Sprint(t.Admin), timeLeft(t.ExpiresAt)}
}
