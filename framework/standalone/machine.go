package standalone

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"runtime"
	"slices"

	mesos "github.com/mesos/mesos-go/api/v1/lib"
	"github.com/prometheus/procfs"
)

const defaultPortCount = 32

// withMachineDefaults adds cpus, mem and ports where an agent's description leaves them out.
func withMachineDefaults(resources []mesos.Resource, ports *portFinder) ([]mesos.Resource, error) {
	lacks := func(name string) bool {
		return !slices.ContainsFunc(resources, func(r mesos.Resource) bool { return r.Name == name })
	}
	if lacks("cpus") {
		resources = append(resources, scalarResource("cpus", float64(runtime.NumCPU())))
	}
	if lacks("mem") {
		mib, err := MachineMemoryMiB()
		if err != nil {
			return nil, fmt.Errorf("mem is not given, and the machine's is unknown: %w", err)
		}
		// Like Mesos, leave the system 1 GiB, or half of a small machine.
		resources = append(resources, scalarResource("mem", max(mib-1024, mib/2)))
	}
	if lacks("ports") {
		free, err := ports.find(defaultPortCount)
		if err != nil {
			return nil, fmt.Errorf("finding free ports: %w", err)
		}
		resources = append(resources, mesos.Resource{Name: "ports", Type: mesos.RANGES.Enum(), Ranges: &mesos.Value_Ranges{Range: free}})
	}
	return resources, nil
}

// MachineMemoryMiB returns all that this machine has.
func MachineMemoryMiB() (float64, error) {
	proc, err := procfs.NewDefaultFS()
	if err != nil {
		return 0, err
	}
	info, err := proc.Meminfo()
	if err != nil || info.MemTotal == nil {
		return 0, cmp.Or(err, errors.New("/proc/meminfo has no total"))
	}
	return float64(*info.MemTotal >> 10), nil
}

func scalarResource(name string, value float64) mesos.Resource {
	return mesos.Resource{Name: name, Type: mesos.SCALAR.Enum(), Scalar: &mesos.Value_Scalar{Value: value}}
}

// portFinder asks the kernel for free ports, and holds them until release so that no two agents get the same one.
type portFinder struct{ held []net.Listener }

func (f *portFinder) find(count int) (mesos.Ranges, error) {
	var ports []uint64
	for range count {
		listener, port, err := listenOnLoopback()
		if err != nil {
			return nil, err
		}
		f.held = append(f.held, listener)
		ports = append(ports, uint64(port))
	}
	return mesos.NewRanges(ports...), nil
}

func (f *portFinder) release() {
	for _, listener := range f.held {
		_ = listener.Close() // nothing was accepted, so nothing can be lost
	}
}
