//go:build linux

package nm

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/sluice-scheduler/sluice/api"
	"github.com/sluice-scheduler/sluice/internal/resource"
	"github.com/sluice-scheduler/sluice/nm/account"
)

const defaultPath = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"

// errNotFound is the failure that shells report as 127.
var errNotFound = errors.New("command not found")

// program is a command made ready to start.
type program struct {
	owner     *account.Account
	argv, env []string
	dir       string
	// searchPath is the command's own PATH, and path is set by locate.
	searchPath, path string
}

func (w *workspace) newProgram(command *api.Command, owner *account.Account) (*program, error) {
	p, err := w.parse(command, owner)
	if err != nil {
		return nil, err
	}
	if len(p.argv) == 0 || p.argv[0] == "" {
		return nil, errors.New("the command is empty")
	}
	p.env = append([]string{"PATH=" + defaultPath, "HOME=" + owner.Home, "USER=" + owner.Name, "LOGNAME=" + owner.Name}, p.env...)
	return p, nil
}

// parse gives a program the command's own environment and the lease's. Where a name repeats, the last entry counts.
func (w *workspace) parse(command *api.Command, owner *account.Account) (*program, error) {
	p := &program{owner: owner, dir: within(w.dir.path(), string(command.GetDir())), searchPath: defaultPath}
	for _, arg := range command.GetArgv() {
		if bytes.IndexByte(arg, 0) >= 0 {
			return nil, fmt.Errorf("the argument %.80q contains a NUL", arg)
		}
		p.argv = append(p.argv, string(arg))
	}
	for _, entry := range command.GetEnv() {
		name, value, ok := strings.Cut(string(entry), "=")
		if !ok || name == "" || bytes.IndexByte(entry, 0) >= 0 {
			return nil, fmt.Errorf("the environment entry for %.80q is not KEY=value", name)
		}
		if name == "PATH" {
			p.searchPath = value
		}
		p.env = append(p.env, string(entry))
	}
	p.env = append(p.env, w.leaseEnv()...)
	return p, nil
}

// leaseEnv describes the lease as it is now.
func (w *workspace) leaseEnv() []string {
	n := w.node
	n.mu.Lock()
	id, size, grant := w.lease.id, w.lease.size, w.lease.grant
	n.mu.Unlock()
	var ports []string
	for _, port := range grant.GetPorts() {
		ports = append(ports, strconv.Itoa(int(port)))
	}
	return append(n.gpuEnv(grant),
		"SLUICE_LEASE="+id, "SLUICE_APP="+appOf(id), "SLUICE_NODE="+n.config.Node, "SLUICE_DIR="+w.dir.path(),
		"SLUICE_CPUS="+resource.FormatCPU(size.MilliCPU), "SLUICE_MEM="+strconv.FormatInt(size.MemMiB, 10),
		"SLUICE_PORTS="+strings.Join(ports, ","), "SLUICE_SOCKET="+n.identity.GetSocket())
}

// appOf takes the app from "<app>.<ask>.<index>".
func appOf(lease string) string {
	parts := strings.Split(lease, ".")
	return strings.Join(parts[:max(len(parts)-2, 1)], ".")
}

// within resolves path from dir. It does not clean it, since ".." after a symbolic link is not the parent.
func within(dir, path string) string {
	switch {
	case path == "":
		return dir
	case filepath.IsAbs(path):
		return path
	}
	return dir + "/" + path
}

// checkDir must be called as the owner.
func (p *program) checkDir() error {
	if err := executable(p.dir + "/."); err != nil {
		return fmt.Errorf("user %q cannot enter the directory %.300q: %w", p.owner.Name, p.dir, err)
	}
	return nil
}

// locate checks the directory and finds the executable. It must be called as the owner.
func (p *program) locate() error {
	if err := p.checkDir(); err != nil {
		return err
	}
	name := p.argv[0]
	candidates, failure := []string{name}, fmt.Errorf("%.300q: %w", name, errNotFound)
	if !strings.Contains(name, "/") {
		candidates, failure = nil, fmt.Errorf("%w in PATH %.300q", failure, p.searchPath)
		for dir := range strings.SplitSeq(p.searchPath, ":") {
			candidates = append(candidates, filepath.Join(dir, name))
		}
	}
	for _, candidate := range candidates {
		p.path = within(p.dir, candidate)
		info, err := os.Stat(p.path)
		if err != nil && (name != candidate || errors.Is(err, fs.ErrNotExist)) {
			continue
		}
		if err = executable(p.path); err == nil && info != nil && info.IsDir() {
			err = unix.EISDIR
		}
		if err == nil {
			return nil
		}
		failure = fmt.Errorf("user %q cannot run %.300q: %w", p.owner.Name, candidate, err)
	}
	return failure
}

// executable checks by the thread's file identity, where plain access would check by the real uid.
func executable(path string) error {
	return unix.Faccessat(unix.AT_FDCWD, path, unix.X_OK, unix.AT_EACCESS)
}

func (p *program) cmd(streams *streams) *exec.Cmd {
	cmd := &exec.Cmd{
		Path: p.path, Args: p.argv, Env: p.env, Dir: p.dir, Stdout: streams.stdout.theirs, Stderr: streams.stderr.theirs,
		SysProcAttr: &syscall.SysProcAttr{Setsid: true, Credential: p.owner.Credential()},
	}
	if streams.stdin.theirs != nil {
		cmd.Stdin = streams.stdin.theirs
	}
	if streams.control.theirs != nil {
		cmd.ExtraFiles = []*os.File{streams.control.theirs}
	}
	return cmd
}

// explain words a failure of exec itself.
func (p *program) explain(err error) error {
	var failure *fs.PathError
	switch {
	case !errors.As(err, &failure) || failure.Path != p.path:
		return err
	case errors.Is(err, fs.ErrNotExist):
		return fmt.Errorf("the interpreter of %.300q: %w", p.argv[0], errNotFound)
	}
	return fmt.Errorf("starting %.300q: %w", p.argv[0], failure.Err)
}
