//go:build linux

// Package children starts and reaps all of this process's children, orphaned descendants included.
// Once it is in use, nothing else in the process may wait for a child.
package children

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"sync"

	"golang.org/x/sys/unix"
)

// Child is a started process.
type Child struct {
	Pid int
	// Exit receives its status once it has been reaped.
	Exit <-chan unix.WaitStatus
}

// birth collects what is reaped during one start, since a child may exit before its pid is known.
type birth struct{ missed map[int]unix.WaitStatus }

var reaper = struct {
	sync.Mutex
	awaited map[int]chan<- unix.WaitStatus
	births  map[*birth]bool
}{awaited: map[int]chan<- unix.WaitStatus{}, births: map[*birth]bool{}}

var adoptOrphans = sync.OnceValue(func() error {
	if err := unix.Prctl(unix.PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0); err != nil {
		return fmt.Errorf("becoming the reaper of orphans: %w", err)
	}
	exits := make(chan os.Signal, 1)
	signal.Notify(exits, unix.SIGCHLD)
	go func() {
		for range exits {
			for reapOne() {
			}
		}
	}()
	return nil
})

func reapOne() (more bool) {
	reaper.Lock()
	defer reaper.Unlock()
	var status unix.WaitStatus
	pid, err := unix.Wait4(-1, &status, unix.WNOHANG, nil)
	if pid <= 0 {
		return errors.Is(err, unix.EINTR)
	}
	if exit, ok := reaper.awaited[pid]; ok {
		delete(reaper.awaited, pid)
		exit <- status
		return true
	}
	for b := range reaper.births {
		b.missed[pid] = status
	}
	return true
}

// Start starts cmd by calling start. Its standard streams must be files or nil, as cmd.Wait is never called.
func Start(cmd *exec.Cmd, start func(*exec.Cmd) error) (Child, error) {
	if err := adoptOrphans(); err != nil {
		return Child{}, err
	}
	b := &birth{missed: map[int]unix.WaitStatus{}}
	reaper.Lock()
	reaper.births[b] = true
	reaper.Unlock()

	err := start(cmd)

	reaper.Lock()
	defer reaper.Unlock()
	delete(reaper.births, b)
	if err != nil {
		return Child{}, err
	}
	pid, exit := cmd.Process.Pid, make(chan unix.WaitStatus, 1)
	if status, gone := b.missed[pid]; gone {
		exit <- status
	} else {
		reaper.awaited[pid] = exit
	}
	return Child{Pid: pid, Exit: exit}, cmd.Process.Release()
}
