//go:build linux

package nm

import (
	"bytes"
	"context"
	"io"
	"net"
	"strings"
	"time"

	"github.com/sluice-scheduler/sluice/internal/nodelink"
)

// Guest is another protocol on the node's port.
type Guest interface {
	// Magic begins each of its connections. Its first byte begins neither HTTP nor TLS.
	Magic() string
	// Serve serves one connection from its first byte. The context ends when the node begins to stop.
	Serve(ctx context.Context, n *Node, conn net.Conn)
}

// invited is the process's, as the node is.
var invited Guest

// Invite has the node serve a guest. It must be called before Start.
func Invite(guest Guest) { invited = guest }

// Config returns what the node was started with.
func (n *Node) Config() Config { return n.config }

// Welcome returns the latest manager's welcome, and the time by its clock. It waits a while for the first, and then gives nil.
func (n *Node) Welcome() (welcome *nodelink.Welcome, now time.Time) {
	n.awaitFor(grantPatience, func() bool {
		welcome, now = n.manager.welcome, n.managerNow()
		return welcome != nil
	})
	return welcome, now
}

// shareWithGuest returns a listener whose connections are the guest's if they begin as its do.
func (n *Node) shareWithGuest(listener net.Listener) net.Listener {
	if invited == nil {
		return listener
	}
	return sharedListener{listener, n}
}

type sharedListener struct {
	net.Listener
	node *Node
}

func (l sharedListener) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	if tcp, ok := conn.(*net.TCPConn); ok {
		return &unsortedConn{TCPConn: tcp, node: l.node}, nil
	}
	return conn, err
}

// unsortedConn is sorted by the HTTP server's own first read, which costs its clients no system call and no goroutine.
type unsortedConn struct {
	*net.TCPConn
	// node is nil after that read.
	node *Node
}

func (c *unsortedConn) Read(buffer []byte) (int, error) {
	count, err := c.TCPConn.Read(buffer)
	n := c.node
	if n == nil || count == 0 {
		return count, err
	}
	c.node = nil
	if magic := invited.Magic(); !strings.HasPrefix(magic, string(buffer[:min(count, len(magic))])) {
		return count, err
	}
	invited.Serve(n.stopping, n, replayedConn{c.TCPConn, io.MultiReader(bytes.NewReader(bytes.Clone(buffer[:count])), c.TCPConn)})
	return 0, io.EOF
}

type replayedConn struct {
	net.Conn
	in io.Reader
}

func (c replayedConn) Read(buffer []byte) (int, error) { return c.in.Read(buffer) }
