package screen

import (
	"cmp"

	"github.com/sluice-scheduler/sluice/api"
)

type line struct {
	cells      []cell
	file       string
	start, end uint64
}

// A cell is one column of a line. The zero value is blank.
type cell struct {
	char  rune
	style style
}

func (l *line) put(column int, c cell) {
	l.cells = append(l.cells, make([]cell, max(column+1-len(l.cells), 0))...)
	l.cells[column] = c
}

func (l *line) proto() *api.LogLine {
	shown := &api.LogLine{Start: l.start, End: l.end, File: l.file}
	var text []rune
	for i, c := range l.cells {
		text = append(text, cmp.Or(c.char, ' '))
		if i == len(l.cells)-1 || l.cells[i+1].style != c.style {
			shown.Parts = append(shown.Parts, &api.StyledText{Text: string(text), Styles: c.style.names()})
			text = text[:0]
		}
	}
	return shown
}
