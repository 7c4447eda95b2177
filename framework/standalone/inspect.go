package standalone

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"github.com/prometheus/procfs"

	"github.com/sluice-scheduler/sluice/nm/cgroup"
)

// tcpListen is the state of a listening socket in /proc/net/tcp.
const tcpListen = "0A"

// diskUsage returns the bytes that a tree takes on disk, as du counts them. It skips what vanishes or cannot be read.
func diskUsage(root string) (bytes int64) {
	_ = filepath.WalkDir(root, func(path string, _ fs.DirEntry, _ error) error {
		var stat syscall.Stat_t
		if syscall.Lstat(path, &stat) == nil {
			bytes += stat.Blocks * 512
		}
		return nil
	})
	return bytes
}

// listeningPorts returns the TCP ports that a container listens on, as Mesos finds them: only for IPv4, and only for
// the processes in the container's own freezer cgroup, not those in the cgroups beneath it.
func listeningPorts(group *cgroup.Group) ([]uint64, error) {
	pids, err := freezerMembers(group)
	if err != nil {
		return nil, err
	}
	table, err := os.ReadFile("/proc/net/tcp")
	if err != nil {
		return nil, err
	}
	var open []string
	for _, pid := range pids {
		// A process may exit at any moment, and then has nothing open.
		if process, err := procfs.NewProc(pid); err == nil {
			targets, _ := process.FileDescriptorTargets()
			open = append(open, targets...)
		}
	}
	var ports []uint64
	for line := range strings.Lines(string(table)) {
		// These columns are the local address and port in hexadecimal, the state, and the inode.
		fields := strings.Fields(line)
		local, state, inode := fields[1], fields[3], fields[9]
		if state == tcpListen && slices.Contains(open, "socket:["+inode+"]") {
			_, hex, _ := strings.Cut(local, ":")
			port, _ := strconv.ParseUint(hex, 16, 16) // The kernel writes only numbers.
			ports = append(ports, port)
		}
	}
	return ports, nil
}

func freezerMembers(group *cgroup.Group) (pids []int, err error) {
	var dirs []string
	if group != nil {
		dirs = group.Dirs()
	}
	for _, dir := range dirs {
		if _, err := os.Stat(filepath.Join(dir, "freezer.state")); err != nil {
			continue
		}
		text, err := os.ReadFile(filepath.Join(dir, "cgroup.procs"))
		for word := range strings.FieldsSeq(string(text)) {
			pid, _ := strconv.Atoi(word) // The kernel writes only numbers.
			pids = append(pids, pid)
		}
		return pids, err
	}
	return nil, errors.New("the container has no freezer cgroup")
}
