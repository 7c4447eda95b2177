//go:build linux

package children

import (
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"
)

const (
	destroyTimeout = 30 * time.Second
	// execTimeout is how long a process is given to finish an exec, or to exit.
	execTimeout = time.Second
)

// Family keeps track of some commands and their descendants where there is no cgroup to do it. It knows an orphan
// by its session or its environment. One that has shed both is killed when the last family is destroyed.
type Family struct{ marks []string }

var families = struct {
	sync.Mutex
	live      map[*Family]bool
	bySession map[int]*Family
}{live: map[*Family]bool{}, bySession: map[int]*Family{}}

// NewFamily returns a family whose commands, and no others, have all these entries in their environment.
// A family without marks is known by session only and claims no strays, so it is safe beside children in no family.
func NewFamily(marks ...string) *Family {
	f := &Family{marks: marks}
	families.Lock()
	defer families.Unlock()
	families.live[f] = true
	return f
}

// Start is cmd.Start, in a session of the command's own. The command dies with this process.
func (f *Family) Start(cmd *exec.Cmd) error {
	if cmd.SysProcAttr == nil {
		cmd.SysProcAttr = &syscall.SysProcAttr{}
	}
	cmd.SysProcAttr.Setsid, cmd.SysProcAttr.Pdeathsig = true, unix.SIGKILL
	if err := cmd.Start(); err != nil {
		return err
	}
	f.claim(cmd.Process.Pid)
	return nil
}

func (f *Family) claim(session int) {
	families.Lock()
	defer families.Unlock()
	families.bySession[session] = f
}

// Destroy kills the family. It fails if some process will not die within 30 s, and may then be called again.
func (f *Family) Destroy() error {
	deadline := time.Now().Add(destroyTimeout)
	for pause := 200 * time.Microsecond; ; pause = min(2*pause, 50*time.Millisecond) {
		heads := f.heads(true)
		if len(heads) == 0 {
			return nil
		}
		if time.Now().After(deadline) {
			return fmt.Errorf("processes %v outlived SIGKILL by %v", heads, destroyTimeout)
		}
		for _, pid := range heads {
			f.killTree(pid)
		}
		time.Sleep(pause)
	}
}

// Members lists the family's processes, less those that have exited.
func (f *Family) Members() []int {
	var members []int
	seen := map[int]bool{}
	// The children of a process that exits during the walk become heads, which only another listing shows.
	for someExited := true; someExited; {
		someExited = false
		for queue := f.heads(false); len(queue) > 0; queue = queue[1:] {
			pid := queue[0]
			if seen[pid] {
				continue
			}
			seen[pid] = true
			queue = append(queue, childrenOf(pid)...)
			if isRunning(pid) {
				members = append(members, pid)
			} else {
				someExited = true
			}
		}
	}
	return members
}

func isRunning(pid int) bool {
	process, err := procfs.NewProc(pid)
	if err != nil {
		return false
	}
	stat, err := process.Stat()
	return err == nil && stat.State != "Z"
}

// heads lists the members that are children of this process; every other member descends from one.
// If the family is ending and there are none, it is over.
func (f *Family) heads(ending bool) []int {
	// The kernel's list may skip entries while a child is being reaped, and a reaped child has no session.
	reaper.Lock()
	defer reaper.Unlock()
	candidates := childrenOf(os.Getpid())
	families.Lock()
	defer families.Unlock()
	alone := ending && len(f.marks) > 0 && len(families.live) == 1 && families.live[f]
	heads := slices.DeleteFunc(candidates, func(pid int) bool { return !alone && !f.includes(pid) })
	if ending && len(heads) == 0 {
		delete(families.live, f)
		maps.DeleteFunc(families.bySession, func(_ int, owner *Family) bool { return owner == f })
	}
	return heads
}

func (f *Family) includes(pid int) bool {
	session, err := unix.Getsid(pid)
	if err != nil {
		return false
	}
	if owner, known := families.bySession[session]; known {
		return owner == f
	}
	if len(f.marks) == 0 {
		return false
	}
	entries := environmentOf(pid)
	return !slices.ContainsFunc(f.marks, func(mark string) bool { return !slices.Contains(entries, mark) })
}

// environmentOf returns nothing for a process that has ended, or that cannot be read.
//
// The kernel shows no environment in the middle of an exec. So an empty one is believed only if the process had the
// same program loaded before and after it was read.
func environmentOf(pid int) []string {
	process, err := procfs.NewProc(pid)
	if err != nil {
		return nil
	}
	var before procfs.ProcStat
	for deadline := time.Now().Add(execTimeout); time.Now().Before(deadline); {
		entries, err := process.Environ()
		if err != nil || len(entries) > 0 {
			return entries
		}
		after, err := process.Stat()
		// An exec sets the address of the code last, and gives the stack a new one.
		isLoaded := after.StartCode != 0
		if err != nil || after.State == "Z" || isLoaded && after.StartCode == before.StartCode && after.StartStack == before.StartStack {
			return nil
		}
		if !isLoaded {
			time.Sleep(200 * time.Microsecond)
		}
		before = after
	}
	return nil
}

// killTree claims each process's session first, so that whatever it forks meanwhile is still recognised.
func (f *Family) killTree(pid int) {
	descendants := childrenOf(pid)
	own, _ := unix.Getsid(0)
	if session, err := unix.Getsid(pid); err == nil && session != own {
		f.claim(session)
		_ = unix.Kill(-session, unix.SIGKILL) // One signal to a whole group outruns its forks.
	}
	_ = unix.Kill(pid, unix.SIGKILL) // The next round finds a survivor.
	for _, child := range descendants {
		f.killTree(child)
	}
}

var kernelListsChildren = sync.OnceValue(func() bool {
	_, err := os.Stat("/proc/thread-self/children")
	return err == nil
})

// childrenOf ignores errors, since processes come and go as it reads.
func childrenOf(parent int) []int {
	var pids []int
	if !kernelListsChildren() {
		all, _ := procfs.AllProcs()
		for _, process := range all {
			if stat, err := process.Stat(); err == nil && stat.PPID == parent {
				pids = append(pids, process.PID)
			}
		}
		return pids
	}
	lists, _ := filepath.Glob(fmt.Sprintf("/proc/%d/task/*/children", parent))
	for _, list := range lists {
		text, _ := os.ReadFile(list)
		for word := range strings.FieldsSeq(string(text)) {
			if pid, err := strconv.Atoi(word); err == nil {
				pids = append(pids, pid)
			}
		}
	}
	return pids
}

// Empty reports whether the family has no process now.
func (f *Family) Empty() bool {
	reaper.Lock()
	defer reaper.Unlock()
	candidates := childrenOf(os.Getpid())
	families.Lock()
	defer families.Unlock()
	return !slices.ContainsFunc(candidates, f.includes)
}
