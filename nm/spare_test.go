//go:build linux

package nm

import (
	"fmt"
	"os"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/sluice-scheduler/sluice/api"
	"github.com/sluice-scheduler/sluice/internal/resource"
	"github.com/sluice-scheduler/sluice/nm/cgroup/cgrouptest"
)

func TestBusySupplyRenewsCgroupsForLeasesOfOneSize(t *testing.T) {
	s := &groupSupply{container: cgrouptest.New(t), renewedLife: time.Hour}
	version := s.container.Version()
	use := func(mib int64) (dir os.FileInfo, name string) {
		limits := limitsFor(resource.Vector{MilliCPU: 500, MemMiB: mib}, version)
		group, err := s.take(limits)
		check(t, err)
		check(t, group.Set(limits))
		dir, err = os.Stat(group.Dirs()[0])
		check(t, err)
		check(t, s.dispose(group.Group, limits))
		return dir, group.name
	}
	r := &rig{t: t, container: s.container}
	renews := version == 1 && len(r.inContainer("pids.max")) > 0
	first, firstName := use(128)
	other, _ := use(256)
	second, secondName := use(128)
	if os.SameFile(first, second) != renews || os.SameFile(first, other) || firstName == secondName {
		t.Errorf("%s and %s are one: %v, want %v", firstName, secondName, os.SameFile(first, second), renews)
	}
	if check(t, s.close()); len(r.leaseGroups()) > 0 {
		t.Errorf("%v are left", r.leaseGroups())
	}
}

func TestEachLeaseOfABurstIsEnclosedAlone(t *testing.T) {
	r := newRig(t, enforcing)
	size := resource.Vector{MilliCPU: 500, MemMiB: 64}
	scripts := []string{"true", "sleep 600 & echo $!", "true", "tail /dev/zero"}
	groupName, seen := regexp.MustCompile(`lease-\d+`), map[string]bool{}
	for round := range 3 {
		var burst []*execution
		for i, script := range scripts {
			command := shell("grep -m1 lease- /proc/self/cgroup; " + script)
			burst = append(burst, r.grant(fmt.Sprintf("app.%d.%d", round, i), size).start(&api.ExecStart{Command: command, EndsLease: true}))
		}
		for i, e := range burst {
			name := groupName.FindString(e.line())
			if name == "" || seen[name] {
				t.Errorf("a lease is in the cgroup %q, after %v", name, seen)
			}
			seen[name] = true
			switch {
			case strings.HasPrefix(scripts[i], "tail"):
				e.expect(api.Ending_OUT_OF_MEMORY, 137, "64 MiB")
			case strings.HasPrefix(scripts[i], "sleep"):
				r.expectReaped(e.line())
				fallthrough
			default:
				e.output()
			}
		}
		for range burst {
			receive(t, r.ended)
		}
	}
	eventually(t, "only the spare is left", func() bool { return len(r.leaseGroups()) <= len(r.container.Dirs()) })
}
