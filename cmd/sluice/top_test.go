package main

import (
	"slices"
	"strings"
	"testing"
	"unicode"

	"pgregory.net/rapid"

	"github.com/sluice-scheduler/sluice/api"
)

func TestTopFitsAnyScreenWithAnyText(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		text := rapid.OneOf(rapid.String(), rapid.StringOf(rapid.RuneFrom([]rune("漢a\u0301\x1b\n\t\u009b\u202e😀"))))
		size := func() *api.Resources {
			return &api.Resources{MilliCpu: rapid.Int64Range(0, 1e9).Draw(t, "cpu"), MemMib: rapid.Int64Range(0, 1e9).Draw(t, "mem")}
		}
		var apps []*api.App
		var nodes []*api.NodeInfo
		queues := &api.ListQueuesResponse{}
		for _, name := range rapid.SliceOfN(text, 0, 12).Draw(t, "names") {
			apps = append(apps, &api.App{Name: name, User: name, Leased: size(), Waiting: []*api.AskWaiting{{Reason: name}}})
			nodes = append(nodes, &api.NodeInfo{Host: name, Problem: name, Leased: size()})
			queues.Queues = append(queues.Queues, &api.Queue{Path: name, Used: size(), FairShare: size()})
		}
		status := &api.StatusResponse{Master: text.Draw(t, "master"), Warnings: []string{text.Draw(t, "warning")}, Total: size(), Held: size(), Leased: size()}
		columns, rows := rapid.IntRange(1, 200).Draw(t, "columns"), rapid.IntRange(0, 60).Draw(t, "rows")
		lines := viewTop(status, queues, apps, nodes, maxTopRows).lines(columns, rows, plain)
		if len(lines) > rows {
			t.Fatalf("%d lines on %d rows", len(lines), rows)
		}
		for _, line := range lines {
			if cellsOf(line) > columns || strings.ContainsFunc(line, func(r rune) bool { return !unicode.IsGraphic(r) }) {
				t.Fatalf("%q on %d columns", line, columns)
			}
		}
	})
}

func TestClipCountsCells(t *testing.T) {
	for text, want := range map[string]string{"abcd": "abcd", "abcde": "abc~", "漢字": "漢字", "漢字a": "漢~", "a\u0301bcd": "a\u0301bcd"} {
		if got := clip(text, 4); got != want {
			t.Errorf("clip(%q, 4) = %q; want %q", text, got, want)
		}
	}
}

func TestShortTablesLeaveTheirRowsToLongOnes(t *testing.T) {
	tables := []topTable{{rows: make([][]string, 2)}, {rows: make([][]string, 50)}, {rows: make([][]string, 50)}}
	if got, want := shareRows(tables, 20), []int{2, 6, 6}; !slices.Equal(got, want) {
		t.Errorf("got %v; want %v", got, want)
	}
}
