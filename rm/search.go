package rm

import (
	"strings"

	"connectrpc.com/connect"

	"github.com/sluice-scheduler/sluice/api"
)

const maxSearchBytes = 256

// search looks for text in any letter case. Its methods run on the loop.
type search struct {
	text string
	// inNumbers says that the text could be in a lease's id without being in its app's.
	inNumbers bool
}

// verdict is what the latest search made of an app or a host, which thousands of leases may share.
type verdict struct {
	of    *search
	found bool
}

func searchOf(request *api.SearchRequest) (*search, error) {
	text := strings.TrimSpace(request.GetText())
	if len(text) > maxSearchBytes {
		return nil, refuse(connect.CodeInvalidArgument, "the search has %d bytes; the limit is %d", len(text), maxSearchBytes)
	}
	return &search{strings.ToLower(text), strings.Contains(text, ".") || strings.Trim(text, "0123456789") == ""}, nil
}

func (s *search) finds(fields ...string) bool {
	for _, field := range fields {
		if strings.Contains(strings.ToLower(field), s.text) {
			return true
		}
	}
	return false
}

func (s *search) findsApp(a *app) bool { return s.finds(a.id, a.name, a.user, a.queue) }

func (s *search) findsNode(n *node) bool {
	if s.finds(n.host, n.id, n.agentID) || n.agent.instance != nil && s.finds(n.agent.instance.profile) {
		return true
	}
	for _, value := range n.agent.attributes {
		if s.finds(value) {
			return true
		}
	}
	return false
}

func (s *search) findsLease(l *lease) bool {
	if l.app.searched.of != s {
		l.app.searched = verdict{s, s.findsApp(l.app)}
	}
	if l.node.searched.of != s {
		l.node.searched = verdict{s, s.finds(l.node.host)}
	}
	return l.app.searched.found || l.node.searched.found || s.inNumbers && strings.Contains(l.id, s.text)
}
