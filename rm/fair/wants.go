package fair

// Wants reports whether any waiting ask needs some of a named count.
func (s *Scheduler) Wants(count string) bool {
	for size := range s.sizes.byVector {
		if size.Get(count) > 0 {
			return true
		}
	}
	for stock := range s.wantedStocks {
		for ask := range stock.takers {
			if ask.Size.Get(count) > 0 {
				return true
			}
		}
	}
	return false
}
