//go:build linux

package nm

import (
	"errors"
	"os"
	"slices"
	"time"

	"github.com/prometheus/procfs"

	"github.com/sluice-scheduler/sluice/internal/resource"
	"github.com/sluice-scheduler/sluice/nm/cgroup"
	"github.com/sluice-scheduler/sluice/nm/children"
	"github.com/sluice-scheduler/sluice/nm/load"
)

// clockTick is the unit of a process's times. It is the same on every architecture that Go runs Linux on.
const clockTick = 10 * time.Millisecond

// meter reads what the host and the leases use. The node's own small use counts with the leases'.
type meter struct {
	// container is nil if the node does not enforce.
	container *cgroup.Group
	// guests has the CPU time of each attached thread at the last reading, and guestTime what such threads have spent here.
	guests    map[int]time.Duration
	guestTime time.Duration
}

// begin takes the first figure, over three ticks of the kernel's counters.
func (m *meter) begin() (*load.Estimator, error) {
	const glances, gap = 6, 5 * time.Millisecond
	first, err := m.sample()
	if err != nil {
		return nil, err
	}
	runnable := make([]int, glances)
	for i := range runnable {
		time.Sleep(gap)
		if stat, err := procRoot.Stat(); err == nil {
			runnable[i] = max(int(stat.ProcessesRunning)-1, 0)
		}
	}
	slices.Sort(runnable)
	second, err := m.sample()
	return load.NewEstimator(first, second, runnable[glances/2-1]), err
}

func (m *meter) sample() (load.Sample, error) {
	s := load.Sample{LeasesCPU: m.leasesCPU(), At: time.Now()}
	stat, statErr := procRoot.Stat()
	if m.container != nil {
		s.LeasesMiB = m.container.Memory() >> 20
	} else {
		s.LeasesMiB = memoryOf(append(children.Descendants(), os.Getpid())) >> 20
	}
	memory, memoryErr := procRoot.Meminfo()
	if err := errors.Join(statErr, memoryErr); err != nil {
		return s, err
	}
	if memory.MemTotalBytes == nil || memory.MemAvailableBytes == nil {
		return s, errors.New("/proc/meminfo lacks MemTotal or MemAvailable")
	}
	s.Host = resource.Vector{MilliCPU: int64(len(stat.CPU)) * 1000, MemMiB: int64(*memory.MemTotalBytes >> 20)}
	s.AvailableMiB = int64(*memory.MemAvailableBytes >> 20)
	// A lease could have had the time spent waiting for a disk, and not what a hypervisor stole. Guests' is part of User.
	t := stat.CPUTotal
	s.Busy, s.Idle = t.User+t.Nice+t.System+t.IRQ+t.SoftIRQ+t.Steal, t.Idle+t.Iowait
	return s, nil
}

// leasesCPU returns a running total. Where no cgroup keeps one, the processes do: the time of each that ends
// passes to its parent, and this process adopts every orphan.
func (m *meter) leasesCPU() time.Duration {
	if m.container != nil {
		if spent, counted := m.container.CPUTime(); counted {
			return spent
		}
	}
	var spent time.Duration
	ours := map[int]bool{}
	for _, pid := range append([]int{os.Getpid()}, children.Descendants()...) {
		ours[pid] = true
		if stat, err := statOf(procRoot.Proc(pid)); err == nil {
			spent += timeWithChildren(stat)
		}
	}
	if m.container != nil {
		m.countGuests(m.container.ThreadsBut(ours))
	}
	return spent + m.guestTime
}

// countGuests adds the time of the threads that were attached at both the last reading and this one.
func (m *meter) countGuests(threads []int) {
	before := m.guests
	m.guests = make(map[int]time.Duration, len(threads))
	for _, tid := range threads {
		if stat, err := statOf(procRoot.Thread(tid, tid)); err == nil {
			m.guests[tid] = time.Duration(stat.UTime+stat.STime) * clockTick
			if was, seen := before[tid]; seen {
				m.guestTime += max(m.guests[tid]-was, 0)
			}
		}
	}
}

// timeWithChildren is the CPU time of a process and of the children that it has reaped.
func timeWithChildren(stat procfs.ProcStat) time.Duration {
	return (time.Duration(stat.UTime+stat.STime) + time.Duration(stat.CUTime+stat.CSTime)) * clockTick
}

func statOf(process procfs.Proc, err error) (procfs.ProcStat, error) {
	if err != nil {
		return procfs.ProcStat{}, err
	}
	return process.Stat()
}

// memoryOf sums the resident bytes of some processes that no file backs.
func memoryOf(pids []int) (bytes int64) {
	for _, pid := range pids {
		status, _ := statusOf(pid) // One that has just ended has none.
		bytes += int64(status.RssAnon + status.RssShmem)
	}
	return bytes
}

// procRoot cannot fail on a node, which has listed its own descriptors there.
var procRoot, _ = procfs.NewDefaultFS()
