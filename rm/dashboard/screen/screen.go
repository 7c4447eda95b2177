// Package screen turns output into the lines that a terminal would show: redrawn, coloured, and without its escape codes.
//
// Unlike a terminal it has no size. A long line stays one line, for the browser to wrap, and nothing scrolls away.
package screen

import (
	"unicode"
	"unicode/utf8"

	"github.com/charmbracelet/x/ansi"

	"github.com/sluice-scheduler/sluice/api"
)

const (
	tabColumns = 8
	// maxJump is the furthest column that a code can move to beyond a line's text, so that a few bytes cannot make a huge line.
	maxJump = 256
)

// Source is one stream of a log. Streams take turns at any byte, so each has its own unfinished character, code and style.
type Source struct {
	// File is empty for the command's own streams.
	File   string
	Stderr bool
}

// Name returns what the API calls the source's file.
func (s Source) Name() string {
	switch {
	case s.File != "":
		return s.File
	case s.Stderr:
		return api.StderrFile
	}
	return api.StdoutFile
}

// Screen is empty as its zero value.
type Screen struct {
	lines []*line
	// row and column are the cursor. row is len(lines) while nothing has been written to the next line.
	row, column int
	streams     map[Source]*stream
	// position is the offset in the log of the byte that is being read, and file its file.
	position uint64
	file     string
	// unshown is the offset from which the bytes have changed no line. The codes there belong to the next.
	unshown uint64
}

type stream struct {
	parser *ansi.Parser
	style  style
	// unfinished is the beginning of a character.
	unfinished []byte
}

// Write takes the bytes that a source wrote at an offset in the log.
func (s *Screen) Write(from Source, offset uint64, data []byte) {
	if from.File != s.file || s.streams == nil {
		s.startFreshLine()
		s.unshown = offset
	}
	in := s.streamOf(from)
	s.position, s.file = offset-uint64(len(in.unfinished)), from.File
	data = append(in.unfinished, data...)
	for utf8.FullRune(data) {
		char, size := utf8.DecodeRune(data)
		switch char {
		case '\n':
			// A code that is never finished would otherwise swallow all that follows.
			in.parser.Reset()
			s.newLine()
		case utf8.RuneError:
			in.parser.Parse([]byte(string(utf8.RuneError))) // The parser would take some stray bytes for codes.
		default:
			in.parser.Parse(data[:size])
		}
		data = data[size:]
		s.position += uint64(size)
	}
	in.unfinished = data
}

func (s *Screen) streamOf(source Source) *stream {
	if s.streams == nil {
		s.streams = map[Source]*stream{}
	}
	if s.streams[source] == nil {
		in := &stream{parser: new(ansi.Parser)}
		in.parser.SetParamsSize(32)
		in.parser.SetDataSize(1) // Titles, links and pictures are not shown.
		in.parser.SetHandler(ansi.Handler{
			Print:     func(char rune) { s.print(char, in.style) },
			Execute:   s.control,
			HandleCsi: func(code ansi.Cmd, params ansi.Params) { s.command(in, code, params) },
		})
		s.streams[source] = in
	}
	return s.streams[source]
}

// edit returns the cursor's line, and notes that the byte being read has changed it.
func (s *Screen) edit() *line {
	if s.row == len(s.lines) {
		s.lines = append(s.lines, &line{start: s.unshown, file: s.file})
	}
	s.unshown = s.position + 1
	s.lines[s.row].end = s.unshown
	return s.lines[s.row]
}

func (s *Screen) newLine() {
	s.edit()
	s.row, s.column = s.row+1, 0
}

func (s *Screen) startFreshLine() { s.row, s.column = len(s.lines), 0 }

func (s *Screen) print(char rune, look style) {
	if !unicode.IsControl(char) {
		s.edit().put(s.column, cell{char, look})
		s.column++
	}
}

func (s *Screen) control(char byte) {
	switch char {
	case '\r':
		s.column = 0
	case '\b':
		s.column = max(s.column-1, 0)
	case '\t':
		s.column += tabColumns - s.column%tabColumns
	}
}

// command carries out the codes that programs use to redraw their progress. Others have no effect.
func (s *Screen) command(in *stream, code ansi.Cmd, params ansi.Params) {
	if code.Prefix() != 0 || code.Intermediate() != 0 {
		return
	}
	first, _, _ := params.Param(0, 0)
	count := min(max(first, 1), 1<<20)
	switch code.Final() {
	case 'm':
		in.style.apply(params)
	case 'A':
		s.moveTo(s.row-count, s.column)
	case 'B':
		s.moveTo(s.row+count, s.column)
	case 'C':
		s.moveTo(s.row, s.column+count)
	case 'D':
		s.moveTo(s.row, s.column-count)
	case 'E':
		s.moveTo(s.row+count, 0)
	case 'F':
		s.moveTo(s.row-count, 0)
	case 'G':
		s.moveTo(s.row, count-1)
	case 'H', 'f':
		s.startFreshLine() // A log has no top to go to, and what came before is still wanted.
	case 'K':
		s.eraseInLine(first)
	case 'J':
		if first == eraseToEnd && s.row < len(s.lines) {
			s.eraseInLine(eraseToEnd)
			s.lines = s.lines[:s.row+1]
		}
	}
}

func (s *Screen) moveTo(row, column int) {
	s.row = min(max(row, 0), len(s.lines))
	furthest := maxJump
	if s.row < len(s.lines) {
		furthest = max(furthest, len(s.lines[s.row].cells))
	}
	s.column = min(max(column, 0), furthest)
}

// The parameter of a code that erases. Any other means all.
const eraseToEnd, eraseToStart = 0, 1

func (s *Screen) eraseInLine(part int) {
	if s.row == len(s.lines) {
		return
	}
	switch l := s.edit(); part {
	case eraseToEnd:
		l.cells = l.cells[:min(s.column, len(l.cells))]
	case eraseToStart:
		clear(l.cells[:min(s.column+1, len(l.cells))])
	default:
		l.cells = l.cells[:0]
	}
}

// Last returns up to so many lines from the end.
func (s *Screen) Last(count int) (lines []*api.LogLine) {
	for _, l := range s.lines[max(len(s.lines)-count, 0):] {
		lines = append(lines, l.proto())
	}
	return lines
}
