package screen

import (
	"cmp"
	"strings"

	"github.com/charmbracelet/x/ansi"

	"github.com/sluice-scheduler/sluice/api"
)

// maxCellBytes bounds the accents on one character.
const maxCellBytes = 32

type line struct {
	cells      []cell
	file       string
	start, end uint64
}

// A cell is one column of a line. The zero value is blank.
type cell struct {
	// text is a character with its accents.
	text  string
	style style
	// covered says that this is the second column of a wide character.
	covered bool
}

// isWritten is false for a line that the cursor has only passed over.
func (l *line) isWritten() bool { return l.end > 0 }

// put writes a character, and returns how many columns it takes.
func (l *line) put(column int, char rune, look style) (width int) {
	text := string(char)
	width = ansi.StringWidth(text)
	if width == 0 {
		l.combine(column-1, text)
		return 0
	}
	l.cells = append(l.cells, make([]cell, max(column+width-len(l.cells), 0))...)
	l.blank(column, column+width)
	l.cells[column] = cell{text: text, style: look}
	if width > 1 {
		l.cells[column+1] = cell{style: look, covered: true}
	}
	return width
}

// combine adds an accent, or another character of no width, to the one in a column.
func (l *line) combine(column int, accent string) {
	if column < 0 || column >= len(l.cells) {
		return
	}
	if l.cells[column].covered {
		column--
	}
	if c := &l.cells[column]; len(c.text) < maxCellBytes {
		c.text += accent
	}
}

// blank erases some columns, and the whole of a wide character that is only half within them.
func (l *line) blank(from, to int) {
	from, to = min(from, len(l.cells)), min(to, len(l.cells))
	if from < len(l.cells) && l.cells[from].covered {
		from--
	}
	if to < len(l.cells) && l.cells[to].covered {
		to++
	}
	clear(l.cells[from:to])
}

func (l *line) proto() *api.LogLine {
	shown := &api.LogLine{Start: l.start, End: l.end, File: l.file}
	var text strings.Builder
	for i, c := range l.cells {
		if !c.covered {
			text.WriteString(cmp.Or(c.text, " "))
		}
		if i == len(l.cells)-1 || l.cells[i+1].style != c.style {
			shown.Parts = append(shown.Parts, &api.StyledText{Text: text.String(), Styles: c.style.names()})
			text.Reset()
		}
	}
	return shown
}
