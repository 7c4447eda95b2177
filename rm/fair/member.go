package fair

import "github.com/sluice-scheduler/sluice/internal/resource"

// lastResort ranks a member of weight zero behind any that has a weight.
const lastResort = 1e12

// member is a queue, an app or an ask, as its parent sees it: a place in a line.
type member struct {
	parent *member
	// line holds exactly the children whose shapes are not zero.
	line *member
	// ask is set in an ask's member, whose rank and shapes are set directly.
	ask *Ask

	used   resource.Vector
	weight float64
	// rank and serial order a line, the lowest first. They do not change while the member is in it.
	rank   float64
	serial uint64
	// shapes has the bit of every shape that waits at or beneath this member.
	shapes uint64

	// The member's node in its parent's line. subtreeShapes is the union over this member, left and right.
	left, right   *member
	subtreeShapes uint64
}

// firstAsk follows the fairest path to an ask whose shape is open.
func (m *member) firstAsk(open uint64) *Ask {
	for m != nil && m.ask == nil {
		m = first(m.line, open)
	}
	if m == nil {
		return nil
	}
	return m.ask
}

func (m *member) charge(size, total resource.Vector) {
	for ; m != nil; m = m.parent {
		m.used = m.used.Add(size)
		m.refresh(total)
	}
}

// refresh moves a queue or app to where its use and its children now put it.
func (m *member) refresh(total resource.Vector) {
	shapes := shapesOf(m.line)
	if shapes != 0 || m.shapes != 0 {
		m.move(m.fairRank(total), shapes)
	}
}

// propagate tells the ancestors that the shapes waiting in m's line may have changed.
func (m *member) propagate(total resource.Vector) {
	for ; m != nil && m.shapes != shapesOf(m.line); m = m.parent {
		m.refresh(total)
	}
}

func (m *member) move(rank float64, shapes uint64) {
	if m.parent != nil && m.shapes != 0 {
		m.parent.line = remove(m.parent.line, m)
	}
	m.rank, m.shapes = rank, shapes
	if m.parent != nil && shapes != 0 {
		m.parent.line = insert(m.parent.line, m)
	}
}

func (m *member) fairRank(total resource.Vector) float64 {
	share := m.used.DominantShare(total)
	if m.weight == 0 {
		return lastResort * (1 + share)
	}
	return share / m.weight
}

// rerank reorders everything that waits beneath m for a new total.
func (m *member) rerank(total resource.Vector) {
	for _, child := range appendLine(nil, m.line) {
		if child.ask == nil {
			child.rerank(total)
			child.refresh(total)
		}
	}
}
