package fair

// A line is a treap of members by rank, in which each subtree knows the sizes that wait in it.
// So the first member with something that might fit is found without passing over those ahead of it.

// first returns the lowest-ranked member that has one of the open shapes.
func first(tree *member, open uint64) *member {
	if shapesOf(tree)&open == 0 {
		return nil
	}
	for {
		switch {
		case shapesOf(tree.left)&open != 0:
			tree = tree.left
		case tree.shapes&open != 0:
			return tree
		default:
			tree = tree.right
		}
	}
}

func insert(tree, m *member) *member {
	if tree == nil || m.height() > tree.height() {
		m.left, m.right = split(tree, m)
		return m.summarize()
	}
	if m.before(tree) {
		tree.left = insert(tree.left, m)
	} else {
		tree.right = insert(tree.right, m)
	}
	tree.subtreeShapes |= m.shapes
	return tree
}

func remove(tree, m *member) *member {
	switch {
	case tree == m:
		rest := join(m.left, m.right)
		m.left, m.right = nil, nil
		return rest
	case m.before(tree):
		tree.left = remove(tree.left, m)
	default:
		tree.right = remove(tree.right, m)
	}
	return tree.summarize()
}

func split(tree, at *member) (before, after *member) {
	switch {
	case tree == nil:
		return nil, nil
	case tree.before(at):
		tree.right, after = split(tree.right, at)
		return tree.summarize(), after
	default:
		before, tree.left = split(tree.left, at)
		return before, tree.summarize()
	}
}

func join(before, after *member) *member {
	switch {
	case before == nil:
		return after
	case after == nil:
		return before
	case before.height() > after.height():
		before.right = join(before.right, after)
		return before.summarize()
	default:
		after.left = join(before, after.left)
		return after.summarize()
	}
}

func shapesOf(tree *member) uint64 {
	if tree == nil {
		return 0
	}
	return tree.subtreeShapes
}

func (m *member) summarize() *member {
	m.subtreeShapes = m.shapes | shapesOf(m.left) | shapesOf(m.right)
	return m
}

func (m *member) before(o *member) bool {
	return m.rank < o.rank || m.rank == o.rank && m.serial < o.serial
}

// height is the treap's priority. Fibonacci hashing spreads serials evenly with no random source.
func (m *member) height() uint64 { return m.serial * 0x9e3779b97f4a7c15 }
