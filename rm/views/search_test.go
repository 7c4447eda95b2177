package views

import (
	"testing"

	"github.com/sluice-scheduler/sluice/api"
	"github.com/sluice-scheduler/sluice/rm/ledger"
	"github.com/sluice-scheduler/sluice/rm/message"
)

func TestALeaseIsFoundByItsIDHostOrApp(t *testing.T) {
	a := &ledger.App{App: message.App{ID: "abc", User: "Alice", Name: "Nightly"}, Queue: "root.etl"}
	l := &ledger.Lease{Facts: message.Facts{Of: &a.App, Ask: 12, Index: 7}, App: a, Node: &ledger.Node{Node: message.Node{Host: "Agent9"}}}
	for text, want := range map[string]bool{
		"": true, "ABC.12": true, "12": true, ".7": true, "bc": true, "alice": true, " night ": true, "root.e": true, "agent9": true,
		"13": false, "abc.7": false, "bob": false,
	} {
		if s, err := NewSearch(&api.SearchRequest{Text: text}); err != nil || s.findsLease(l) != want {
			t.Errorf("%q: got the error %v, or not %v", text, err, want)
		}
	}
}
