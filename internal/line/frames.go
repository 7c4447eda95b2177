package line

import (
	"bytes"
	"encoding/binary"
	"io"
	"net/http"
	"sync"
)

func appendPrefix(to []byte, kind kind, size int) []byte {
	return binary.BigEndian.AppendUint32(append(to, byte(kind)), uint32(size))
}

// draft gathers frames for one write. Drafts are shared, so a quiet line holds none.
type draft struct{ bytes.Buffer }

var drafts = sync.Pool{New: func() any { return new(draft) }}

func newDraft() *draft { return drafts.Get().(*draft) }

func (d *draft) prefix(kind kind, size int) { d.Write(appendPrefix(d.AvailableBuffer(), kind, size)) }

// frame adds a frame whose payload is what write adds.
func (d *draft) frame(kind kind, write func() error) error {
	start := d.Len()
	d.prefix(kind, 0)
	err := write()
	appendPrefix(d.Bytes()[start:start], kind, d.Len()-start-prefixBytes)
	return err
}

func (d *draft) head(fields http.Header, name, value string) {
	_ = d.frame(headFrame, func() error { // A buffer takes every write.
		d.WriteString(name + ": " + value + "\r\n")
		err := fields.Write(d)
		d.WriteString("\r\n")
		return err
	})
}

// fill adds exactly size bytes.
func (d *draft) fill(from io.Reader, size int) error {
	d.Grow(size)
	room := d.AvailableBuffer()[:size]
	count, err := io.ReadFull(from, room)
	d.Write(room[:count])
	return err
}

// sendOn sends the draft, and then the rest of its last frame if there is any. That ends the draft.
func (d *draft) sendOn(l *line, rest ...[]byte) error {
	defer drafts.Put(d)
	defer d.Reset()
	return l.send(append([][]byte{d.Bytes()}, rest...)...)
}
