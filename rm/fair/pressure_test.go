package fair

import (
	"strings"
	"testing"
)

func TestShortageVictims(t *testing.T) {
	w := newWorld(t, queues{}.with("root.safe", func(q *Settings) { q.Protected = true }))
	node := w.addNode(vector(0, 1200))
	// Each of the four has a share of 300.
	pool, greedy, modest, safe := w.addApp("root.p", "p", "p"), w.addApp("root.g", "g", "g"), w.addApp("root.m", "m", "m"), w.addApp("root.safe", "s", "s")
	frees := map[*Lease]int64{}
	add := func(name string, app *App, size, used int64) *Lease {
		l := w.s.Charge(app, node, vector(0, size), name == "master")
		l.Owner, frees[l] = name, used
		return l
	}
	w.s.Store(&Stock{App: pool}, add("idle", pool, 100, 50), true)
	add("g1", greedy, 200, 100)
	add("g2", greedy, 200, 100)
	add("g3", greedy, 200, 100)
	add("empty", greedy, 50, 0)
	add("tiny", greedy, 20, 2)
	add("m1", modest, 100, 100)
	add("master", modest, 100, 100)
	add("safe", safe, 100, 100)
	for short, want := range map[int64]string{
		0: "", 50: "idle", 52: "idle tiny", 100: "g3", 150: "idle g3", 250: "idle g3 g2", 350: "idle g3 g2 m1", 450: "idle g3 g2 m1 g1",
		550: "idle g3 g2 m1 g1 safe", 652: "idle tiny g3 g2 m1 g1 safe master", 5000: "idle",
	} {
		var names []string
		for _, l := range w.s.ShortageVictims(node, short, func(l *Lease) int64 { return frees[l] }) {
			names = append(names, l.Owner.(string))
		}
		if got := strings.Join(names, " "); got != want {
			t.Errorf("%d MiB short: got %q; want %q", short, got, want)
		}
	}
}
