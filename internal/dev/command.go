package dev

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/sluice-scheduler/sluice/client"
	"github.com/sluice-scheduler/sluice/internal/mkdir"
	"github.com/sluice-scheduler/sluice/yarn/site"
)

// Exit statuses as shells report them.
const (
	exitCannotRun = 126
	exitNotFound  = 127
)

// variable is an entry of the environment.
type variable struct{ name, value string }

// Run runs a command that can reach the cluster, and returns its exit status as a shell would.
// The command gets the signals that this process does, and finds this very program as `sluice`.
func (c *Cluster) Run(argv []string, signals <-chan os.Signal) (int, error) {
	if err := c.export(); err != nil {
		return exitCannotRun, err
	}
	return run(argv, signals, c.Failed())
}

// run sends the command SIGTERM if failed is closed.
func run(argv []string, signals <-chan os.Signal, failed <-chan struct{}) (int, error) {
	command := exec.Command(argv[0], argv[1:]...)
	command.Stdin, command.Stdout, command.Stderr = os.Stdin, os.Stdout, os.Stderr
	// A terminal signals its whole foreground group, which the command must be in to read from it.
	// Elsewhere it gets a group of its own, so that no signal reaches it twice.
	onTerminal := hasTerminal()
	command.SysProcAttr = &syscall.SysProcAttr{Setpgid: !onTerminal}
	if err := command.Start(); errors.Is(err, exec.ErrNotFound) || errors.Is(err, fs.ErrNotExist) {
		return exitNotFound, err
	} else if err != nil {
		return exitCannotRun, err
	}
	exited := make(chan error, 1)
	go func() { exited <- command.Wait() }()
	for {
		select {
		case received := <-signals:
			if !onTerminal {
				_ = syscall.Kill(-command.Process.Pid, received.(syscall.Signal)) // It may just have ended.
			} else if received != syscall.SIGINT && received != syscall.SIGQUIT {
				_ = command.Process.Signal(received)
			}
		case <-failed:
			failed = nil
			_ = command.Process.Signal(syscall.SIGTERM)
		case <-exited:
			status := command.ProcessState.Sys().(syscall.WaitStatus)
			if status.Signaled() {
				return 128 + int(status.Signal()), nil
			}
			return status.ExitStatus(), nil
		}
	}
}

// Signals returns the signals that end a dev cluster, or that it passes on to its command.
func Signals() <-chan os.Signal {
	signals := make(chan os.Signal, 4)
	signal.Notify(signals, syscall.SIGINT, syscall.SIGQUIT, syscall.SIGTERM, syscall.SIGHUP)
	// With a handler, a closed standard error is a failed write, and not a death that skips the clean-up.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)
	return signals
}

func hasTerminal() bool {
	terminal, err := os.Open("/dev/tty")
	if err != nil {
		return false
	}
	defer terminal.Close()
	foreground, err := unix.IoctlGetInt(int(terminal.Fd()), unix.TIOCGPGRP)
	return err == nil && foreground == syscall.Getpgrp()
}

// export puts variables, and this program as `sluice`, in this process's environment, which is also where the command is looked up.
func (h *host) export(variables []variable) error {
	self, err := os.Executable()
	if err != nil {
		return err
	}
	bin := filepath.Join(h.dir, "bin")
	if err := errors.Join(os.RemoveAll(filepath.Join(bin, "sluice")), mkdir.All(bin, 0o755), os.Symlink(self, filepath.Join(bin, "sluice"))); err != nil {
		return err
	}
	err = os.Setenv("PATH", bin+string(os.PathListSeparator)+os.Getenv("PATH"))
	for _, v := range variables {
		err = errors.Join(err, os.Setenv(v.name, v.value))
	}
	return err
}

func (c *Cluster) export() error {
	variables := []variable{{"SLUICE_ADDR", c.URL}, {"SLUICE_TOKEN_FILE", c.tokenFile}, {"SLUICE_MESOS_MASTER", c.masters}}
	if c.CA != "" {
		variables = append(variables, variable{"SLUICE_CA_FILE", c.caFile()})
	}
	err := errors.Join(os.Unsetenv("SLUICE_CA_FILE"), c.host.export(variables))
	if err != nil || !c.yarn {
		return err
	}
	return c.exportYarn()
}

func (c *Cluster) exportYarn() error {
	admin, err := client.New(c.Login)
	if err != nil {
		return err
	}
	defer admin.Close()
	access, err := admin.YarnAccess(context.Background())
	if err != nil {
		return err
	}
	variables, err := site.Write(context.Background(), filepath.Join(c.host.dir, "yarn"), access, os.Getenv)
	for name, value := range variables {
		err = errors.Join(err, os.Setenv(name, value))
	}
	return err
}
