package rm

import (
	"slices"
	"testing"

	"github.com/sluice-scheduler/sluice/api"
)

// pageOf turns the rig's loop until a page has been read, and counts the turns.
func pageOf(r *rig, list listing[int, int], page *api.Page) (values []int, next uint64, turns int) {
	read := make(chan error)
	go func() {
		var err error
		values, next, err = list.page(r.t.Context(), r.Manager, page)
		read <- err
	}()
	for ; ; turns++ {
		select {
		case <-r.inbox.Ready():
			r.step(r.clock, r.inbox.Take(nil))
		case err := <-read:
			r.check(err)
			return values, next, turns
		}
	}
}

func numbersUpTo(last int) (*table[int], listing[int, int]) {
	numbers := new(table[int])
	for i := 1; i <= last; i++ {
		numbers.put("", i)
	}
	return numbers, listing[int, int]{&numbers.roll, everything[int], func(n int) int { return n }}
}

func TestPagesSurviveRemovals(t *testing.T) {
	r := newRig(t)
	numbers, list := numbersUpTo(10)
	first, next, _ := pageOf(r, list, &api.Page{Size: 3})
	for serial := uint64(1); serial <= 7; serial++ {
		numbers.remove(serial)
	}
	rest, end, _ := pageOf(r, list, &api.Page{Size: 3, After: next})
	if !slices.Equal(first, []int{1, 2, 3}) || !slices.Equal(rest, []int{8, 9, 10}) || end != 0 {
		t.Errorf("got %v, then %v and %d", first, rest, end)
	}
}

func TestASearchOfALongListTakesSeveralTurnsAndMissesNothing(t *testing.T) {
	r := newRig(t)
	_, list := numbersUpTo(4 * entriesPerTurn)
	wanted := []int{entriesPerTurn, entriesPerTurn + 1, 3 * entriesPerTurn, 4 * entriesPerTurn}
	list.keep = func(n int) bool { return slices.Contains(wanted, n) }
	first, next, turns := pageOf(r, list, &api.Page{Size: 3})
	rest, end, _ := pageOf(r, list, &api.Page{Size: 3, After: next})
	if len(first) != 3 || !slices.Equal(append(first, rest...), wanted) || end != 0 || turns < 4 {
		t.Errorf("got %v in %d turns, then %v and %d", first, turns, rest, end)
	}
}

func TestALeaseIsFoundByItsIDHostOrApp(t *testing.T) {
	l := &lease{id: "abc.12.7", app: &app{identity: identity{"abc", "Alice", "Nightly"}, queue: "root.etl"}, node: &node{host: "Agent9"}}
	for text, want := range map[string]bool{
		"": true, "ABC.12": true, "12": true, ".7": true, "bc": true, "alice": true, " night ": true, "root.e": true, "agent9": true,
		"13": false, "abc.7": false, "bob": false,
	} {
		if s, err := searchOf(&api.SearchRequest{Text: text}); err != nil || s.findsLease(l) != want {
			t.Errorf("%q: got the error %v, or not %v", text, err, want)
		}
	}
}
