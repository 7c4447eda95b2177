package rm

import (
	"slices"
	"sort"
)

// roll keeps values in the order they were added, and can be read a page at a time while it changes.
type roll[T comparable] struct {
	// entries rise in serial. A removed one keeps its serial and has the zero value.
	entries []rollEntry[T]
	removed int
}

type rollEntry[T comparable] struct {
	serial uint64
	value  T
}

func (r *roll[T]) add(serial uint64, value T) {
	r.entries = append(r.entries, rollEntry[T]{serial, value})
}

func (r *roll[T]) remove(serial uint64) {
	var none T
	r.entries[r.after(serial-1)].value = none
	if r.removed++; r.removed > len(r.entries)/2 {
		r.entries = slices.DeleteFunc(r.entries, func(e rollEntry[T]) bool { return e.value == none })
		r.removed = 0
	}
}

func (r *roll[T]) size() int { return len(r.entries) - r.removed }

func (r *roll[T]) after(serial uint64) int {
	return sort.Search(len(r.entries), func(i int) bool { return r.entries[i].serial > serial })
}

// where returns the values that pass keep, in a slice of their own.
func (r *roll[T]) where(keep func(T) bool) []T {
	values, _, _ := r.scan(0, len(r.entries), len(r.entries), keep)
	return values
}

func (r *roll[T]) has(match func(T) bool) bool {
	var none T
	return slices.ContainsFunc(r.entries, func(e rollEntry[T]) bool { return e.value != none && match(e.value) })
}

// scan looks at up to effort entries after a serial, for up to limit values. It returns the serial to go on from, which is
// zero at the end, and whether it met a value past the limit.
func (r *roll[T]) scan(after uint64, effort, limit int, keep func(T) bool) (values []T, next uint64, full bool) {
	var none T
	for i, e := range r.entries[r.after(after):] {
		if i == effort {
			return values, after, false
		}
		if e.value != none && keep(e.value) {
			if len(values) == limit {
				return values, after, true
			}
			values = append(values, e.value)
		}
		after = e.serial
	}
	return values, 0, false
}

func everything[T any](T) bool { return true }

// table is a roll that can also be searched by id.
type table[T comparable] struct {
	roll[T]
	byID map[string]T
	last uint64
}

// put adds a value and returns its serial, which drop needs.
func (t *table[T]) put(id string, value T) uint64 {
	if t.byID == nil {
		t.byID = map[string]T{}
	}
	t.last++
	t.byID[id] = value
	t.add(t.last, value)
	return t.last
}

func (t *table[T]) drop(id string, serial uint64) {
	delete(t.byID, id)
	t.remove(serial)
}
