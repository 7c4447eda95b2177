package line

import (
	"cmp"
	"context"
	"net"
	"net/http"
	"net/url"
	"strconv"
	"time"
)

const (
	// fastestBeat bounds what a client can have the server send it.
	fastestBeat = time.Second
	// A write of directBytes or more is not copied into a draft.
	directBytes = 32 << 10
)

// IsAskedFor reports whether a request is the upgrade to a line.
func IsAskedFor(r *http.Request) bool {
	return r.ProtoMajor == 1 && r.Header.Get("Upgrade") == protocol
}

// Serve takes the upgrade, and passes the line's calls to the handler until the line or stop ends. Each call has the upgrade's
// context, and nothing else that would let it in: the handler checks it like any other. Closed is told when the connection is.
func Serve(stop context.Context, w http.ResponseWriter, upgrade *http.Request, handler http.Handler, pulse Pulse, closed func(net.Conn)) {
	conn, buffers, err := http.NewResponseController(w).Hijack()
	if err != nil {
		return
	}
	defer closed(conn)
	defer conn.Close()
	if wanted, err := time.ParseDuration(upgrade.Header.Get(beatField)); err == nil {
		pulse.Beat = min(pulse.Beat, max(wanted, fastestBeat))
	}
	const switching = "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: " + protocol + "\r\n\r\n"
	if _, err := conn.Write([]byte(switching)); err != nil || buffers.Reader.Buffered() > 0 {
		return
	}
	l := open(upgrade.Context(), conn, buffers.Reader, pulse)
	defer context.AfterFunc(stop, func() { l.cut(http.ErrServerClosed) })()
	defer l.cut(nil)
	l.serve(upgrade, handler)
}

func (l *line) serve(upgrade *http.Request, handler http.Handler) {
	for {
		select {
		case call := <-l.arrivals:
			if !l.answer(call, upgrade, handler) {
				return
			}
		case <-l.life.Done():
			return
		}
	}
}

// answer reports whether the line can take another call.
func (l *line) answer(call arrival, upgrade *http.Request, handler http.Handler) bool {
	_ = l.conn.SetDeadline(time.Time{}) // The last call's. This fails only along with the first read.
	ctx, cancel := context.WithCancel(l.life)
	defer cancel()
	r, path := upgrade.WithContext(ctx), call.head.Get(pathField)
	var err error
	if r.URL, err = url.ParseRequestURI(path); err != nil {
		return false
	}
	call.head.Del(pathField)
	r.Method, r.RequestURI, r.Header, r.Body, r.ContentLength = http.MethodPost, path, call.head, call.body, -1
	// Connect goes by this to know that both sides may send at once.
	r.Proto, r.ProtoMajor, r.ProtoMinor = "HTTP/2.0", 2, 0
	w := &responseWriter{line: l, header: http.Header{}}
	handler.ServeHTTP(w, r)
	cancel()
	_ = call.body.Close()
	w.begin().prefix(lastFrame, 0)
	// Closing a connection with unread input would reset it, and lose the end of the response.
	return w.FlushError() == nil && call.body.skip()
}

// responseWriter is for one goroutine at a time, but for its deadlines.
type responseWriter struct {
	line   *line
	header http.Header
	status int
	begun  bool
	// draft is nil while nothing waits to be flushed.
	draft *draft
}

func (w *responseWriter) Header() http.Header { return w.header }

func (w *responseWriter) WriteHeader(status int) { w.status = cmp.Or(w.status, status) }

// begin returns the draft, which starts with the head unless that has gone.
func (w *responseWriter) begin() *draft {
	if w.draft == nil {
		w.draft = newDraft()
	}
	if !w.begun {
		w.begun = true
		w.draft.head(w.header, statusField, strconv.Itoa(cmp.Or(w.status, http.StatusOK)))
	}
	return w.draft
}

func (w *responseWriter) Write(p []byte) (int, error) {
	d := w.begin()
	if d.prefix(dataFrame, len(p)); d.Len()+len(p) < directBytes {
		return d.Write(p)
	}
	w.draft = nil
	if err := d.sendOn(w.line, p); err != nil {
		return 0, err
	}
	return len(p), nil
}

func (w *responseWriter) Flush() { _ = w.FlushError() } // The call's context tells of a failure.

func (w *responseWriter) FlushError() error {
	if w.draft == nil && w.begun {
		return nil
	}
	d := w.begin()
	w.draft = nil
	return d.sendOn(w.line)
}

func (w *responseWriter) SetReadDeadline(t time.Time) error  { return w.line.conn.SetReadDeadline(t) }
func (w *responseWriter) SetWriteDeadline(t time.Time) error { return w.line.conn.SetWriteDeadline(t) }
