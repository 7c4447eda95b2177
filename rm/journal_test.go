package rm

import (
	"fmt"
	"testing"
)

func TestAReaderThatFallsBehindIsToldHowMuchItMissed(t *testing.T) {
	var m Manager
	for i := range eventsKept + 7 {
		m.note(event{id: fmt.Sprint(i)})
	}
	for seen, want := range map[uint64]string{2: "7 to 10006, 5 missed", 7: "7 to 10006, 0 missed", eventsKept + 6: "10006 to 10006, 0 missed"} {
		events, missed := m.journal.since(seen)
		if got := fmt.Sprintf("%s to %s, %d missed", events[0].id, events[len(events)-1].id, missed); got != want {
			t.Errorf("after %d: %s; want %s", seen, got, want)
		}
	}
}
