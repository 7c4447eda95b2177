package resource

import (
	"encoding/binary"
	"strings"
)

// counts packs named amounts into a string, so that a Vector can be compared and be a map key.
// Each entry is eight bytes of amount, the name and a NUL. Entries are sorted by name and none is zero.
type counts string

const amountBytes = 8

func appendCount(packed []byte, name string, amount int64) []byte {
	if amount == 0 {
		return packed
	}
	packed = binary.LittleEndian.AppendUint64(packed, uint64(amount))
	return append(append(packed, name...), 0)
}

func (c counts) first() (name string, amount int64, rest counts) {
	name, after, _ := strings.Cut(string(c[amountBytes:]), "\x00")
	return name, int64(binary.LittleEndian.Uint64([]byte(c[:amountBytes]))), counts(after)
}

// merge combines the amounts of each name, taking a missing one as zero.
func (c counts) merge(o counts, combine func(a, b int64) int64) counts {
	var scratch [64]byte
	packed := scratch[:0]
	for c != "" || o != "" {
		var left, right string
		var a, b int64
		var restLeft, restRight counts
		if c != "" {
			left, a, restLeft = c.first()
		}
		if o != "" {
			right, b, restRight = o.first()
		}
		switch {
		case o == "" || c != "" && left < right:
			packed, c = appendCount(packed, left, combine(a, 0)), restLeft
		case c == "" || right < left:
			packed, o = appendCount(packed, right, combine(0, b)), restRight
		default:
			packed, c, o = appendCount(packed, left, combine(a, b)), restLeft, restRight
		}
	}
	return counts(packed)
}
