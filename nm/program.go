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
	p := &program{owner: owner, dir: within(w.files.dir(), string(command.GetDir())), searchPath: defaultPath}
	for _, arg := range command.GetArgv() {
		if bytes.IndexByte(arg, 0) >= 0 {
			return nil, fmt.Errorf("the argument %.80q contains a NUL", arg)
		}
		p.argv = append(p.argv, string(arg))
	}
	if len(p.argv) == 0 || p.argv[0] == "" {
		return nil, errors.New("the command is empty")
	}
	// Where a name repeats, the last entry counts.
	p.env = []string{"PATH=" + defaultPath, "HOME=" + owner.Home, "USER=" + owner.Name, "LOGNAME=" + owner.Name}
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
	l := w.lease
	p.env = append(p.env,
		"SLUICE_LEASE="+l.id, "SLUICE_APP="+appOf(l.id), "SLUICE_NODE="+w.node.config.Node, "SLUICE_DIR="+w.files.dir(),
		"SLUICE_CPUS="+resource.FormatCPU(l.size.MilliCPU), "SLUICE_MEM="+strconv.FormatInt(l.size.MemMiB, 10))
	p.env = append(p.env, w.gpuEnv()...)
	return p, nil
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

// locate checks the directory and finds the executable. It must be called as the owner.
func (p *program) locate() error {
	if err := executable(p.dir + "/."); err != nil {
		return fmt.Errorf("user %q cannot enter the directory %.300q: %w", p.owner.Name, p.dir, err)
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
