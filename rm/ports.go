package rm

import (
	"github.com/sluice-scheduler/sluice/internal/resource"
)

// pickPorts chooses free ports for a lease that the node backs.
func (n *node) pickPorts(resource.Vector) []uint32 { return nil }

// holdPorts marks a lease's ports as in use or free. After a restart, it may come before the node's blocks are known.
func (n *node) holdPorts([]uint32, bool) {}
