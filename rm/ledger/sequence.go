package ledger

import (
	"iter"
	"math"
	"slices"
	"sort"
)

// chunkSize bounds the work of one removal.
const chunkSize = 4096

// sequence keeps values in the order of their serials, and can be read a page at a time while it changes.
//
// Removing a value does not look for its entry. The value's serial changes, which makes the entry stale, and now and
// then one chunk is swept of those.
type sequence[T any] struct {
	chunks   [][]entry[T]
	serialOf func(T) uint64
	// size counts the values, and removals those removed since the last sweep.
	size, removals, nextSweep int
}

type entry[T any] struct {
	serial uint64
	value  T
}

func (s *sequence[T]) isStale(e entry[T]) bool { return s.serialOf(e.value) != e.serial }

// add takes a serial above all before it.
func (s *sequence[T]) add(serial uint64, value T) {
	if len(s.chunks) == 0 || len(s.chunks[len(s.chunks)-1]) >= chunkSize {
		s.chunks = append(s.chunks, nil)
	}
	last := &s.chunks[len(s.chunks)-1]
	*last = append(*last, entry[T]{serial, value})
	s.size++
}

// removed follows the change of one value's serial.
func (s *sequence[T]) removed() {
	s.size--
	s.removals++
	switch {
	case s.size == 0:
		s.chunks, s.removals = nil, 0
	case s.removals > min(s.size, chunkSize/4):
		s.sweep()
	}
}

func (s *sequence[T]) sweep() {
	s.removals = 0
	at := s.nextSweep % len(s.chunks)
	chunk := slices.DeleteFunc(s.chunks[at], s.isStale)
	if at > 0 && len(s.chunks[at-1])+len(chunk) <= chunkSize {
		s.chunks[at-1] = append(s.chunks[at-1], chunk...)
		chunk = nil
	}
	if len(chunk) == 0 {
		s.chunks, s.nextSweep = slices.Delete(s.chunks, at, at+1), at
		return
	}
	if cap(chunk) > 4*len(chunk) {
		chunk = slices.Clone(chunk)
	}
	s.chunks[at], s.nextSweep = chunk, at+1
}

// Page asks for part of a list, and says how far that has come.
type Page struct {
	// After is the serial to go on from. It is zero at the start, and again once the list has been read to its end.
	After uint64
	// Backward reads from the highest serial down.
	Backward bool
	// Effort is how many entries may be looked at, and Room how many may be returned.
	Effort, Room int
	// Full is set once an entry has been met for which there is no room.
	Full bool
}

func (s *sequence[T]) scan(page *Page, keep func(T) bool) (values []T) {
	effort := page.Effort
	for e := range s.entries(page.After, page.Backward) {
		if effort == 0 {
			return values
		}
		effort--
		if !s.isStale(e) && keep(e.value) {
			if page.Room == 0 {
				page.Full = true
				return values
			}
			page.Room--
			values = append(values, e.value)
		}
		page.After = e.serial
	}
	page.After = 0
	return values
}

// entries goes on from a serial, in either direction, or starts at that direction's beginning if the serial is zero.
func (s *sequence[T]) entries(after uint64, backward bool) iter.Seq[entry[T]] {
	return func(yield func(entry[T]) bool) {
		if backward {
			// Zero wraps around to the highest serial of all.
			chunk, at := s.firstAbove(after - 1)
			for i := min(chunk, len(s.chunks)-1); i >= 0; i-- {
				entries := s.chunks[i]
				if i == chunk {
					entries = entries[:at]
				}
				for _, e := range slices.Backward(entries) {
					if !yield(e) {
						return
					}
				}
			}
			return
		}
		chunk, at := s.firstAbove(after)
		for _, entries := range s.chunks[chunk:] {
			for _, e := range entries[at:] {
				if !yield(e) {
					return
				}
			}
			at = 0
		}
	}
}

// firstAbove finds the first entry with a higher serial. If there is none, chunk is past the last.
func (s *sequence[T]) firstAbove(serial uint64) (chunk, at int) {
	chunk = sort.Search(len(s.chunks), func(i int) bool { return s.chunks[i][len(s.chunks[i])-1].serial > serial })
	if chunk < len(s.chunks) {
		at = sort.Search(len(s.chunks[chunk]), func(i int) bool { return s.chunks[chunk][i].serial > serial })
	}
	return chunk, at
}

// Whole returns a page that takes in a whole list.
func Whole() *Page { return &Page{Effort: math.MaxInt, Room: math.MaxInt} }

// table is a sequence that can also be searched by id.
type table[T any] struct {
	sequence[T]
	byID       map[string]T
	lastSerial uint64
}

func (t *table[T]) init(serialOf func(T) uint64) { t.serialOf, t.byID = serialOf, map[string]T{} }

// put returns the value's serial.
func (t *table[T]) put(id string, value T) uint64 {
	t.lastSerial++
	t.byID[id] = value
	t.add(t.lastSerial, value)
	return t.lastSerial
}

// drop follows the zeroing of the value's serial.
func (t *table[T]) drop(id string) {
	delete(t.byID, id)
	t.removed()
}
