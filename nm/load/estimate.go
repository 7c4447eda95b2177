// Package load works out how much of a host is used by others than Sluice's leases, and what that leaves.
// It has no clock, lock or I/O.
package load

import (
	"cmp"

	"github.com/sluice-scheduler/sluice/api"
	"github.com/sluice-scheduler/sluice/internal/resource"
)

// Estimate is an api.Load. Leases and Outside are each within Host.
type Estimate struct{ Host, Leases, Outside resource.Vector }

// FromProto converts a node's report.
func FromProto(l *api.Load) Estimate {
	return Estimate{resource.FromProto(l.GetHost()), resource.FromProto(l.GetLeases()), resource.FromProto(l.GetOutside())}
}

// Proto converts e for a report.
func (e Estimate) Proto() *api.Load {
	return &api.Load{Host: e.Host.Proto(), Leases: e.Leases.Proto(), Outside: e.Outside.Proto()}
}

// AvailableMiB returns the memory that nobody uses.
func (e Estimate) AvailableMiB() int64 { return e.Host.Beyond(e.Leases.Add(e.Outside)).MemMiB }

// ReserveMiB returns the memory that should stay available: the operator's figure, unless that is zero.
func (e Estimate) ReserveMiB(chosen int64) int64 {
	return cmp.Or(chosen, min(max(e.Host.MemMiB/50, 128), 2048))
}

// Left returns what outside work leaves of the host. Less than a tenth of its CPU is noise, or no host could be leased whole.
func (e Estimate) Left() resource.Vector {
	if e.Outside.MilliCPU < e.Host.MilliCPU/10 {
		e.Outside.MilliCPU = 0
	}
	return e.Host.Beyond(e.Outside)
}

// Usable returns the most that may be leased on an agent of some size. One that claims more than its host has keeps that ratio.
func (e Estimate) Usable(agent resource.Vector) resource.Vector {
	scale := func(left, host, claimed int64) int64 {
		if claimed <= host || host <= 0 {
			return left
		}
		return int64(float64(left) / float64(host) * float64(claimed))
	}
	left := e.Left()
	return resource.Vector{
		MilliCPU: scale(left.MilliCPU, e.Host.MilliCPU, agent.MilliCPU), MemMiB: scale(left.MemMiB, e.Host.MemMiB, agent.MemMiB),
	}
}

// Differs reports whether e is worth telling a manager that was last told old.
func (e Estimate) Differs(old Estimate, reserveMiB int64) bool {
	// What decides placements is kept closer than what is only shown.
	fine := resource.Vector{MilliCPU: e.Host.MilliCPU / 50, MemMiB: e.Host.MemMiB / 200}
	coarse := resource.Vector{MilliCPU: e.Host.MilliCPU / 20, MemMiB: e.Host.MemMiB / 100}
	near := func(a, b, within resource.Vector) bool { return a.Max(b).Sub(a.Min(b)).Fits(within) }
	return e.Host != old.Host || (e.AvailableMiB() < reserveMiB) != (old.AvailableMiB() < reserveMiB) ||
		!near(e.Left(), old.Left(), fine) || !near(e.Outside, old.Outside, coarse) || !near(e.Leases, old.Leases, coarse)
}
