// Package streamconn gives a Connect stream a connection of its own, behind net/http's interfaces. Such a stream
// connection carries one call at a time, and is then reused.
//
// net/http's HTTP/2 passes each message through four goroutines. Here the sender writes to the socket and the receiver
// reads from it; docs/project/performance.md says what that gains. The connection begins as an HTTP/1.1 upgrade, so a proxy
// that does not know the protocol refuses cleanly, and the call goes by HTTP/2.
//
// Each side then sends frames: a kind, a length of four bytes, and that much payload. A request or a response is a head,
// any data, and a last frame. Heartbeats may come between any two frames.
package streamconn

import (
	"bufio"
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/textproto"
	"os"
	"sync"
	"time"
)

const (
	// protocol is the name in the upgrade. Released clients and nodes send it, so it cannot change.
	protocol = "sluice-line/1"
	// heartbeatField is the field of the upgrade that says how often the client wants a heartbeat.
	heartbeatField = "Sluice-Beat"
	// A head is a list of MIME fields. A request's includes its path, and a response's its status.
	pathField, statusField = "Sluice-Path", "Sluice-Status"

	maxHeadBytes = 64 << 10
	// prefixBytes is a kind and a length, both of a frame and of a Connect message.
	prefixBytes = 5
)

type kind byte

const (
	headFrame kind = iota
	dataFrame
	lastFrame
	beatFrame
)

// Heartbeat says how a connection finds a peer that has frozen or vanished.
type Heartbeat struct {
	// Interval is how often each side sends something, and Timeout how long a read waits for that. Zero waits for ever.
	Interval, Timeout time.Duration
}

// streamConn is either end of a stream connection.
type streamConn struct {
	socket    net.Conn
	in        *bufio.Reader
	heartbeat Heartbeat
	// abort cancels lifetime with a reason, which closes the connection.
	lifetime context.Context
	abort    context.CancelCauseFunc
	// arrivals has each request or response as its head comes.
	arrivals chan arrival
	silence  silenceTimer
	sending  sync.Mutex
}

type arrival struct {
	head http.Header
	body *body
}

// open takes over a connection that has been upgraded. It reuses the buffer, which must be empty.
func open(ctx context.Context, socket net.Conn, buffer *bufio.Reader, heartbeat Heartbeat) *streamConn {
	sc := &streamConn{socket: socket, in: buffer, heartbeat: heartbeat, arrivals: make(chan arrival)}
	sc.lifetime, sc.abort = context.WithCancelCause(ctx)
	sc.in.Reset(watchedReader{sc})
	context.AfterFunc(sc.lifetime, func() { _ = socket.Close() })
	time.AfterFunc(heartbeat.Interval, sc.beat)
	go func() { sc.abort(sc.listen()) }()
	return sc
}

// listen reads whenever no body is being read, so that a peer's leaving is noticed at once.
func (sc *streamConn) listen() error {
	for {
		kind, size, err := sc.nextFrame()
		if err != nil {
			return err
		}
		if kind != headFrame || size > maxHeadBytes {
			return fmt.Errorf("a frame of kind %d and %d bytes came in place of a head", kind, size)
		}
		text := make([]byte, size)
		if _, err := io.ReadFull(sc.in, text); err != nil {
			return err
		}
		head, err := textproto.NewReader(bufio.NewReaderSize(bytes.NewReader(text), size)).ReadMIMEHeader()
		if err != nil {
			return fmt.Errorf("a head cannot be read: %v", err) //nolint:errorlint // An EOF in it would pass for a stream's clean end.
		}
		b := &body{conn: sc, read: make(chan struct{})}
		select {
		case sc.arrivals <- arrival{http.Header(head), b}:
		case <-sc.lifetime.Done():
			return nil
		}
		select {
		case <-b.read:
		case <-sc.lifetime.Done():
			return nil
		}
	}
}

// nextFrame reads up to the payload of the next frame that is not a heartbeat.
func (sc *streamConn) nextFrame() (_ kind, size int, _ error) {
	for {
		prefix, err := sc.in.Peek(prefixBytes)
		if err != nil {
			return 0, 0, err
		}
		kind, size := kind(prefix[0]), int(binary.BigEndian.Uint32(prefix[1:]))
		_, err = sc.in.Discard(prefixBytes)
		if kind != beatFrame || size > 0 {
			return kind, size, err
		}
	}
}

// watchedReader never returns io.EOF: only a last frame ends anything cleanly.
type watchedReader struct{ *streamConn }

func (r watchedReader) Read(p []byte) (int, error) {
	r.silence.restart()
	count, err := r.socket.Read(p)
	r.silence.stop()
	switch {
	case err == nil || errors.Is(err, os.ErrDeadlineExceeded) && r.lifetime.Err() == nil: // A handler that set a deadline may still answer.
		return count, err
	case errors.Is(err, io.EOF):
		err = io.ErrUnexpectedEOF
	}
	return count, r.fail(err)
}

// fail aborts the connection, and returns the first reason for that.
func (sc *streamConn) fail(err error) error {
	sc.abort(err)
	return context.Cause(sc.lifetime)
}

func (sc *streamConn) beat() {
	if sc.lifetime.Err() != nil {
		return
	}
	time.AfterFunc(sc.heartbeat.Interval, sc.beat)
	problem := sc.silence.countBeat(sc.heartbeat)
	if problem != nil {
		sc.abort(problem)
	}
	// A write under way does as well as a heartbeat.
	if sc.sending.TryLock() {
		defer sc.sending.Unlock()
		if _, err := sc.socket.Write(appendPrefix(nil, beatFrame, 0)); err != nil {
			sc.abort(err)
		}
	}
}

// send writes whole frames, which may come in parts.
func (sc *streamConn) send(frames []byte, rest ...[]byte) (err error) {
	sc.sending.Lock()
	defer sc.sending.Unlock()
	if len(rest) == 0 {
		_, err = sc.socket.Write(frames) // Unlike net.Buffers, this allocates nothing.
	} else {
		buffers := append(net.Buffers{frames}, rest...)
		_, err = buffers.WriteTo(sc.socket)
	}
	if err != nil {
		return sc.fail(err)
	}
	return nil
}
