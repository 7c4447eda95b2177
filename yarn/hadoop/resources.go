package hadoop

import (
	"fmt"
	"math"

	"github.com/sluice-scheduler/sluice/api"
	"github.com/sluice-scheduler/sluice/internal/resource"
)

// Hadoop's names for resources.
const (
	memoryName = "memory-mb"
	vcoresName = "vcores"
	gpusName   = "yarn.io/gpu"
)

// leastContainer is what a smaller request is raised to. It is ample for the launcher and a shell.
var leastContainer = resource.Vector{MilliCPU: 1000, MemMiB: 64}

// Size returns the lease that a container of these resources is. Other types are the Mesos scalars of the same names.
func (x *ResourceProto) Size() (resource.Vector, error) {
	size := &api.Resources{MilliCpu: 1000 * int64(x.GetVirtualCores()), MemMib: x.GetMemory(), Counts: map[string]int64{}}
	for _, other := range x.GetResourceValueMap() {
		switch name := other.GetKey(); {
		case name == memoryName || name == vcoresName || other.GetValue() == 0:
		case name == gpusName:
			size.Counts[resource.GPUs] = other.GetValue()
		default:
			size.Counts[name] = other.GetValue()
		}
	}
	if err := resource.Check(size); err != nil {
		return resource.Vector{}, fmt.Errorf("the container's resources: %w", err)
	}
	return resource.FromProto(size).Max(leastContainer), nil
}

// ResourceOf rounds CPU down to whole cores.
func ResourceOf(size resource.Vector) *ResourceProto {
	// Hadoop 2 reads memory as 32 bits.
	r := &ResourceProto{Memory: new(min(size.MemMiB, math.MaxInt32)), VirtualCores: new(int32(min(size.MilliCPU/1000, math.MaxInt32)))}
	for name, amount := range size.Counts {
		if name == resource.GPUs {
			name = gpusName
		}
		r.ResourceValueMap = append(r.ResourceValueMap, &ResourceInformationProto{Key: &name, Value: &amount})
	}
	return r
}
