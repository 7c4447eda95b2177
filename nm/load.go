//go:build linux

package nm

import "github.com/sluice-scheduler/sluice/api"

// loadWatch measures the host until the node stops.
type loadWatch struct{ current *api.Load }

func (n *Node) watchLoad() *loadWatch { return nil }

// latest needs the node's lock.
func (w *loadWatch) latest() *api.Load {
	if w == nil {
		return nil
	}
	return w.current
}
