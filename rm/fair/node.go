package fair

import (
	"slices"

	"github.com/sluice-scheduler/sluice/internal/resource"
)

// Room is what a node can be charged with.
type Room struct {
	// Held is there already, or on its way.
	Held resource.Vector
	// Offered can be added to it.
	Offered resource.Vector
	// Cold means that using the node means starting it.
	Cold bool
}

// Node is a place for leases.
type Node struct {
	// Owner is the caller's.
	Owner any

	names []string
	room  Room
	used  resource.Vector
	// free is what is held and not used; reach is the same with what is offered.
	free, reach     resource.Vector
	inHeld, inReach gridSlot
	gained          bool
}

// AddNode adds a node with no room. An ask may insist on any of its names.
func (s *Scheduler) AddNode(owner any, names ...string) *Node {
	node := &Node{Owner: owner, names: names}
	for _, name := range names {
		s.nodes.byName[name] = append(s.nodes.byName[name], node)
	}
	return node
}

// RemoveNode forgets a node that is charged with nothing.
func (s *Scheduler) RemoveNode(node *Node) {
	s.SetRoom(node, Room{})
	for _, name := range node.names {
		s.nodes.byName[name] = slices.DeleteFunc(s.nodes.byName[name], func(n *Node) bool { return n == node })
		if len(s.nodes.byName[name]) == 0 {
			delete(s.nodes.byName, name)
		}
	}
}

// Named returns the nodes that have a name.
func (s *Scheduler) Named(name string) []*Node { return s.nodes.byName[name] }

// SetRoom replaces a node's room.
func (s *Scheduler) SetRoom(node *Node, room Room) {
	if room == node.room {
		return
	}
	before := node.reach
	node.room = room
	s.nodes.update(node)
	if !node.reach.Fits(before) {
		s.nodes.noteGain(node)
	}
}

// nodeIndex finds room in the order of what it costs: held, then by growing a node, then by starting one.
type nodeIndex struct {
	held, growing, cold grid
	byName              map[string][]*Node
	// gained lists the nodes whose reach has grown since blocked shapes were last tried.
	gained []*Node
}

func newNodeIndex() nodeIndex { return nodeIndex{byName: map[string][]*Node{}} }

func (x *nodeIndex) find(d demand) *Node {
	if d.node != "" {
		return bestOf(x.byName[d.node], d.size)
	}
	for _, g := range [...]*grid{&x.held, &x.growing, &x.cold} {
		if node := g.find(d.size); node != nil {
			return node
		}
	}
	return nil
}

// bestOf returns a node that holds room for size, else one that can grow to it, else nil.
func bestOf(nodes []*Node, size resource.Vector) *Node {
	var growable *Node
	for _, node := range nodes {
		if size.Fits(node.free) {
			return node
		}
		if growable == nil && size.Fits(node.reach) {
			growable = node
		}
	}
	return growable
}

func (x *nodeIndex) update(node *Node) {
	node.free = node.room.Held.Beyond(node.used)
	node.reach = node.free
	x.held.put(&node.inHeld, node, &node.free)
	if node.room.Offered.IsZero() {
		node.inReach.leave()
		return
	}
	node.reach = node.room.Held.Add(node.room.Offered).Beyond(node.used)
	if node.room.Cold && node.used.IsZero() {
		x.cold.put(&node.inReach, node, &node.reach)
	} else {
		x.growing.put(&node.inReach, node, &node.reach)
	}
}

func (x *nodeIndex) noteGain(node *Node) {
	if !node.gained {
		node.gained = true
		x.gained = append(x.gained, node)
	}
}

// takeGained returns a list that is good until the next gain.
func (x *nodeIndex) takeGained() []*Node {
	gained := x.gained
	x.gained = gained[:0]
	for _, node := range gained {
		node.gained = false
	}
	return gained
}
