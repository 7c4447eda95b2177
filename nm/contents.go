//go:build linux

package nm

import (
	"fmt"
	"time"
)

// exitPatience is how long a command with no process is given to prove that it has ended, and is not about to start.
const exitPatience = time.Second

// scope says what counts as a lease's contents.
type scope bool

const (
	anything      scope = true
	processesOnly scope = false
)

// contents says what is in a lease, as in "lease 1 has ...", or "" if nothing is. That stays true for as long as
// the lease's count of uses is the one returned, and it has no command.
func (n *Node) contents(l *lease, counted scope) (what string, uses uint64) {
	n.mu.Lock()
	w, uses := l.workspace, l.loan.uses
	n.mu.Unlock()
	if w == nil {
		return "", uses
	}
	w.awaitExits()
	w.mu.Lock()
	defer w.mu.Unlock()
	w.review()
	n.mu.Lock()
	uses = l.loan.uses
	processes, threads := l.loan.count()
	n.mu.Unlock()
	switch {
	case processes > 0:
		return "has " + several(processes, "attached process", "attached processes"), uses
	case threads > 0 && counted == anything:
		return "has " + several(threads, "attached thread", "attached threads"), uses
	case threads > 0:
		return "", uses
	}
	return w.ownWork(), uses
}

// awaitExits lets commands be counted out, which happens a moment after their clients have heard of their end.
func (w *workspace) awaitExits() {
	w.mu.Lock()
	empty := w.enclosure == nil || w.enclosure.Empty()
	w.mu.Unlock()
	if empty {
		w.node.awaitFor(exitPatience, func() bool { return w.commands == 0 || len(w.running) > 0 })
	}
}

// ownWork is contents for a lease to which nothing is attached. It needs the workspace's lock.
func (w *workspace) ownWork() string {
	w.node.mu.Lock()
	commands, running := w.commands, len(w.running)
	w.node.mu.Unlock()
	switch {
	case running > 0:
		return "is running " + several(running, "command", "commands")
	case w.enclosure != nil && !w.enclosure.Empty():
		return "has processes running"
	case commands > 0:
		return "is starting a command"
	}
	return ""
}

func several(count int, one, many string) string {
	if count == 1 {
		return "1 " + one
	}
	return fmt.Sprint(count, " ", many)
}
