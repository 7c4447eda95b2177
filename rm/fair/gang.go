package fair

import "maps"

// muster places a whole gang, or parks it. A gang holds nothing while it waits, so gangs cannot deadlock.
// The one exception is the gang that is gathering, and there is only ever one.
func (s *Scheduler) muster(gang *Ask) {
	var nodes []*Node
	if gang.NextStep().Fits(s.nodes.reach) && s.ceiling.Allows(s.root.used, gang.NextStep()) {
		nodes = s.rehearse(gang)
	}
	if int64(len(nodes)) < gang.wanted {
		s.noteShortage(&gang.wasShort)
		s.park(gang, &s.gangs)
		return
	}
	for _, node := range nodes {
		s.mustered = append(s.mustered, placement{gang, s.place(gang, node)})
	}
	s.noteServed(gang)
}

// rehearse returns a node for each member that fits now, and leaves the books as they were.
func (s *Scheduler) rehearse(gang *Ask) []*Node {
	var nodes []*Node
	round := maps.Clone(gang.App.round)
	for int64(len(nodes)) < gang.wanted {
		node := s.find(gang)
		if node == nil {
			break
		}
		gang.noteSpread(node)
		node.used = node.used.Add(gang.Size)
		s.nodes.update(node)
		nodes = append(nodes, node)
	}
	for _, node := range nodes {
		node.used = node.used.Sub(gang.Size)
		s.nodes.update(node)
	}
	gang.App.round = round
	return nodes
}

// shutOut reports whether a gang could be whole only with nodes that are closed. Gathering would idle the others for nothing.
func (s *Scheduler) shutOut(ask *Ask) bool {
	if !ask.Gang || s.totalGuessed {
		return false
	}
	var fit int64
	closed := false
	for node := range s.allowedNodes(ask) {
		if node.room.Closed {
			closed = true
		} else if fit += timesIn(ask.Size, node.size.Beyond(ask.gatheredOn(node))); fit >= ask.wanted {
			return false
		}
	}
	return closed
}
