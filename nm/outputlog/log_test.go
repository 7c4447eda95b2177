package outputlog

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"slices"
	"testing"

	"github.com/sluice-scheduler/sluice/api"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func describe(piece *api.Output) string {
	return fmt.Sprintf("%d|%s|%s", piece.GetDropped(), piece.GetStdout(), piece.GetStderr())
}

func expect(t *testing.T, l *Log, want ...string) {
	t.Helper()
	var got []string
	check(t, l.Read(t.Context(), false, func(piece *api.Output) error {
		got = append(got, describe(piece))
		return nil
	}))
	if !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

func out(text string) *api.Output { return &api.Output{Stdout: []byte(text)} }

func TestStreamsInterleave(t *testing.T) {
	dir := t.TempDir()
	l := New(dir, "lease")
	expect(t, l)
	check(t, errors.Join(l.Append(out("a")), l.Append(out("b")), l.Append(&api.Output{Stderr: []byte("c")}), l.Append(out("d"))))
	expect(t, l, "0|ab|", "0||c", "0|d|")
	check(t, errors.Join(l.Close(), l.Remove(), os.Remove(dir)))
	expect(t, l, "4||")
}

func TestWhatTheDiskRefusesCountsAsDropped(t *testing.T) {
	l := New(t.TempDir(), "lease")
	check(t, l.Append(out("a")))
	working := l.newest
	readOnly, err := os.Open(working.Name())
	check(t, err)
	if l.newest = readOnly; l.Append(out("lost")) == nil {
		t.Fatal("the write did not fail")
	}
	expect(t, l, "0|a|", "4||")
	l.newest = working
	check(t, errors.Join(l.Append(out("b")), l.Close(), readOnly.Close()))
	expect(t, l, "0|a|", "4|b|")
}

func TestCapKeepsTheLatest(t *testing.T) {
	const pieces, pieceBytes = 30, 1 << 20
	l := New(t.TempDir(), "lease")
	for i := range pieces {
		check(t, l.Append(&api.Output{Stdout: bytes.Repeat([]byte{byte(i)}, pieceBytes)}))
	}
	check(t, l.Close())
	var position, kept int
	check(t, l.Read(t.Context(), true, func(piece *api.Output) error {
		position += int(piece.GetDropped())
		if got := piece.GetStdout()[0]; int(got) != position/pieceBytes {
			t.Errorf("piece %d is at %d", got, position)
		}
		position, kept = position+len(piece.GetStdout()), kept+len(piece.GetStdout())
		return nil
	}))
	if position != pieces*pieceBytes || kept < 16<<20 || kept > 20<<20 {
		t.Errorf("kept %d bytes, up to %d", kept, position)
	}
}

func TestFollowEndsWithTheLog(t *testing.T) {
	l, pieces := New(t.TempDir(), "lease"), make(chan string)
	go func() {
		pieces <- fmt.Sprint(l.Read(t.Context(), true, func(piece *api.Output) error {
			pieces <- describe(piece)
			return nil
		}))
	}()
	for _, text := range []string{"a", "b"} {
		check(t, l.Append(out(text)))
		if got := <-pieces; got != "0|"+text+"|" {
			t.Errorf("got %q for %q", got, text)
		}
	}
	check(t, l.Close())
	if got := <-pieces; got != "<nil>" {
		t.Errorf("the reader ended with %s", got)
	}
}
