package standalone

import (
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	mesos "github.com/mesos/mesos-go/api/v1/lib"
	"github.com/mesos/mesos-go/api/v1/lib/executor"

	"github.com/sluice-scheduler/sluice/nm/cgroup"
	"github.com/sluice-scheduler/sluice/nm/cgroup/cgrouptest"
)

// checkInterval is short enough that no other timer of the cluster's fires in these tests.
const checkInterval = time.Millisecond

func TestDiskOfOneTaskIsTheQuotaOfTheWholeSandbox(t *testing.T) {
	tc := startCluster(t, Config{Agents: []Agent{{
		Hostname: "a", Resources: "cpus:4;mem:1024;disk:100", Isolators: Isolators{DiskQuota: true, Interval: checkInterval},
	}}})
	s := tc.join("p", frameworkInfo("r"))
	e, _ := s.run(placeholder("plain", "cpus:1"))
	check(t, os.WriteFile(filepath.Join(e.env["MESOS_SANDBOX"], "file"), make([]byte, 2<<20), 0o600))
	hold := func(id, resources string) {
		s.launch(s.revive(), placeholder(id, resources))
		e.next(executor.Event_LAUNCH)
		tc.clock.advance(checkInterval)
	}
	hold("enough", "disk:3")
	e.report("enough", mesos.TASK_FINISHED)
	s.update("enough", mesos.TASK_FINISHED)
	// With its last disk, the container has lost its quota.
	hold("other", "cpus:1")
	e.report("other", mesos.TASK_FINISHED)
	s.update("other", mesos.TASK_FINISHED)

	hold("small", "disk:1")
	message := s.lostExecutor("plain", mesos.TASK_FAILED, mesos.REASON_CONTAINER_LIMITATION_DISK)
	equal(t, message+" names the quota", strings.Contains(message, "exceeds quota"), true)
}

// listenIn starts a process in a cgroup, with a socket that listens.
func listenIn(t *testing.T, group *cgroup.Group, listener net.Listener) {
	socket, err := listener.(*net.TCPListener).File()
	check(t, err)
	defer socket.Close()
	holder := exec.Command("sleep", "600")
	holder.ExtraFiles = []*os.File{socket}
	check(t, group.Start(holder))
	go func() { _ = holder.Wait() }() // The end of the container kills it.
}

func TestUnallocatedPortEndsTheContainerUnlessItIsInAChildCgroup(t *testing.T) {
	parent := cgrouptest.New(t)
	if parent.Version() != 1 {
		t.Skip("the network/ports isolator works only on cgroup v1")
	}
	allocated, allocatedPort, err := listenOnLoopback()
	check(t, err)
	defer allocated.Close()
	other, otherPort, err := listenOnLoopback()
	check(t, err)
	defer other.Close()
	ports := fmt.Sprintf("ports:[%d-%[1]d]", allocatedPort)
	tc := startCluster(t, Config{Cgroups: parent, Agents: []Agent{{
		Hostname: "a", Resources: "cpus:4;mem:1024;" + ports, Isolators: Isolators{Ports: true, Interval: checkInterval},
	}}})
	s := tc.join("p", frameworkInfo("r"))
	e, _ := s.run(placeholder("t", "cpus:1;"+ports))
	tc.mu.Lock()
	group := tc.agents[0].containers[containerKey{e.env["MESOS_FRAMEWORK_ID"], "e"}].group
	tc.mu.Unlock()
	child, err := group.Child("child")
	check(t, err)

	listenIn(t, group, allocated)
	listenIn(t, child, other)
	tc.clock.advance(checkInterval)
	e.report("t", mesos.TASK_RUNNING)
	s.update("t", mesos.TASK_RUNNING)

	listenIn(t, group, other)
	tc.clock.advance(checkInterval)
	message := s.lostExecutor("t", mesos.TASK_FAILED, mesos.REASON_CONTAINER_LIMITATION)
	equal(t, message+" names the port", strings.Contains(message, fmt.Sprint("[", otherPort, "-")), true)
}
