//go:build linux

// Package inherit sets the state that this process's children inherit from it, so that a command starts alike on every
// host, however the Mesos agent was started. It is set once, on the process itself, and costs a command's start nothing.
//
// What restricts the agent is kept, since an operator may have meant it: other limits, CPU affinity and lowered
// priorities. What favours the agent is dropped, since a lease could use it against other work.
package inherit

import (
	"errors"
	"fmt"
	"os"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

const (
	umask = 0o022
	// openFiles is also the node's own limit, and it keeps several descriptors for each of up to 10,000 leases.
	openFiles  = 1 << 17
	stackBytes = 8 << 20
)

// Reset must come before this process creates a file or starts a command.
func Reset() error {
	unix.Umask(umask)
	return errors.Join(setLimits(), dropOOMProtection(), dropPriorities())
}

func setLimits() error {
	var err error
	for _, limit := range []struct {
		name     string
		resource int
		soft     uint64
		// fixed also lowers the hard limit, so that a command cannot raise the soft one again.
		fixed bool
	}{
		{"open files", unix.RLIMIT_NOFILE, openFiles, false},
		{"stack size", unix.RLIMIT_STACK, stackBytes, false},
		{"core file size", unix.RLIMIT_CORE, 0, false},
		{"raised priority", unix.RLIMIT_NICE, 0, true},
		{"real-time priority", unix.RLIMIT_RTPRIO, 0, true},
	} {
		if failure := setLimit(limit.resource, limit.soft, limit.fixed); failure != nil {
			err = errors.Join(err, fmt.Errorf("setting the limit on %s: %w", limit.name, failure))
		}
	}
	return err
}

// setLimit sets a soft limit. Only a privileged process may raise the hard one to match; any other stops at it.
func setLimit(resource int, soft uint64, fixed bool) error {
	var inherited unix.Rlimit
	if err := unix.Getrlimit(resource, &inherited); err != nil {
		return err
	}
	wanted := unix.Rlimit{Cur: soft, Max: max(soft, inherited.Max)}
	if fixed {
		wanted.Max = soft
	}
	err := unix.Setrlimit(resource, &wanted)
	if errors.Is(err, unix.EPERM) {
		return unix.Setrlimit(resource, &unix.Rlimit{Cur: inherited.Max, Max: inherited.Max})
	}
	return err
}

// dropOOMProtection matters most on cgroup v1, where the kernel enforces a lease's memory by killing one of its
// processes, and never picks one whose adjustment is -1000.
func dropOOMProtection() error {
	const path = "/proc/self/oom_score_adj"
	text, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	adjustment, err := strconv.Atoi(strings.TrimSpace(string(text)))
	if err != nil || adjustment >= 0 {
		return err
	}
	return os.WriteFile(path, []byte("0"), 0)
}
