// Package fair decides whose ask is served next, and on which node: weighted dominant resource
// fairness over nested queues. It is a state machine with no clock, lock or I/O.
//
// A placement costs a walk down the queue tree and a look-up in an index of free room. Neither
// grows with the number of nodes, apps or asks by more than a logarithm.
package fair

import "github.com/sluice-scheduler/sluice/internal/resource"

// Scheduler holds the queues, their asks and the nodes.
type Scheduler struct {
	root   *Queue
	queues map[string]*Queue
	// total is what shares are taken of.
	total  resource.Vector
	nodes  nodeIndex
	shapes shapeTable
	// serial numbers the members, so that ties go to the oldest.
	serial  uint64
	waiting int64
}

// New returns a scheduler with only the root queue.
func New() *Scheduler {
	s := &Scheduler{nodes: newNodeIndex(), shapes: newShapeTable()}
	s.root = &Queue{Path: rootName, pinned: true}
	s.root.weight = 1
	s.queues = map[string]*Queue{rootName: s.root}
	return s
}

// SetTotal sets the amount that dominant shares are taken of.
func (s *Scheduler) SetTotal(total resource.Vector) {
	if total != s.total {
		s.total = total
		s.root.rerank(total)
	}
}

// Waiting returns how many leases are wanted and not placed.
func (s *Scheduler) Waiting() int64 { return s.waiting }

// Next places one lease for the ask that is most owed one and fits somewhere, and charges it.
// It returns nil when nothing that waits fits.
func (s *Scheduler) Next() (*Ask, *Node) {
	s.wake()
	for {
		ask := s.root.firstAsk(s.shapes.open)
		if ask == nil {
			return nil, nil
		}
		if !ask.shape.blocked {
			if node := s.nodes.find(ask.shape.demand); node != nil {
				s.take(ask, node)
				return ask, node
			}
			s.shapes.block(ask.shape)
		}
		if ask.shape.bit == sharedBit {
			s.park(ask)
		}
	}
}

// TakeShortage reports whether, since the last call, a size was asked for that nothing else
// was waiting for and that did not fit. Offers that were turned down before may suit it.
func (s *Scheduler) TakeShortage() bool {
	shortage := s.shapes.shortage
	s.shapes.shortage = false
	return shortage
}

// Charge books a lease that Next did not place, such as one found after a restart.
func (s *Scheduler) Charge(app *App, node *Node, size resource.Vector) {
	node.used = node.used.Add(size)
	s.nodes.update(node)
	app.charge(size, s.total)
}

// Release takes a lease off the books.
func (s *Scheduler) Release(app *App, node *Node, size resource.Vector) {
	s.Charge(app, node, resource.Vector{}.Sub(size))
	s.nodes.noteGain(node)
}

func (s *Scheduler) take(ask *Ask, node *Node) {
	s.setWanted(ask, ask.wanted-1)
	s.Charge(ask.App, node, ask.Size)
}

func (s *Scheduler) enrol(m, parent *member) {
	s.serial++
	m.parent, m.serial, m.weight = parent, s.serial, 1
}
