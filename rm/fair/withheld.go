package fair

// KeptOut returns the nodes whose withheld room an ask could use, if it would fit with that room and does not without.
func (s *Scheduler) KeptOut(ask *Ask) (nodes []*Node) {
	needed := int64(1)
	if ask.Gang {
		needed = ask.wanted
	}
	var fit, wouldFit int64
	for node := range s.allowedNodes(ask) {
		room := node.room.gettable()
		with, without := timesIn(ask.Size, room.Add(node.room.Withheld).Beyond(node.used)), timesIn(ask.Size, room.Beyond(node.used))
		if fit, wouldFit = fit+without, wouldFit+with; with > without {
			nodes = append(nodes, node)
		}
	}
	if fit >= needed || wouldFit < needed {
		return nil
	}
	return nodes
}
