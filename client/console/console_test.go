package console

import (
	"bytes"
	"os"
	"slices"
	"strings"
	"testing"
	"unicode/utf8"

	"pgregory.net/rapid"
)

func TestLinesDoNotDependOnHowOutputIsCut(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		pieces := rapid.SliceOf(rapid.StringOf(rapid.RuneFrom([]rune("aé\r\n\x00")))).Draw(t, "pieces")
		var got, want bytes.Buffer
		lines := NewLines(&got, Prefix("[3] "))
		for _, piece := range pieces {
			if n, err := lines.Write([]byte(piece)); n != len(piece) || err != nil {
				t.Fatalf("wrote %d of %d: %v", n, len(piece), err)
			}
			if got.Len() > 0 && !bytes.HasSuffix(got.Bytes(), []byte("\n")) {
				t.Fatalf("part of a line was passed on: %q", &got)
			}
		}
		for line := range strings.Lines(strings.Join(pieces, "")) {
			want.WriteString("[3] " + strings.TrimSuffix(line, "\n") + "\n")
		}
		if err := lines.Close(); err != nil || got.String() != want.String() {
			t.Fatalf("got %q, %v; want %q", &got, err, &want)
		}
	})
}

func TestAnEndlessLineIsBrokenBetweenCharacters(t *testing.T) {
	text := []byte(strings.Repeat("€", 200_000))
	var got bytes.Buffer
	lines := NewLines(&got, Prefix(""))
	for piece := range slices.Chunk(text, 10_000) {
		if _, err := lines.Write(piece); err != nil || len(lines.partial) > MaxLineBytes {
			t.Fatalf("%d bytes are held; %v", len(lines.partial), err)
		}
	}
	if err := lines.Close(); err != nil || !utf8.Valid(got.Bytes()) || !bytes.Equal(bytes.ReplaceAll(got.Bytes(), []byte("\n"), nil), text) {
		t.Errorf("the text changed; %v", err)
	}
}

func TestPrintable(t *testing.T) {
	for text, want := range map[string]string{
		`plain "text" \ é 日本`: `plain "text" \ é 日本`,
		"\x1b[2J\ta\r\n":      `\x1b[2J\ta\r\n`,
		"\u202eexe\u009b":     `\u202eexe\u009b`,
		"caf\xe9 \ufffd":      "caf\\xe9 \ufffd",
	} {
		if got := Printable(text); got != want {
			t.Errorf("%q became %q, want %q", text, got, want)
		}
	}
}

func TestProgressGivesWayToOutput(t *testing.T) {
	for terminal, want := range map[bool]string{
		true:  eraseLine + "1 of 2" + eraseLine + "sluice: hi\n" + eraseLine + "2 of 2" + eraseLine,
		false: "sluice: hi\n",
	} {
		var screen strings.Builder
		c := &Console{stdout: &screen, stderr: &screen, terminal: terminal}
		c.ShowProgress("1 of 2")
		c.Sayf("hi")
		c.ShowProgress("2 of 2")
		c.ShowProgress("")
		if screen.String() != want {
			t.Errorf("terminal %v: got %q, want %q", terminal, &screen, want)
		}
	}
}

func TestTheNullDeviceIsNoInput(t *testing.T) {
	for path, isInput := range map[string]bool{os.DevNull: false, "console_test.go": true} {
		file, err := os.Open(path)
		if err != nil {
			t.Fatal(err)
		}
		if input := Input(file); (input != nil) != isInput {
			t.Errorf("%s gave %v", path, input)
		}
		_ = file.Close()
	}
}
