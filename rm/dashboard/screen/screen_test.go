package screen

import (
	"fmt"
	"strings"
	"testing"
	"unicode"
	"unicode/utf8"
)

// describe writes styled text as {styles:text}, and ends each line with a bar.
func describe(s *Screen) string {
	var text strings.Builder
	for _, l := range s.Lines() {
		for _, part := range l.GetParts() {
			if len(part.GetStyles()) == 0 {
				text.WriteString(part.GetText())
			} else {
				fmt.Fprintf(&text, "{%s:%s}", strings.Join(part.GetStyles(), " "), part.GetText())
			}
		}
		text.WriteString("|")
	}
	return text.String()
}

var shows = map[string]string{
	"a\n\nb":                                         "a||b|",
	"dos\r\nline\r\n":                                "dos|line|",
	"10%\r50%\r100%\n":                               "100%|",
	"a long line\rshort\n":                           "shortg line|",
	"a long line\r\x1b[Kshort\n":                     "short|",
	"abc\x1b[2K\x1b[1Gd":                             "d|",
	"abc\b\b\x1b[1K":                                 "  c|",
	"\x1b7one\x1b8two\x1b[s 1\x1b[u 2":               "two 2|",
	"abcd\r\x1b[2X":                                  "  cd|",
	"e\u0301e\u0301e\u0301\rab":                      "abe\u0301|",
	"世界!\rabc":                                       "abc !|",
	"a\tb":                                           "a       b|",
	"one 0\ntwo 0\n\x1b[2Aone 9\ntwo 9\n":            "one 9|two 9|",
	"kept\nx\ny\n\x1b[2F\x1b[Jz":                     "kept|z|",
	"before\x1b[H\x1b[2Jafter":                       "before|after|",
	"\x1b[1;31merror\x1b[22m:\x1b[m é世":              "{bold red:error}{red::} é世|",
	"\x1b[92ma\nb\x1b[39;44mc\x1b[49md":              "{green:a}|{green:b}{on-blue:c}d|",
	"\x1b[38;5;196;4ma\x1b[0;38:2::0:255:0mb":        "{underline red:a}{green:b}|",
	"\x1b[4:3ma\x1b[24;58;5;1mb":                     "{underline:a}b|",
	"\x1b]0;title\a\x1b[?25l\x1b(Ba\a\x00\x1b[?25h":  "a|",
	"\x1b]8;;http://x\x1b\\link\x1b]8;;\x1b\\":       "link|",
	"\x1b]0;never ends\nerror":                       "|error|",
	"caf\xe9 \x9b31m \x9dok":                         "caf\ufffd \ufffd31m \ufffdok|",
	"cut \xe4\xb8":                                   "cut |",
	"cut \x1b[3":                                     "cut |",
	"\x1b[999999999Ca\x1b[999999999B\x1b[99999999Db": strings.Repeat(" ", maxJumpColumns) + "a|b|",
}

func TestOutputIsShownAsATerminalWouldHoweverItIsCutIntoPieces(t *testing.T) {
	for output, want := range shows {
		for cut := range len(output) {
			var s Screen
			s.Write(Source{}, 0, []byte(output[:cut]))
			s.Write(Source{}, uint64(cut), []byte(output[cut:]))
			if got := describe(&s); got != want {
				t.Errorf("%q, cut at %d: got %q, want %q", output, cut, got, want)
				break
			}
		}
	}
}

func TestStreamsThatTakeTurnsKeepTheirOwnCharactersAndStyles(t *testing.T) {
	var s Screen
	s.Write(Source{}, 0, []byte("\x1b[32m\xe4\xb8"))
	s.Write(Source{Stderr: true}, 7, []byte("!"))
	s.Write(Source{}, 8, []byte("\x96"))
	s.Write(Source{File: "gc.log"}, 9, []byte("pause"))
	if got, want := describe(&s), "!{green:世}|pause|"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestLinesSayWhereTheyWereWritten(t *testing.T) {
	var s Screen
	s.Write(Source{}, 100, []byte("\x1b[1mab\n\x1b[mc\nd"))
	var got string
	for _, l := range s.Lines() {
		got += fmt.Sprintf("%d-%d ", l.GetStart(), l.GetEnd())
	}
	if want := "100-107 107-112 112-113 "; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestRowsThatAreRedrawnAboveACutKeepTheirOrder(t *testing.T) {
	s := Screen{IsCut: true}
	s.Write(Source{}, 100, []byte("\x1b[1Athree\r\x1b[1B\x1b[3Aone\r\x1b[3B\x1b[1ATHREE\r\x1b[1Bdone"))
	if got, want := describe(&s), "one|THREE|done|"; got != want || !s.LacksLines {
		t.Errorf("got %q, want %q; LacksLines is %v", got, want, s.LacksLines)
	}
}

func TestOnlyTheLastLinesAreKept(t *testing.T) {
	var s Screen
	s.Write(Source{}, 0, []byte(strings.Repeat("old\n", 10)+strings.Repeat("new\n", maxLines)))
	if describe(&s) != strings.Repeat("new|", maxLines) {
		t.Errorf("there are %d lines", len(s.Lines()))
	}
}

func TestNoOutputMakesAHugeLine(t *testing.T) {
	for _, output := range []string{strings.Repeat("x", 2*maxColumns+1), strings.Repeat("\t", 1000) + "x" + strings.Repeat("\t", 5000) + "x"} {
		var s Screen
		s.Write(Source{}, 0, []byte(output))
		got := describe(&s)
		if strings.Count(got, "x") != strings.Count(output, "x") || len(got) > len(output)+maxJumpColumns {
			t.Errorf("%d bytes of output became %d", len(output), len(got))
		}
		for l := range strings.SplitSeq(got, "|") {
			if len(l) > maxColumns {
				t.Errorf("a line has %d columns", len(l))
			}
		}
	}
}

func FuzzScreen(f *testing.F) {
	for output := range shows {
		f.Add([]byte(output))
	}
	f.Fuzz(func(t *testing.T, output []byte) {
		s := Screen{IsCut: len(output)%2 == 0}
		s.Write(Source{}, 0, output)
		if got := describe(&s); !utf8.ValidString(got) || strings.ContainsFunc(got, unicode.IsControl) || len(got) > maxJumpColumns*len(output) {
			t.Errorf("got %q", got)
		}
	})
}
