package fair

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
