//go:build linux

package integration

import (
	"context"
	"fmt"
	"os/exec"
	"runtime"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/prometheus/procfs"

	"github.com/sluice-scheduler/sluice/api"
	"github.com/sluice-scheduler/sluice/client"
	"github.com/sluice-scheduler/sluice/framework/standalone"
)

// These tests load the whole machine, so they do not run beside the others.

func hogCPUs(t *testing.T) (stop func()) {
	var hogs []*exec.Cmd
	stop = sync.OnceFunc(func() {
		for _, hog := range hogs {
			_, _ = hog.Process.Kill(), hog.Wait()
		}
	})
	t.Cleanup(stop)
	for range 2 * runtime.NumCPU() {
		hog := exec.Command("sh", "-c", "while :; do :; done")
		hog.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
		check(t, hog.Start())
		hogs = append(hogs, hog)
	}
	return stop
}

func TestACPUHogKeepsLeasesOffItsHost(t *testing.T) {
	needOwnAgents(t)
	// The agent claims far more than the machine has, so that the ask fits when other programs leave a third of it.
	c := startClusterOn(t, startOuter(t, standalone.Agent{
		Hostname: "agent1", Resources: fmt.Sprintf("cpus:%d;mem:1024", 4*runtime.NumCPU()),
	}), "--load-aware")
	app, stop := c.open(), hogCPUs(t)
	wanted := size(min(int64(runtime.NumCPU())*1300, 99_000), 0)
	ask := app.Ask(client.Request{Size: wanted})
	eventually(t, func() string {
		why := must(ask.Why(c.ctx))(t)
		return unless(why.GetCause() == api.AskWaiting_HOST_BUSY && strings.Contains(why.GetReason(), "agent1, but other work there uses"),
			"the ask waits with %v, and the nodes are %v", why, c.nodes())
	})
	c.acquire(c.open(), size(0, 64), 1)
	eventually(t, func() string {
		node := c.nodes()[0]
		return unless(node.GetHeld().GetMilliCpu() == 0 && node.GetUsable().GetMilliCpu() < wanted.MilliCPU, "the node is %v", node)
	})

	stop()
	// Others may keep the machine busy, and the ask waiting. It must not wait once the node has said otherwise.
	for began := time.Now(); c.nodes()[0].GetUsable().GetMilliCpu() < 2*wanted.MilliCPU && c.status().GetWaiting() > 0; time.Sleep(100 * time.Millisecond) {
		if time.Since(began) > patience/4 {
			t.Logf("the machine stays busy: %v", c.nodes()[0].GetLoad())
			return
		}
	}
	must(ask.Next(c.ctx))(t)
}

func availableMiB() int64 {
	proc, _ := procfs.NewDefaultFS() // Without it, no test would have got here.
	memory, _ := proc.Meminfo()
	return int64(*memory.MemAvailableBytes >> 20)
}

// hogMemory takes and gives back memory to keep the available near a level, whatever others do, until ctx ends.
func hogMemory(ctx context.Context, levelMiB, mostMiB int64) {
	const chunkMiB = 8
	var chunks [][]byte
	for ctx.Err() == nil || len(chunks) > 0 {
		switch spare := availableMiB() - levelMiB; {
		case len(chunks) > 0 && (ctx.Err() != nil || spare < -2*chunkMiB):
			_ = syscall.Munmap(chunks[0]) // It was mapped.
			chunks = chunks[1:]
		case spare > 0 && int64(len(chunks))*chunkMiB < mostMiB:
			if chunk, err := syscall.Mmap(-1, 0, chunkMiB<<20, syscall.PROT_WRITE, syscall.MAP_ANON|syscall.MAP_PRIVATE|syscall.MAP_POPULATE); err == nil {
				chunks = append(chunks, chunk)
			}
		default:
			time.Sleep(5 * time.Millisecond)
		}
	}
}

func TestAMemoryHogEvictsTheNewestLeaseOverItsShare(t *testing.T) {
	needOwnAgents(t)
	// The leases use three units, and the hog the rest. It can give that back to a compiler that starts meanwhile, and so spare the other leases.
	available := availableMiB()
	unit := min(available/40, 192)
	reserve := available - 20*unit
	c := startClusterOn(t, startOuter(t, standalone.Agent{
		Hostname: "agent1", Resources: fmt.Sprintf("cpus:4;mem:%d", 16*unit+96),
	}), "--load-aware", "--memory-reserve", fmt.Sprint(reserve))
	greedy, modest := c.openSpec(c.Client, client.AppSpec{Queue: "greedy"}), c.openSpec(c.Client, client.AppSpec{Queue: "modest"})
	c.acquire(modest, size(0, 16), 1)[0].Release()
	// The node goes on measuring under a manager that does not care, and grants CPU however busy the machine is.
	aware := c.flags
	restart := func(flags []string) {
		c.serve.stop(syscall.SIGTERM)
		c.flags = flags
		c.start()
	}
	restart(aware[:len(aware)-3])
	fill := func(app *client.App, units int64) (*client.Lease, int) {
		lease := c.acquire(app, size(1000, units*unit), 1)[0]
		// Once dd has written anything, its buffer is full.
		c.sh(lease, fmt.Sprintf("(dd if=/dev/zero bs=%dM count=1 | { head -c1; sleep 600; } &) 2>/dev/null | head -c1", unit))
		return lease, c.sleeper(lease)
	}
	older, _ := fill(greedy, 5)
	victim, pid := fill(greedy, 5)
	empty := c.acquire(greedy, size(0, unit), 1)[0]
	newest, _ := fill(modest, 2)
	restart(aware)

	ctx, stop := context.WithCancel(c.ctx)
	var hog sync.WaitGroup
	hog.Go(func() { hogMemory(ctx, reserve-unit/3, 30*unit) })
	defer hog.Wait()
	defer stop()
	ending := c.awaitEnding(victim, api.Ending_PREEMPTED)
	stop()
	if !strings.Contains(ending.GetMessage(), "agent1 ran short of memory") {
		t.Errorf("the ending is %v", ending)
	}
	awaitDeath(t, pid)
	eventually(t, func() string { return unless(c.nodes()[0].GetUsable().GetMemMib() > 0, "the node is %v", c.nodes()[0]) })
	for _, lease := range []*client.Lease{older, empty, newest} {
		if lease.Ending() != nil {
			t.Errorf("a lease that should have stayed ended with %v", lease.Ending())
		}
		lease.Release()
	}
	c.acquire(modest, size(0, 16), 1)
}
