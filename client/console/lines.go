package console

import (
	"bytes"
	"io"
	"unicode/utf8"
)

// MaxLineBytes is where a line is broken in two, so that output without newlines takes bounded memory.
const MaxLineBytes = 64 << 10

// Format appends one line, given without its newline, to out.
type Format func(out, line []byte) []byte

// Prefix puts text in front of each line.
func Prefix(text string) Format {
	return func(out, line []byte) []byte { return append(append(append(out, text...), line...), '\n') }
}

// Lines is a writer that passes on only whole lines, so that those of many commands do not mix.
type Lines struct {
	to      io.Writer
	format  Format
	partial []byte
}

// NewLines returns a writer of formatted lines. Close it to end a last line that has no newline.
func NewLines(to io.Writer, format Format) *Lines { return &Lines{to: to, format: format} }

func (l *Lines) Write(p []byte) (int, error) {
	var out []byte
	rest := append(l.partial, p...) //nolint:gocritic // What is left of it becomes partial again.
	for {
		line, after, whole := cutLine(rest)
		if !whole {
			break
		}
		out, rest = l.format(out, line), after
	}
	l.partial = append(l.partial[:0], rest...)
	if len(out) > 0 {
		if _, err := l.to.Write(out); err != nil {
			return 0, err
		}
	}
	return len(p), nil
}

func cutLine(text []byte) (line, rest []byte, whole bool) {
	if end := bytes.IndexByte(text[:min(len(text), MaxLineBytes+1)], '\n'); end >= 0 {
		return text[:end], text[end+1:], true
	}
	if len(text) <= MaxLineBytes {
		return nil, text, false
	}
	end := MaxLineBytes
	for end > MaxLineBytes-utf8.UTFMax && !utf8.RuneStart(text[end]) {
		end--
	}
	return text[:end], text[end:], true
}

// Close writes what is left as a line.
func (l *Lines) Close() error {
	if len(l.partial) == 0 {
		return nil
	}
	_, err := l.Write([]byte{'\n'})
	return err
}
