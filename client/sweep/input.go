package sweep

import (
	"bufio"
	"io"
	"sync"
)

// input is standard input that can go to another try of the command, if no earlier one got any of it.
// Without that, a run from a terminal at which nobody types could not survive preemption.
type input struct {
	reader *bufio.Reader
	peek   sync.Once
	// ready is closed once there is something to read, or err says why there never will be.
	ready chan struct{}
	err   error
}

func newInput(from io.Reader) *input {
	return &input{reader: bufio.NewReader(from), ready: make(chan struct{})}
}

// feed is one try's use of an input.
type feed struct {
	*input
	stopped chan struct{}
	// decide settles which came first: the first byte, or the stop.
	decide sync.Once
	fed    bool
}

func (in *input) newFeed() *feed { return &feed{input: in, stopped: make(chan struct{})} }

func (f *feed) Read(p []byte) (int, error) {
	f.peek.Do(func() {
		go func() {
			_, f.err = f.reader.Peek(1)
			close(f.ready)
		}()
	})
	select {
	case <-f.ready:
	case <-f.stopped:
		return 0, io.EOF
	}
	if f.err != nil {
		return 0, f.err
	}
	if f.decide.Do(func() { f.fed = true }); !f.fed {
		return 0, io.EOF
	}
	return f.reader.Read(p)
}

// stop reports whether the try took any of the input.
func (f *feed) stop() (fed bool) {
	f.decide.Do(func() {})
	close(f.stopped)
	return f.fed
}
