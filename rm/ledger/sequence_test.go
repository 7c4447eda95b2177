package ledger

import (
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/sluice-scheduler/sluice/internal/list"
)

// numbered is a sequence of its own serials, beside a plain slice of what it should hold.
type numbered struct {
	sequence[*uint64]
	want []*uint64
	last uint64
}

func newNumbered() *numbered {
	return &numbered{sequence: sequence[*uint64]{serialOf: func(serial *uint64) uint64 { return *serial }}}
}

func (n *numbered) push() {
	n.last++
	value := new(n.last)
	n.add(n.last, value)
	n.want = append(n.want, value)
}

func (n *numbered) removeAt(at int) {
	*n.want[at] = 0
	if at == 0 {
		n.want = n.want[1:]
	} else {
		n.want = slices.Delete(n.want, at, at+1)
	}
	n.removed()
}

func (n *numbered) entries() (count int) {
	for _, chunk := range n.chunks {
		count += len(chunk)
	}
	return count
}

// removalOrders each pick which of so many values goes next.
var removalOrders = map[string]func(dice *rand.Rand, size int) int{
	"oldest":  func(*rand.Rand, int) int { return 0 },
	"newest":  func(_ *rand.Rand, size int) int { return size - 1 },
	"any":     (*rand.Rand).IntN,
	"not old": func(dice *rand.Rand, size int) int { return size - 1 - dice.IntN(min(size, 100)) },
}

func TestEachPageOfAChangingSequenceGoesOnFromTheLast(t *testing.T) {
	for seed := range uint64(12) {
		dice, n := rand.New(rand.NewPCG(seed, 0)), newNumbered()
		for range dice.IntN(4 * chunkSize) {
			n.push()
		}
		keep := func(serial *uint64) bool { return *serial%3 != 0 }
		var after uint64
		for range 150 {
			for range dice.IntN(300) {
				n.push()
			}
			for range min(dice.IntN(400), len(n.want)) {
				n.removeAt(dice.IntN(len(n.want)))
			}
			effort, room := 1+dice.IntN(2*chunkSize), 1+dice.IntN(chunkSize)
			page, looks := &Page{After: after, Effort: effort, Room: room}, 0
			got := n.scan(page, func(serial *uint64) bool {
				looks++
				return keep(serial)
			})
			rest := slices.DeleteFunc(slices.Clone(n.want), func(serial *uint64) bool { return *serial <= after || !keep(serial) })
			want := slices.DeleteFunc(slices.Clone(rest), func(serial *uint64) bool { return page.After != 0 && *serial > page.After })
			switch {
			case !slices.Equal(got, want) || n.size != len(n.want):
				t.Fatalf("seed %d: from %d to %d there are %d values, not %d; the size is %d, not %d", seed, after, page.After, len(got), len(want), n.size, len(n.want))
			case looks > effort || len(got) > room || page.Room != room-len(got):
				t.Fatalf("seed %d: %d looks and %d values, with an effort of %d and room for %d", seed, looks, len(got), effort, room)
			case page.Full && (len(got) < room || len(rest) == len(got)):
				t.Fatalf("seed %d: a page with room for %d is full with %d of %d", seed, room, len(got), len(rest))
			case page.After != 0 && page.After <= after:
				t.Fatalf("seed %d: the page went from %d to %d", seed, after, page.After)
			}
			after = page.After
		}
	}
}

func TestASequenceIsReadBackwardAPageAtATime(t *testing.T) {
	for _, size := range []int{0, 1, chunkSize, 3*chunkSize + 7} {
		dice, n := rand.New(rand.NewPCG(uint64(size), 0)), newNumbered()
		for range size {
			n.push()
		}
		for range size / 3 {
			n.removeAt(dice.IntN(len(n.want)))
		}
		want := slices.Clone(n.want)
		var got []*uint64
		for page := (&Page{Backward: true}); ; {
			page.Effort, page.Room = 1+dice.IntN(chunkSize), 1+dice.IntN(chunkSize/2)
			got = append(got, n.scan(page, list.All)...)
			if page.After == 0 {
				break
			}
			n.push() // What is newer than the first page is in none of the later ones.
		}
		slices.Reverse(got)
		if !slices.Equal(got, want) {
			t.Errorf("of %d: got %d values, not %d, or in another order", size, len(got), len(want))
		}
	}
}

func TestASequenceKeepsFewStaleEntries(t *testing.T) {
	for name, pick := range removalOrders {
		for _, size := range []int{1, 50, chunkSize, 6 * chunkSize} {
			dice, n := rand.New(rand.NewPCG(uint64(size), 0)), newNumbered()
			remove := func() {
				n.removeAt(pick(dice, len(n.want)))
				if entries := n.entries(); entries > 2*n.size+2*chunkSize {
					t.Fatalf("removing the %s of %d leaves %d entries for %d values", name, size, entries, n.size)
				}
			}
			for range size {
				n.push()
			}
			for range 10 * chunkSize {
				n.push()
				remove()
			}
			if !slices.Equal(n.scan(Whole(), list.All), n.want) {
				t.Fatalf("removing the %s of %d has lost or kept the wrong ones", name, size)
			}
			for len(n.want) > 0 {
				remove()
			}
			if n.chunks != nil {
				t.Errorf("removing the %s of %d leaves %d chunks with no values", name, size, len(n.chunks))
			}
		}
	}
}
