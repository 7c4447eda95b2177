package outputlog

import (
	"cmp"
	"errors"
	"io"
	"math"
	"slices"

	"github.com/sluice-scheduler/sluice/api"
)

const (
	// Any stretch of a segment that is recordSpan long has the start of a record in it.
	recordSpan = headerBytes + maxRecordBytes
	// windowBytes is how much of a segment is read at a time, going backwards.
	windowBytes = 4 * recordSpan
)

var errDamaged = errors.New("a file of the log is damaged, so it can be read only from its start")

// Start is where to begin reading a log. With a Tail or an Offset, the first piece has only
// the Offset. The work of finding a start is in proportion to what follows it, whatever the log's size.
type Start struct {
	// Tail, if set, is how many lines before the end. Both streams count, in the order in which they were written.
	Tail *uint64
	// TailBytes, if above zero, shortens the Tail to that many bytes.
	TailBytes uint64
	// Offset is otherwise how many bytes of output to pass over, including those that were dropped.
	Offset uint64
	// File, if set, is the only one of the log's files to read, and to count the Tail in.
	File string
}

func (s Start) isBeginning() bool { return s.Tail == nil && s.Offset == 0 }

// segment is one of a log's files, up to the size that it had at some moment.
type segment struct {
	io.ReaderAt
	size int64
}

type record struct {
	// offset is where its header is in its segment, and position where its data is in all the output.
	offset   int64
	position uint64
	from     origin
	data     []byte
}

// seek moves a new reader to the start, and counts its segment from the first of those given.
func (r *reader) seek(segments []segment, start Start) error {
	if start.isBeginning() {
		return nil
	}
	find := func(rec record) (uint64, bool) { return start.Offset, rec.position <= start.Offset }
	if start.Tail != nil {
		find = findTail(*start.Tail, cmp.Or(start.TailBytes, math.MaxUint64), start.File)
	} else {
		r.position = start.Offset
	}
	if err := r.searchBackwards(segments, find); err != nil {
		return err
	}
	return r.send(&api.Output{Offset: new(r.position)})
}

// findTail returns a search, to be given each record from the last one back, for the position of the last lines or bytes, whichever is later.
func findTail(lines, bytes uint64, file string) func(record) (position uint64, found bool) {
	atEnd := true
	return func(rec record) (uint64, bool) {
		if lines == 0 {
			return rec.position + uint64(len(rec.data)), true
		}
		if file != "" && rec.from.piece(rec.data).LogFile() != file {
			return 0, false
		}
		for i, char := range slices.Backward(rec.data) {
			// The newline at the very end begins no line.
			if char == '\n' && !atEnd {
				lines--
			}
			atEnd = false
			if lines == 0 || bytes == 0 {
				return rec.position + uint64(i) + 1, true
			}
			bytes--
		}
		return 0, false
	}
}

// searchBackwards moves the reader to the last record in which find finds a position. If there is none, it stays.
func (r *reader) searchBackwards(segments []segment, find func(record) (position uint64, found bool)) error {
	for index, s := range slices.Backward(segments) {
		for end := s.size; end >= headerBytes; {
			records, err := s.recordsBefore(end)
			if err != nil {
				return err
			}
			for _, rec := range slices.Backward(records) {
				if position, found := find(rec); found {
					r.segment, r.offset, r.position = index, rec.offset, position
					return nil
				}
			}
			end = records[0].offset
		}
	}
	return nil
}

// recordsBefore returns at least one of the records that lead up to end, which is a record's offset or the segment's size.
//
// Nothing points from a record to the one before. So this reads a window, and tries each place in its first recordSpan until
// the headers from there lead to the end. Output can look like a header by chance, but a chain from one soon breaks or
// joins the true chain. So the records that start within that span are left to the next window.
func (s segment) recordsBefore(end int64) ([]record, error) {
	w := window{offset: max(end-windowBytes, 0), isLast: end == s.size}
	w.bytes = make([]byte, end-w.offset)
	w.tried = make([]bool, len(w.bytes))
	if _, err := s.ReadAt(w.bytes, w.offset); err != nil {
		return nil, errors.Join(errCutShort, err)
	}
	if w.offset == 0 {
		if records := w.chainFrom(0); records != nil {
			return records, nil
		}
		return nil, errDamaged
	}
	for at := range recordSpan {
		if records := w.chainFrom(at); records != nil {
			return slices.DeleteFunc(records, func(rec record) bool { return rec.offset < w.offset+recordSpan }), nil
		}
	}
	return nil, errDamaged
}

// window is a stretch of a segment.
type window struct {
	offset int64
	bytes  []byte
	// isLast says that it reaches the segment's end, where a writer that was killed may have cut a record short.
	isLast bool
	// tried marks the headers that a broken chain has led through, so that the search takes linear time.
	tried []bool
}

// chainFrom returns the records from a place in the window to its end, or nil if there is no valid sequence of them.
func (w *window) chainFrom(at int) (records []record) {
	var leastPosition uint64
	for at+headerBytes <= len(w.bytes) {
		position, length, flags := parseHeader(w.bytes[at:])
		if w.tried[at] || position < leastPosition || length == 0 || length > maxRecordBytes || flags > stderrFlag|fileFlag {
			return nil
		}
		w.tried[at] = true
		next := at + headerBytes + int(length)
		from, data := parseBody(flags, w.bytes[at+headerBytes:min(next, len(w.bytes))])
		records = append(records, record{w.offset + int64(at), position, from, data})
		at, leastPosition = next, position+uint64(len(data))
	}
	if at != len(w.bytes) && !w.isLast {
		return nil
	}
	return records
}
