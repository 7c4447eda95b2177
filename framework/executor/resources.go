//go:build linux

package executor

import (
	"math"

	mesos "github.com/mesos/mesos-go/api/v1/lib"

	"github.com/sluice-scheduler/sluice/internal/resource"
)

// sizeOf sums a task's scalars. Mesos counts them all in thousandths, and Sluice only CPUs.
func sizeOf(resources []mesos.Resource) resource.Vector {
	thousandths := map[string]int64{}
	for i := range resources {
		thousandths[resources[i].GetName()] += int64(math.Round(resources[i].GetScalar().GetValue() * 1000))
	}
	var size resource.Vector
	for name, amount := range thousandths {
		if name != resource.CPUs {
			amount /= 1000
		}
		size = size.Add(resource.Of(name, amount))
	}
	return size
}

func portsOf(resources []mesos.Resource) (ports []uint32) {
	for i := range resources {
		if resources[i].GetName() != resource.Ports {
			continue
		}
		for _, span := range resources[i].GetRanges().GetRange() {
			for port := span.Begin; port <= min(span.End, math.MaxUint16); port++ {
				ports = append(ports, uint32(port))
			}
		}
	}
	return ports
}
