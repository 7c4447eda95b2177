package main

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/sluice-scheduler/sluice/api"
	"github.com/sluice-scheduler/sluice/internal/resource"
)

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
