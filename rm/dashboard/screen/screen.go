// Package screen turns output into the lines that a terminal would show: redrawn, coloured, and without its escape codes.
//
// It is far wider than a terminal, so that a long line stays one line, for the browser to wrap.
package screen

import (
	"slices"
	"unicode"
	"unicode/utf8"

	"github.com/charmbracelet/x/ansi"

	"github.com/sluice-scheduler/sluice/api"
)

const (
	tabColumns = 8
	// maxLines is how many lines are kept. api/dashboard.proto states it.
	maxLines = 2000
	// maxColumns is the width at which a line is broken. It bounds the work of a code that erases.
	maxColumns = 4096
	// These bound how far a code moves the cursor beyond the text, so that a few bytes cannot make a huge screen.
	maxJumpColumns, maxJumpRows = 256, 64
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
	// IsCut says that there was output before what the screen is given.
	IsCut bool
	// LacksLines is set once the output has moved among lines that began before the cut.
	LacksLines bool

	lines []line
	// cursor's row is len(lines) while nothing has been written to the next line.
	cursor
	saved   cursor
	streams map[Source]*stream
	// position is the offset in the log of the byte that is being read, and file its file.
	position uint64
	file     string
	// unshown is the offset from which the bytes have changed no line. The codes there belong to the next.
	unshown uint64
}

type cursor struct{ row, column int }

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
			HandleEsc: s.escape,
			HandleCsi: func(code ansi.Cmd, params ansi.Params) { s.command(in, code, params) },
		})
		s.streams[source] = in
	}
	return s.streams[source]
}

// edit returns the cursor's line, and notes that the byte being read has changed it.
func (s *Screen) edit() *line {
	if s.row == len(s.lines) {
		s.lines = append(s.lines, line{})
	}
	if excess := len(s.lines) - maxLines; excess > 0 && excess <= s.row {
		s.lines = s.lines[excess:]
		s.shift(-excess)
	}
	l := &s.lines[s.row]
	if !l.isWritten() {
		l.start, l.file = s.unshown, s.file
	}
	s.unshown = s.position + 1
	l.end = s.unshown
	return l
}

// shift keeps the cursors on their lines when lines are added or dropped at the top.
func (s *Screen) shift(rows int) {
	s.row += rows
	s.saved.row = max(s.saved.row+rows, 0)
}

func (s *Screen) newLine() {
	s.edit()
	s.row, s.column = s.row+1, 0
}

func (s *Screen) startFreshLine() { s.row, s.column = len(s.lines), 0 }

func (s *Screen) print(char rune, look style) {
	if unicode.IsControl(char) {
		return
	}
	if s.column >= maxColumns {
		s.row, s.column = min(s.row+1, len(s.lines)), 0
	}
	s.column += s.edit().put(s.column, char, look)
}

func (s *Screen) escape(code ansi.Cmd) {
	switch code {
	case '7':
		s.saved = s.cursor
	case '8':
		s.moveTo(s.saved.row, s.saved.column)
	}
}

func (s *Screen) control(char byte) {
	switch char {
	case '\r':
		s.column = 0
	case '\b':
		s.column = max(s.column-1, 0)
	case '\t':
		s.column = max(min(s.column+tabColumns-s.column%tabColumns, maxJumpColumns), s.column+1)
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
	case 's':
		s.saved = s.cursor
	case 'u':
		s.moveTo(s.saved.row, s.saved.column)
	case 'X':
		if s.row < len(s.lines) {
			s.edit().blank(s.column, s.column+count)
		}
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
	room := min(maxJumpRows, max(maxLines-len(s.lines), 0))
	if above := min(-row, room); above > 0 && s.IsCut {
		s.LacksLines = true
		s.lines = slices.Insert(s.lines, 0, make([]line, above)...)
		s.shift(above)
		row += above
	}
	if below := min(row-len(s.lines), room); below > 0 {
		s.LacksLines = s.IsCut
		s.lines = append(s.lines, make([]line, below)...)
	}
	s.row = min(max(row, 0), len(s.lines))
	furthest := maxJumpColumns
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
		l.blank(0, s.column+1)
	default:
		l.cells = l.cells[:0]
	}
}

// Lines returns those that have been written to.
func (s *Screen) Lines() (lines []*api.LogLine) {
	for _, l := range s.lines {
		if l.isWritten() {
			lines = append(lines, l.proto())
		}
	}
	return lines
}
