//go:build linux

package pool

import (
	"bytes"
	"context"
	"encoding/base64"
	"encoding/json"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"golang.org/x/sys/unix"

	"github.com/sluice-scheduler/sluice/internal/leaseenv"
	"github.com/sluice-scheduler/sluice/nm/spawn"
)

// The node's side of the worker protocol, which docs/frameworks/pools.md describes.
const (
	workerFDEntry = leaseenv.WorkerFD + "=3"
	wordReady     = "ready"
	wordDone      = "done "
	// maxLineBytes is the most that the node keeps of a worker's unfinished line.
	maxLineBytes = 64
)

// jobLine is a job as its worker reads it.
type jobLine struct {
	Args  []string          `json:"args"`
	Env   map[string]string `json:"env"`
	Dir   string            `json:"dir"`
	Lease string            `json:"lease,omitempty"`
	// Base64 repeats the first three with every string encoded, if any is not UTF-8.
	Base64 *jobLine `json:"base64,omitempty"`
}

func encodeJob(p *spawn.Program, lease string) ([]byte, error) {
	line := describeJob(p, func(text string) string { return text })
	line.Lease = lease
	binary := func(text string) bool { return !utf8.ValidString(text) }
	if slices.ContainsFunc(p.Argv, binary) || slices.ContainsFunc(p.Env, binary) || binary(p.Dir) {
		line.Base64 = describeJob(p, func(text string) string { return base64.StdEncoding.EncodeToString([]byte(text)) })
	}
	var text bytes.Buffer
	encoder := json.NewEncoder(&text)
	encoder.SetEscapeHTML(false)
	err := encoder.Encode(line)
	return text.Bytes(), err
}

func describeJob(p *spawn.Program, encode func(string) string) *jobLine {
	line := &jobLine{Args: make([]string, len(p.Argv)), Env: make(map[string]string, len(p.Env)), Dir: encode(p.Dir)}
	for i, arg := range p.Argv {
		line.Args[i] = encode(arg)
	}
	for _, entry := range p.Env {
		name, value, _ := strings.Cut(entry, "=")
		line.Env[encode(name)] = encode(value)
	}
	return line
}

// parseDone reads "done STATUS".
func parseDone(line string) (status int, ok bool) {
	number, found := strings.CutPrefix(line, wordDone)
	parsed, err := strconv.ParseUint(strings.TrimSpace(number), 10, 8)
	return int(parsed), found && err == nil
}

// control is the socket to a worker. The node keeps the worker's end open too, and so can see what is unread there.
type control struct{ *spawn.Pipe }

// listen passes on the worker's lines, less blank ones and surrounding space, until it has exited.
func (c control) listen(exited context.Context, to chan<- string) {
	var pending []byte
	emit := func(line []byte) {
		line = bytes.TrimSpace(line[:min(len(line), maxLineBytes)])
		if len(line) > 0 {
			to <- string(line)
		}
	}
	spawn.Pump(exited, c.Ours, func(data []byte) {
		lines := bytes.Split(append(pending, data...), []byte("\n"))
		pending = lines[len(lines)-1]
		if len(pending) > maxLineBytes {
			pending = nil
		} else {
			lines = lines[:len(lines)-1]
		}
		for _, line := range lines {
			emit(line)
		}
	})
	emit(pending)
	<-exited.Done()
	close(to)
}

// send reports whether the worker read all of a line before ctx ended. If it did not, it never will:
// so a job that is then given to another worker cannot run twice.
func (c control) send(ctx context.Context, line []byte) (read bool) {
	interrupted := make(chan struct{})
	stop := context.AfterFunc(ctx, func() {
		_ = c.Ours.SetWriteDeadline(time.Unix(1, 0)) // It fails only on a closed socket.
		close(interrupted)
	})
	defer func() {
		if !stop() {
			<-interrupted
			_ = c.Ours.SetWriteDeadline(time.Time{})
		}
	}()
	ours, err := c.Ours.SyscallConn()
	if err != nil {
		return false
	}
	theirs := c.Theirs.Fd()
	_, err = c.Ours.Write(line)
	// A socket's writer is woken whenever its reader has used up a write.
	if err == nil && ours.Write(func(uintptr) bool { return spawn.Unread(theirs) == 0 }) == nil {
		return true
	}
	read = err == nil
	for scrap := make([]byte, 64<<10); ; read = false {
		if count, _, _ := unix.Recvfrom(int(theirs), scrap, unix.MSG_DONTWAIT); count <= 0 {
			return read
		}
	}
}

// dismiss tells the worker that no job will come.
func (c control) dismiss() {
	if raw, err := c.Ours.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) { _ = unix.Shutdown(int(fd), unix.SHUT_WR) })
	}
}
