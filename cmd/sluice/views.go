package main

import (
	"fmt"
	"maps"
	"slices"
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
	// Workers counts the ready ones by pool.
	Workers     map[string]int64 `json:"workers"`
	Load        *loadView        `json:"load"`
	Usable      *resourcesView   `json:"usable"`
	Profile     string           `json:"profile"`
	Outdated    bool             `json:"outdated"`
	Drain       *drainView       `json:"drain"`
	Maintenance *maintenanceView `json:"maintenance"`
}

type drainView struct {
	Reason   string     `json:"reason"`
	Deadline *time.Time `json:"deadline"`
}

type maintenanceView struct {
	Start *time.Time `json:"start"`
	End   *time.Time `json:"end"`
}

type loadView struct {
	Host    resourcesView `json:"host"`
	Leases  resourcesView `json:"leases"`
	Outside resourcesView `json:"outside"`
}

func viewNode(n *api.NodeInfo) nodeView {
	view := nodeView{
		ID: n.GetId(), Host: n.GetHost(), Agent: n.GetAgent(), State: viewEnum(n.GetState()),
		Held: viewResources(n.GetHeld()), Leased: viewResources(n.GetLeased()), Blocks: n.GetBlocks(), Leases: n.GetLeases(),
		Enforcement: n.GetEnforcement(), Problem: n.GetProblem(), Pid: n.GetPid(), Attributes: map[string]string{},
		Workers: map[string]int64{}, Profile: n.GetProfile(), Outdated: n.GetOutdated(),
	}
	if drain := n.GetDrain(); drain != nil {
		view.Drain = &drainView{drain.GetReason(), viewTime(drain.GetDeadline())}
	}
	if window := n.GetMaintenance(); window != nil {
		view.Maintenance = &maintenanceView{viewTime(window.GetStart()), viewTime(window.GetEnd())}
	}
	maps.Copy(view.Attributes, n.GetAttributes())
	for name, ready := range n.GetWorkers() {
		view.Workers[strings.TrimPrefix(name, resource.PoolPrefix)] = ready
	}
	if load := n.GetLoad(); load != nil {
		view.Load = &loadView{viewResources(load.GetHost()), viewResources(load.GetLeases()), viewResources(load.GetOutside())}
	}
	if usable := n.GetUsable(); usable != nil {
		view.Usable = new(viewResources(usable))
	}
	return view
}

func (nodeView) header() []string {
	return []string{"ID", "HOST", "STATE", "HELD", "LEASED", "BLOCKS", "LEASES", "WORKERS", "OUTSIDE", "USABLE", "ENFORCEMENT", "PROFILE", "NOTES"}
}

func (n nodeView) row() []string {
	var workers []string
	for _, pool := range slices.Sorted(maps.Keys(n.Workers)) {
		workers = append(workers, fmt.Sprintf("%s=%d", pool, n.Workers[pool]))
	}
	var outside, usable string
	if n.Load != nil {
		outside = n.Load.Outside.text
	}
	if n.Usable != nil {
		usable = n.Usable.text
	}
	return []string{
		n.ID, n.Host, n.State, n.Held.text, n.Leased.text, fmt.Sprint(n.Blocks), fmt.Sprint(n.Leases),
		strings.Join(workers, ","), outside, usable, n.Enforcement, n.Profile, n.notes(),
	}
}

// notes is what an operator should know of a node's near future.
func (n nodeView) notes() string {
	var notes []string
	if n.Problem != "" {
		notes = append(notes, n.Problem)
	}
	if n.Drain != nil {
		notes = append(notes, fmt.Sprintf("drains within %s: %s", timeLeft(n.Drain.Deadline), n.Drain.Reason))
	}
	if n.Maintenance != nil {
		notes = append(notes, "maintenance in "+timeLeft(n.Maintenance.Start))
	}
	if n.Outdated {
		notes = append(notes, "outdated")
	}
	return strings.Join(notes, "; ")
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
