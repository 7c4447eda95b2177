package fair

import "github.com/sluice-scheduler/sluice/internal/resource"

// sharedBit stands for every shape that has no bit of its own. It is always open.
const sharedBit = 1 << 63

// demand is all that decides whether an ask fits a node.
type demand struct {
	size resource.Vector
	node string
}

// shape is what the waiting asks with one demand have in common. When one of them fits nowhere,
// none does, and closing the shape's bit hides them all at no cost.
type shape struct {
	demand demand
	bit    uint64
	asks   int
	// blocked means that no node had room, and none has gained enough since.
	blocked    bool
	blockedAt  int
	wasBlocked bool
	// parked holds the asks taken out of line while a shape with the shared bit is blocked.
	parked map[*Ask]struct{}
}

type shapeTable struct {
	byDemand map[demand]*shape
	// blocked lists the blocked shapes by the node name that they need, or under "".
	blocked map[string][]*shape
	// open has the bits of the shapes that are not blocked, and spare those that no shape has.
	open, spare uint64
	shortage    bool
}

func newShapeTable() shapeTable {
	return shapeTable{
		byDemand: map[demand]*shape{},
		blocked:  map[string][]*shape{},
		open:     ^uint64(0),
		spare:    sharedBit - 1,
	}
}

func (t *shapeTable) acquire(d demand) *shape {
	sh := t.byDemand[d]
	if sh == nil {
		sh = &shape{demand: d, bit: sharedBit}
		// There can be a shape for every host, so those leave the bits to the rest.
		if d.node == "" && t.spare != 0 {
			sh.bit = t.spare & -t.spare
			t.spare &^= sh.bit
		}
		t.byDemand[d] = sh
	}
	sh.asks++
	return sh
}

func (t *shapeTable) release(ask *Ask) {
	sh := ask.shape
	delete(sh.parked, ask)
	if sh.asks--; sh.asks > 0 {
		return
	}
	if sh.blocked {
		t.unblock(sh)
	}
	t.spare |= sh.bit &^ sharedBit
	delete(t.byDemand, sh.demand)
}

func (t *shapeTable) block(sh *shape) {
	t.shortage = t.shortage || !sh.wasBlocked
	sh.blocked, sh.wasBlocked, sh.blockedAt = true, true, len(t.blocked[sh.demand.node])
	t.blocked[sh.demand.node] = append(t.blocked[sh.demand.node], sh)
	t.open = t.open&^sh.bit | sharedBit
}

func (t *shapeTable) unblock(sh *shape) {
	sh.blocked = false
	t.open |= sh.bit
	list := t.blocked[sh.demand.node]
	last := len(list) - 1
	list[sh.blockedAt] = list[last]
	list[last].blockedAt = sh.blockedAt
	if last == 0 {
		delete(t.blocked, sh.demand.node)
	} else {
		t.blocked[sh.demand.node] = list[:last]
	}
}
