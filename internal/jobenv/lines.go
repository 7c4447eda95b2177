package jobenv

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// docs/reference/limits.md states these.
const (
	maxLineBytes  = 64 << 10
	maxLinesBytes = 32 << 20
	// maxFilledBytes bounds what one copy's line adds to its arguments.
	maxFilledBytes = 1 << 20
)

var errLinesTooLarge = fmt.Errorf("the lines take more than %d MiB, which is the limit: put the data in files, and their names in the lines", maxLinesBytes>>20)

// ReadLines returns the lines of a text that are not blank, without the white space around them.
// It stops as soon as they are known to pass a limit, since the text may be a pipe that never ends.
func ReadLines(text io.Reader, most int) (lines []string, err error) {
	scanner := bufio.NewScanner(transform.NewReader(text, unicode.BOMOverride(transform.Nop)))
	scanner.Buffer(nil, maxLineBytes+len("\r\n"))
	scanner.Split(scanLines)
	number, total := 0, 0
	for scanner.Scan() {
		number++
		// Files that were joined with cat each bring their byte order mark.
		line := strings.TrimSpace(strings.TrimPrefix(scanner.Text(), "\ufeff"))
		total += len(scanner.Bytes()) + len("\n")
		switch {
		case total > maxLinesBytes:
			return nil, errLinesTooLarge
		case line == "":
			continue
		case len(lines) == most:
			return nil, fmt.Errorf("it has more than %d lines, which is the limit", most)
		}
		if err := checkLine(line); err != nil {
			return nil, fmt.Errorf("line %d %w", number, err)
		}
		lines = append(lines, line)
	}
	switch err := scanner.Err(); {
	case errors.Is(err, bufio.ErrTooLong):
		return nil, fmt.Errorf("line %d %w", number+1, errLineTooLong)
	case err != nil:
		return nil, err
	case len(lines) == 0:
		return nil, errors.New("it has no line that is not blank, so there is nothing to run")
	}
	return lines, nil
}

// scanLines is bufio.ScanLines, but also ends a line at a lone CR, as spreadsheets on macOS write them.
func scanLines(data []byte, atEOF bool) (advance int, line []byte, err error) {
	if cr := bytes.IndexAny(data, "\r\n"); cr >= 0 && cr+1 < len(data) && data[cr] == '\r' && data[cr+1] != '\n' {
		return cr + 1, data[:cr], nil
	}
	return bufio.ScanLines(data, atEOF)
}

var errLineTooLong = fmt.Errorf("has more than %d bytes, which is the limit", maxLineBytes)

// checkLine's error follows the line's name in a sentence.
func checkLine(line string) error {
	switch {
	case line == "":
		return errors.New("is empty")
	case len(line) > maxLineBytes:
		return errLineTooLong
	case strings.ContainsRune(line, 0):
		return errors.New("has a zero byte, which no argument can hold: the file is not text, or is UTF-16 with no byte order mark")
	}
	return nil
}

// CheckLines refuses lines that could not be passed to a command, or that do not match a number of copies other than zero.
func CheckLines[T Text](lines, args []T, copies int) error {
	if len(lines) > 0 && copies > 0 && copies != len(lines) {
		return fmt.Errorf("the job has one copy for each of its %d lines, so it cannot have %d", len(lines), copies)
	}
	total, longest := 0, 0
	for index, line := range lines {
		if err := checkLine(string(line)); err != nil {
			return fmt.Errorf("the line of copy %d %w", index, err)
		}
		total += len(line)
		longest = max(longest, len(line))
	}
	if total > maxLinesBytes {
		return errLinesTooLarge
	}
	places := 0
	for _, arg := range args {
		places += strings.Count(string(arg), placeholder)
	}
	if places*longest > maxFilledBytes {
		return fmt.Errorf("the arguments have {} %d times, and a line has %d bytes; together they may take %d", places, longest, maxFilledBytes)
	}
	return nil
}
