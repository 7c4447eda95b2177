package line

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strconv"
	"sync"
	"sync/atomic"
)

// pieceBytes is the most of a request that is held in memory. A proxy passes on whatever it is sent.
const pieceBytes = 128 << 10

// call is a client's use of a line.
type call struct {
	line    *line
	request *http.Request
	// unfinished counts the request and the response. When both are complete, the line is free.
	unfinished atomic.Int32
	answered   atomic.Bool
	free       func()
	// disregard keeps the end of the request's context from cutting the line, unless it is too late.
	disregard func() bool
}

// call returns once the response has begun. It calls free if the line is left fit for another.
func (l *line) call(request *http.Request, free func()) (*http.Response, error) {
	ctx := request.Context()
	c := &call{line: l, request: request, disregard: context.AfterFunc(ctx, func() { l.cut(context.Cause(ctx)) })}
	forget := context.AfterFunc(l.life, func() {
		c.disregard()
		_ = request.Body.Close()
	})
	c.free = func() {
		if forget() {
			free()
		}
	}
	c.unfinished.Store(2)

	d := newDraft()
	d.head(request.Header, pathField, request.URL.RequestURI())
	if request.ContentLength <= 0 || request.ContentLength > pieceBytes {
		go func() { c.sent(c.sendStream(d)) }()
	} else {
		c.sent(c.sendWhole(d))
	}
	select {
	case response := <-l.arrivals:
		status, err := strconv.Atoi(response.head.Get(statusField))
		if err != nil {
			return nil, l.fail(fmt.Errorf("the response's status: %w", err))
		}
		response.head.Del(statusField)
		return &http.Response{
			StatusCode: status, Status: fmt.Sprint(status, " ", http.StatusText(status)), Proto: "HTTP/2.0", ProtoMajor: 2,
			Header: response.head, ContentLength: -1, Request: request,
			Body: &responseBody{body: response.body, complete: sync.OnceFunc(c.received)},
		}, nil
	case <-l.life.Done():
		return nil, context.Cause(l.life)
	}
}

func (c *call) sendWhole(d *draft) error {
	if err := d.frame(lastFrame, func() error { return d.fill(c.request.Body, int(c.request.ContentLength)) }); err != nil {
		return err
	}
	return d.sendOn(c.line)
}

// sendStream sends each message in one write, though Connect hands over its prefix apart. The head goes with the first.
func (c *call) sendStream(d *draft) error {
	for prefix, left := make([]byte, prefixBytes), 0; ; d = nil {
		var start int
		var err error
		if left == 0 {
			start, err = io.ReadFull(c.request.Body, prefix)
			left = int(binary.BigEndian.Uint32(prefix[1:]))
		}
		if d == nil {
			d = newDraft()
		}
		if err == nil {
			piece := min(left, pieceBytes)
			left -= piece
			err = d.frame(dataFrame, func() error {
				d.Write(prefix[:start])
				return d.fill(c.request.Body, piece)
			})
		}
		switch {
		case err == nil:
			if err := d.sendOn(c.line); err != nil {
				return err
			}
		case errors.Is(err, io.EOF) || c.answered.Load():
			d.prefix(lastFrame, 0)
			return d.sendOn(c.line)
		default:
			return err
		}
	}
}

func (c *call) sent(err error) {
	if _ = c.request.Body.Close(); err != nil {
		c.line.cut(err)
	}
	c.finishHalf()
}

// received stops a request that is still being sent, since the server has heard enough.
func (c *call) received() {
	c.answered.Store(true)
	if _ = c.request.Body.Close(); c.disregard() {
		c.finishHalf()
	}
}

func (c *call) finishHalf() {
	if c.unfinished.Add(-1) == 0 {
		c.free()
	}
}

type responseBody struct {
	*body
	complete func()
}

func (b *responseBody) Read(p []byte) (int, error) {
	count, err := b.body.Read(p)
	if errors.Is(err, io.EOF) {
		b.complete()
	}
	return count, err
}

// Close before the end is how the server is told that nobody listens.
func (b *responseBody) Close() error {
	select {
	case <-b.read:
		b.complete()
	default:
		b.line.cut(http.ErrBodyReadAfterClose)
	}
	return b.body.Close()
}
