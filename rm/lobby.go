package rm

import (
	"bytes"
	"container/list"
	"context"
	"encoding/binary"
	"io"
	"net"
	"net/http"
	"sync"
	"time"

	"connectrpc.com/connect"
	"google.golang.org/protobuf/encoding/protowire"

	"github.com/sluice-scheduler/sluice/internal/nodelink"
)

// lobby holds those who have yet to prove who they are. When it is full the oldest goes: an honest caller proves
// itself at once, and refusing the newest would let a silent crowd keep it out.
type lobby struct {
	room    int
	mu      sync.Mutex
	waiting list.List
}

// enter returns how to leave. After that, evict is not called.
func (l *lobby) enter(evict func()) (leave func()) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.waiting.Len() >= l.room {
		l.waiting.Remove(l.waiting.Front()).(func())()
	}
	place := l.waiting.PushBack(evict)
	return sync.OnceFunc(func() {
		l.mu.Lock()
		defer l.mu.Unlock()
		l.waiting.Remove(place)
	})
}

type provenKey struct{}

// LimitStrangers bounds a server's connections on which no token or node key has been shown. Call it before the server serves.
func LimitStrangers(server *http.Server) { limitStrangers(server, maxUnprovenConnections) }

func limitStrangers(server *http.Server, room int) {
	strangers := &lobby{room: room}
	var leaves sync.Map
	server.ConnContext = func(ctx context.Context, c net.Conn) context.Context {
		leave := strangers.enter(func() { go c.Close() }) // Closing TLS writes, and so may wait.
		leaves.Store(c, leave)
		return context.WithValue(ctx, provenKey{}, leave)
	}
	server.ConnState = func(c net.Conn, state http.ConnState) {
		if state != http.StateClosed {
			return
		}
		if leave, found := leaves.LoadAndDelete(c); found {
			leave.(func())()
		}
	}
}

func markProven(ctx context.Context) {
	if leave, limited := ctx.Value(provenKey{}).(func()); limited {
		leave()
	}
}

const (
	// envelopeBytes is a message's flags and length, in both gRPC and Connect.
	envelopeBytes = 5
	// proofBytes is how much of its first report a node has to prove itself in.
	proofBytes = 4 << 10
)

// admitNode reads only the start of a node's first report until that has proved the node.
// Every release writes a message's fields in order of number, so the proof comes before the leases.
func (g *gate) admitNode(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		// Only a caller in this process has no deadlines.
		readBy := func(t time.Time) { _ = http.NewResponseController(w).SetReadDeadline(t) }
		readBy(time.Now().Add(helloTimeout))
		leave := g.joining.enter(func() { readBy(time.Unix(1, 0)) })
		start, err := readStart(r.Body)
		if leave(); err != nil {
			g.turnAway(w, r, refuse(connect.CodeDeadlineExceeded, "no hello came in time"))
			return
		}
		proof := proofIn(start[envelopeBytes:])
		if _, err := onLoop(g.Manager, func() (*node, error) { return g.admit(proof) }); err != nil {
			g.turnAway(w, r, err)
			return
		}
		readBy(time.Time{})
		r = r.WithContext(r.Context())
		r.Body = struct {
			io.Reader
			io.Closer
		}{io.MultiReader(bytes.NewReader(start), r.Body), r.Body}
		(&visit{gate: g, request: r}).serve(next, w)
	})
}

func readStart(body io.Reader) ([]byte, error) {
	start := make([]byte, envelopeBytes)
	if _, err := io.ReadFull(body, start); err != nil {
		return nil, err
	}
	start = append(start, make([]byte, min(binary.BigEndian.Uint32(start[1:]), proofBytes))...)
	_, err := io.ReadFull(body, start[envelopeBytes:])
	return start, err
}

// proofIn returns as much of a hello's node, agent, secret and key as the start of a report has.
func proofIn(report []byte) *nodelink.Hello {
	hello := new(nodelink.Hello)
	field, kind, size := protowire.ConsumeTag(report)
	if size < 0 || field != 1 || kind != protowire.BytesType {
		return hello
	}
	length, lengthSize := protowire.ConsumeVarint(report[size:])
	if lengthSize < 0 {
		return hello
	}
	rest := report[size+lengthSize:]
	for rest = rest[:min(uint64(len(rest)), length)]; ; {
		if field, kind, size = protowire.ConsumeTag(rest); size < 0 || kind != protowire.BytesType {
			return hello
		}
		value, valueSize := protowire.ConsumeBytes(rest[size:])
		if valueSize < 0 {
			return hello
		}
		switch rest = rest[size+valueSize:]; field {
		case 1:
			hello.Node = string(value)
		case 2:
			hello.Agent = string(value)
		case 3:
			hello.Secret = value
		case 4:
			hello.Key = value
		default:
			return hello
		}
	}
}
