package line

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"sync"
	"sync/atomic"
)

// body is a request or a response, read straight from the connection.
type body struct {
	line *line
	// read is closed once the last frame has been.
	read   chan struct{}
	closed atomic.Bool

	mu sync.Mutex
	// left is what remains of the current frame, and last whether any follows it.
	left int
	last bool
}

func (b *body) Read(p []byte) (int, error) {
	if b.closed.Load() {
		return 0, http.ErrBodyReadAfterClose
	}
	return b.take(p)
}

func (b *body) Close() error {
	b.closed.Store(true)
	return nil
}

func (b *body) take(p []byte) (count int, err error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.left == 0 && b.last {
		return 0, io.EOF
	}
	if b.left == 0 {
		err = b.nextFrame()
	}
	if b.left > 0 && err == nil {
		count, err = b.line.in.Read(p[:min(len(p), b.left)])
		b.left -= count
	}
	if b.left == 0 && b.last {
		close(b.read)
		if count == 0 {
			err = io.EOF
		}
	}
	return count, err
}

func (b *body) nextFrame() error {
	for b.left == 0 && !b.last {
		kind, size, err := b.line.nextFrame()
		if err != nil {
			return err
		}
		if kind != dataFrame && kind != lastFrame {
			return b.line.fail(fmt.Errorf("a frame of kind %d came in the middle of a call", kind))
		}
		b.left, b.last = size, kind == lastFrame
	}
	return nil
}

// skip reads what nobody else will, and reports whether the line can take another call.
func (b *body) skip() bool {
	for scrap := make([]byte, 512); ; {
		if _, err := b.take(scrap); err != nil {
			return errors.Is(err, io.EOF)
		}
	}
}
