package integration

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/sluice-scheduler/sluice/api"
)

// On cgroup v2 before Linux 5.18, nothing but the node stops one large read into fresh memory.
func TestLeaseThatOverrunsWhileItsNodeIsHeldUpDiesAlone(t *testing.T) {
	parallel(t)
	needCgroups(t)
	c := startCluster(t)
	leases := c.acquire(c.open(), size(1000, 48), 2)
	bystander, gate := c.sleeper(leases[0]), filepath.Join(sharedDir(t), "gate")
	output, _ := c.sh(leases[1], fmt.Sprintf(`
		(until test -e %s; do sleep 0.1; done; exec dd if=/dev/zero of=/dev/null bs=1G count=1) >/dev/null 2>&1 &
		echo $PPID $! "/sys/fs/cgroup$(sed -n 's/^0:://p' /proc/self/cgroup)/memory.events"`, gate))
	var node, hog int
	var eventsFile string
	must(fmt.Sscan(output, &node, &hog, &eventsFile))(t)

	check(t, syscall.Kill(node, syscall.SIGSTOP))
	resume := func() { _ = syscall.Kill(node, syscall.SIGCONT) } // It may have been destroyed.
	defer resume()
	check(t, os.WriteFile(gate, nil, 0o644))
	eventually(t, func() string {
		events, _ := os.ReadFile(eventsFile) // Only v2 has it.
		stalled := len(events) > 0 && !strings.Contains(string(events), "\nhigh 0\n")
		return unless(stalled || !running(hog), "the kernel has neither stalled nor killed the process")
	})
	resume()
	c.awaitEnding(leases[1], api.Ending_OUT_OF_MEMORY)
	if !running(bystander) {
		t.Error("the other lease's process died too")
	}
}
