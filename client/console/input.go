package console

import (
	"errors"
	"io"
	"os"
	"os/signal"
	"syscall"
	"time"
)

const foregroundPollInterval = 200 * time.Millisecond

// Input returns standard input as a remote command should get it, or nil if there is none.
// Nobody knows whether that command reads, so a terminal is read in a way that never stops a background job.
func Input(stdin *os.File) io.Reader {
	info, err := stdin.Stat()
	if err != nil {
		return nil
	}
	if null, err := os.Stat(os.DevNull); err == nil && os.SameFile(info, null) {
		return nil
	}
	if !isTerminal(stdin) {
		return stdin
	}
	signal.Ignore(syscall.SIGTTIN)
	return terminalInput{stdin}
}

type terminalInput struct{ terminal *os.File }

func (t terminalInput) Read(p []byte) (int, error) {
	for {
		// With SIGTTIN ignored, this is how a read in the background fails.
		if n, err := t.terminal.Read(p); !errors.Is(err, syscall.EIO) {
			return n, err
		}
		time.Sleep(foregroundPollInterval)
	}
}
