// Package outputlog keeps the latest output of one lease on disk, with its two streams interleaved.
package outputlog

import (
	"encoding/binary"
	"errors"
	"os"
	"path/filepath"
	"strconv"
	"sync"

	"github.com/sluice-scheduler/sluice/api"
)

// A log is a row of segment files, so that dropping old output is removing a file. A segment is a row of records.
// A record's header gives its position in all the lease's output, its length, and whether it is standard error.
// So any gap, whether from the cap or from a full disk, shows as a jump in position.
const (
	segmentBytes = 4 << 20
	// keptSegments leaves 16 MiB in full segments, besides the one being written.
	keptSegments = 5
	// slots is how many file names the segments take in turn, so that a log can be found without a listing.
	slots       = keptSegments + 1
	headerBytes = 8 + 4 + 1
)

// Log is safe for concurrent use. It makes no file until there is output.
type Log struct {
	dir string

	mu   sync.Mutex
	name string
	// first is the number of the oldest segment, and sizes has an entry for it and each later one.
	first   int
	sizes   []int64
	newest  *os.File
	written uint64
	closed  bool
	// grown is nil unless a reader waits.
	grown chan struct{}
}

// New returns a log whose files are in dir and begin with name.
func New(dir, name string) *Log { return &Log{dir: dir, name: name} }

func fileName(log string, segment int) string {
	return log + "." + strconv.Itoa(segment%slots) + ".log"
}

func (l *Log) path(segment int) string { return filepath.Join(l.dir, fileName(l.name, segment)) }

// Rename makes the log's files begin with another name. If it fails, they keep the old one.
func (l *Log) Rename(name string) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	if name == l.name {
		return nil
	}
	renamed := func(i int) string { return filepath.Join(l.dir, fileName(name, l.first+i)) }
	for i := range l.sizes {
		if err := os.Rename(l.path(l.first+i), renamed(i)); err != nil {
			for done := range i {
				err = errors.Join(err, os.Rename(renamed(done), l.path(l.first+done)))
			}
			return err
		}
	}
	l.name = name
	return nil
}

// Prepare makes a new log's first file now, so that its first output need not wait for that.
func (l *Log) Prepare() error {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.rotate()
}

// Append adds a piece of one stream, unless the log is closed. If it fails, readers see the piece as dropped.
func (l *Log) Append(piece *api.Output) error {
	data, stderr := piece.GetStdout(), byte(0)
	if len(data) == 0 {
		data, stderr = piece.GetStderr(), 1
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.closed {
		return nil
	}
	defer l.wake()
	header := binary.LittleEndian.AppendUint64(make([]byte, 0, headerBytes), l.written)
	header = append(binary.LittleEndian.AppendUint32(header, uint32(len(data))), stderr)
	l.written += uint64(len(data))
	if l.newest == nil || l.sizes[len(l.sizes)-1] >= segmentBytes {
		if err := l.rotate(); err != nil {
			return err
		}
	}
	// A reader that knows only the file's size must not find part of a record, with whole ones written over it.
	size := &l.sizes[len(l.sizes)-1]
	_, err := l.newest.WriteAt(header, *size)
	if err == nil {
		_, err = l.newest.WriteAt(data, *size+headerBytes)
	}
	if err != nil {
		return errors.Join(err, l.newest.Truncate(*size))
	}
	*size += headerBytes + int64(len(data))
	return nil
}

func (l *Log) rotate() error {
	next, err := os.OpenFile(l.path(l.first+len(l.sizes)), os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return err
	}
	if l.newest != nil {
		err = l.newest.Close()
	}
	l.newest, l.sizes = next, append(l.sizes, 0)
	if len(l.sizes) > keptSegments {
		err = errors.Join(err, os.Remove(l.path(l.first)))
		l.first, l.sizes = l.first+1, l.sizes[1:]
	}
	return err
}

func (l *Log) wake() {
	if l.grown != nil {
		close(l.grown)
		l.grown = nil
	}
}

// Close says that there will be no more output. The log can still be read.
func (l *Log) Close() error {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.closed = true
	l.wake()
	newest := l.newest
	if l.newest = nil; newest == nil {
		return nil
	}
	return newest.Close()
}

// Remove deletes a closed log's files.
func (l *Log) Remove() error {
	l.mu.Lock()
	defer l.mu.Unlock()
	var err error
	for ; len(l.sizes) > 0; l.first, l.sizes = l.first+1, l.sizes[1:] {
		err = errors.Join(err, os.Remove(l.path(l.first)))
	}
	return err
}
