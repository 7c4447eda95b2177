package trace

import (
	"encoding/csv"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// row is one line of a CSV file, whose fields are found by the names in its header.
type row struct {
	header, fields []string
	// err is the first thing found wrong with it.
	err error
}

// readRows gives use each row that is not blank, and stops at the first that fails.
func readRows(path string, use func(*row)) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	reader := csv.NewReader(transform.NewReader(file, unicode.BOMOverride(transform.Nop)))
	reader.FieldsPerRecord, reader.TrimLeadingSpace = -1, true
	var header []string
	used := 0
	for {
		fields, err := reader.Read()
		switch {
		case errors.Is(err, io.EOF) && used == 0:
			return fmt.Errorf("%s has no rows under a header: lines must end in LF or CRLF", path)
		case errors.Is(err, io.EOF):
			return nil
		case err != nil:
			return fmt.Errorf("%s: %w", path, err)
		}
		r := row{header: header, fields: fields}
		switch {
		case strings.TrimSpace(strings.Join(fields, "")) == "":
		case header == nil:
			for _, name := range fields {
				header = append(header, strings.ToLower(strings.TrimSpace(name)))
			}
		case len(fields) != len(header):
			r.fail("it has %d fields, and the header %.120q has %d", len(fields), strings.Join(header, ","), len(header))
		case strings.EqualFold(strings.TrimSpace(fields[0]), "total"):
			r.fail("a row of totals would be read as one more of the list: remove it")
		default:
			use(&r)
			used++
		}
		if r.err != nil {
			line, _ := reader.FieldPos(0)
			return fmt.Errorf("%s, line %d: %w", path, line, r.err)
		}
	}
}

func (r *row) fail(format string, args ...any) {
	if r.err == nil {
		r.err = fmt.Errorf(format, args...)
	}
}

func (r *row) has(column string) bool { return slices.Contains(r.header, column) }

// number returns a whole number from 0 to most, or fails the row.
func (r *row) number(column string, most int64) int64 {
	at := slices.Index(r.header, column)
	if at < 0 || slices.Contains(r.header[at+1:], column) {
		r.fail("the first line must name the column %s once, with commas between names, and is %.120q", column, strings.Join(r.header, ","))
		return 0
	}
	value, err := strconv.ParseInt(strings.TrimSpace(r.fields[at]), 10, 64)
	if err != nil || value < 0 || value > most {
		r.fail("%s is %.40q, and must be a whole number from 0 to %d, in plain digits", column, r.fields[at], most)
	}
	return value
}
