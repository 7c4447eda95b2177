package remains

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path"
	"time"

	"github.com/sluice-scheduler/sluice/api"
	"github.com/sluice-scheduler/sluice/nm/outputlog"
)

// pieceBytes is the most that a Mesos agent gives for one call, with pages of 4 KiB.
const pieceBytes = 64 << 10

// Missing says why something is not in a sandbox.
type Missing string

func (m Missing) Error() string { return string(m) }

// Lease is an ended lease in the sandbox of its node.
type Lease struct {
	ID    string
	Ended time.Time
	// ReadFile returns part of a file, perhaps less than length, and the file's size. It fails with fs.ErrNotExist.
	ReadFile func(path string, offset, length int64) (data []byte, size int64, err error)
}

// Logs passes the lease's kept output to send.
func (l Lease) Logs(send func(*api.Output) error) error {
	found, err := outputlog.ReadStored(Name(l.ID), func(name string) (io.Reader, int64, error) {
		return l.open(path.Join(Dir, name))
	}, send)
	if found || err != nil {
		return err
	}
	return l.checkKept()
}

// Results passes a tar of the lease's results to send. A lease that left none has a tar of no bytes.
func (l Lease) Results(send func(*api.Chunk) error) error {
	name := path.Join(Dir, Name(l.ID))
	tar, _, err := l.open(name + Results)
	if errors.Is(err, fs.ErrNotExist) {
		return l.checkNoResults(name)
	}
	for err == nil && (len(tar.unread) > 0 || tar.offset < tar.size) {
		if err = tar.fill(); err == nil {
			err, tar.unread = send(&api.Chunk{Data: tar.unread}), nil
		}
	}
	return err
}

func (l Lease) checkNoResults(name string) error {
	if excuse, found, err := l.text(name + Excuse); err != nil {
		return err
	} else if found {
		return Missing("its node could not pack them: " + excuse)
	}
	if err := l.checkKept(); err != nil {
		return err
	}
	_, sealed, err := l.text(Seal)
	if err == nil && !sealed {
		return Missing("its node has not packed them, which it does only when it stops in good order")
	}
	return err
}

// checkKept tells a lease that wrote nothing from one whose files have gone.
func (l Lease) checkKept() error {
	horizon, found, err := l.text(Horizon)
	if err != nil {
		return err
	}
	if !found {
		if _, found, err = l.text("stdout"); err != nil { // Mesos makes that in every sandbox.
			return err
		} else if found {
			return Missing("its node was of an older Sluice, which left nothing to read")
		}
		return Missing("Mesos has removed its node's sandbox, as it does after the agent's --gc_delay or to free the disk")
	}
	if latest, err := time.Parse(time.RFC3339Nano, horizon); err == nil && !l.Ended.After(latest) {
		return Missing("its node had removed them before it stopped, for their age or to make room for later leases'")
	}
	return nil
}

// text returns the beginning of a file.
func (l Lease) text(name string) (text string, found bool, err error) {
	data, _, err := l.ReadFile(name, 0, 1024)
	if errors.Is(err, fs.ErrNotExist) {
		return "", false, nil
	}
	return string(data), err == nil, err
}

// file reads a file in order, up to the size that it had when it was opened.
type file struct {
	lease        Lease
	name         string
	offset, size int64
	unread       []byte
}

func (l Lease) open(name string) (*file, int64, error) {
	data, size, err := l.ReadFile(name, 0, pieceBytes)
	return &file{lease: l, name: name, offset: int64(len(data)), size: size, unread: data}, size, err
}

func (f *file) fill() (err error) {
	switch {
	case len(f.unread) > 0:
		return nil
	case f.offset >= f.size:
		return io.EOF
	}
	f.unread, _, err = f.lease.ReadFile(f.name, f.offset, min(pieceBytes, f.size-f.offset))
	if errors.Is(err, fs.ErrNotExist) || err == nil && len(f.unread) == 0 {
		return Missing(fmt.Sprintf("%s went away after %d of its %d bytes had been read", f.name, f.offset, f.size))
	}
	f.offset += int64(len(f.unread))
	return err
}

func (f *file) Read(p []byte) (int, error) {
	err := f.fill()
	n := copy(p, f.unread)
	f.unread = f.unread[n:]
	return n, err
}
