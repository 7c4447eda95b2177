//go:build linux

package nm

import (
	"context"
	"errors"
	"os"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

// pipe joins the node to a command. Only the node's end is non-blocking.
type pipe struct{ ours, theirs *os.File }

// streams are a command's standard streams. stdin may be absent, and only a pool's worker has control.
type streams struct{ stdin, stdout, stderr, control pipe }

// open must be called as the owner: a command can reopen /dev/stdout only if the pipe is its own.
func (s *streams) open(stdin bool) error {
	const readEnd, writeEnd = 0, 1
	err := errors.Join(s.stdout.open(readEnd), s.stderr.open(readEnd))
	if stdin && err == nil {
		err = s.stdin.open(writeEnd)
	}
	return err
}

func (p *pipe) open(ourEnd int) error {
	var ends [2]int
	if err := unix.Pipe2(ends[:], unix.O_CLOEXEC); err != nil {
		return os.NewSyscallError("pipe", err)
	}
	return p.adopt(ends, ourEnd)
}

// openSocket is open for both directions.
func (p *pipe) openSocket() error {
	ends, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return os.NewSyscallError("socketpair", err)
	}
	return p.adopt(ends, 0)
}

func (p *pipe) adopt(ends [2]int, ourEnd int) error {
	err := unix.SetNonblock(ends[ourEnd], true)
	p.ours, p.theirs = os.NewFile(uintptr(ends[ourEnd]), "pipe"), os.NewFile(uintptr(ends[1-ourEnd]), "pipe")
	return err
}

func (s *streams) closeTheirs() { closeAll(s.stdin.theirs, s.stdout.theirs, s.stderr.theirs) }
func (s *streams) closeOurs()   { closeAll(s.stdin.ours, s.stdout.ours, s.stderr.ours) }

// pumpOutput pumps standard output (0) and error (1) in the background. The function that it returns waits for that.
func (s *streams) pumpOutput(ctx context.Context, to func(stream int, data []byte)) (wait func()) {
	var pumps sync.WaitGroup
	for i, from := range []*os.File{s.stdout.ours, s.stderr.ours} {
		pumps.Go(func() { pump(ctx, from, func(data []byte) { to(i, data) }) })
	}
	return pumps.Wait
}

// closeAll closes pipes, which fails only for one that is absent or closed.
func closeAll(pipes ...*os.File) {
	for _, end := range pipes {
		_ = end.Close()
	}
}

// unread counts the bytes that wait in a pipe or socket.
func unread(fd uintptr) int {
	count, _ := unix.IoctlGetInt(int(fd), unix.TIOCINQ)
	return count
}

// pump passes on what comes out of a pipe until it ends, or until ctx does and what it held by then is out.
// Waiting for the pipe's end alone would wait for every background child.
func pump(ctx context.Context, from *os.File, to func([]byte)) {
	raw, err := from.SyscallConn()
	if err != nil {
		return
	}
	defer context.AfterFunc(ctx, func() { _ = from.SetReadDeadline(time.Unix(1, 0)) })()
	for ctx.Err() == nil {
		var piece []byte
		err := raw.Read(func(fd uintptr) bool {
			var err error
			piece, err = readPiece(fd, floodBytes)
			return !errors.Is(err, unix.EAGAIN)
		})
		switch {
		case errors.Is(err, os.ErrDeadlineExceeded):
			// It may be left from an earlier pump, so ctx decides.
			_ = from.SetReadDeadline(time.Time{})
		case len(piece) == 0:
			return
		default:
			to(piece)
		}
	}
	_ = raw.Control(func(fd uintptr) {
		for left := unread(fd); left > 0; {
			piece, _ := readPiece(fd, left)
			if len(piece) == 0 {
				return
			}
			to(piece)
			left -= len(piece)
		}
	})
}
