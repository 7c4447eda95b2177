package outputlog

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"path/filepath"
	"testing"

	"github.com/sluice-scheduler/sluice/api"
)

// seekRig is a log, and all that was written to it.
type seekRig struct {
	t   *testing.T
	log *Log
	all []byte
	// fetched counts the bytes that have been read from the log's files as stored ones.
	fetched int
}

func newSeekRig(t *testing.T) *seekRig { return &seekRig{t: t, log: New(t.TempDir(), "lease")} }

func (r *seekRig) check(err error) {
	r.t.Helper()
	if err != nil {
		r.t.Fatal(err)
	}
}

func (r *seekRig) write(data []byte, stderr bool) {
	piece := &api.Output{Stdout: data}
	if stderr {
		piece = &api.Output{Stderr: data}
	}
	r.check(r.log.Append(piece))
	r.all = append(r.all, data...)
}

type countingFile struct {
	*os.File
	fetched *int
}

func (f countingFile) ReadAt(p []byte, offset int64) (int, error) {
	*f.fetched += len(p)
	return f.File.ReadAt(p, offset)
}

func (r *seekRig) readStored(start Start, send func(*api.Output) error) error {
	_, err := ReadStored("lease", start, func(name string) (io.ReaderAt, int64, error) {
		file, err := os.Open(filepath.Join(r.log.dir, name))
		if err != nil {
			return nil, 0, err
		}
		r.t.Cleanup(func() { _ = file.Close() })
		size, err := file.Seek(0, io.SeekEnd)
		return countingFile{file, &r.fetched}, size, err
	}, send)
	return err
}

func (r *seekRig) readLive(start Start, send func(*api.Output) error) error {
	return r.log.ReadFrom(r.t.Context(), start, false, send)
}

// want checks that reading from the start gives the output from an offset on.
func (r *seekRig) want(read func(Start, func(*api.Output) error) error, start Start, offset int) {
	r.t.Helper()
	var got []byte
	began := -1
	r.check(read(start, func(piece *api.Output) error {
		if piece.Offset != nil {
			began = int(piece.GetOffset())
		}
		got = append(append(got, piece.GetStdout()...), piece.GetStderr()...)
		if piece.GetDropped() > 0 {
			return errors.New("some output was reported as dropped")
		}
		return nil
	}))
	if began != offset || !bytes.Equal(got, r.all[offset:]) {
		r.t.Fatalf("got %d bytes from %d; want %d from %d", len(got), began, len(r.all)-offset, offset)
	}
}

func (r *seekRig) tailOffset(lines uint64) int {
	offset := len(r.all)
	for ; lines > 0 && offset > 0; lines-- {
		offset = bytes.LastIndexByte(r.all[:offset-1], '\n') + 1
	}
	return offset
}

func TestALogIsReadFromAnyLineOrOffset(t *testing.T) {
	inner := newSeekRig(t)
	for i := range 5000 {
		inner.write(fmt.Appendln(nil, i), false)
	}
	anotherLog, err := os.ReadFile(inner.log.path(0))
	inner.check(err)
	noise := rand.NewChaCha8([32]byte{})
	for name, piece := range map[string]func(i int) []byte{
		"short lines": func(i int) []byte { return fmt.Appendf(nil, "%0*d\n", i%600, i) },
		"noise": func(i int) []byte {
			data := make([]byte, 1+i*77_777%(2*maxRecordBytes))
			_, _ = noise.Read(data)
			return data
		},
		"one line of zeros":      func(int) []byte { return make([]byte, 100_000) },
		"text that has a header": func(int) []byte { return anotherLog },
	} {
		for _, size := range []int{1, segmentBytes + windowBytes/2} {
			t.Run(fmt.Sprint(name, " ", size), func(t *testing.T) {
				r := newSeekRig(t)
				if name != "noise" {
					r.log.Rotate()
				}
				for i := 0; len(r.all) < size; i++ {
					r.write(piece(i), i%3 == 0)
				}
				for _, read := range []func(Start, func(*api.Output) error) error{r.readLive, r.readStored} {
					for _, lines := range []uint64{0, 1, 10, 5000, 1 << 40} {
						r.want(read, Start{Tail: &lines}, r.tailOffset(lines))
						r.want(read, Start{Tail: &lines, TailBytes: 70_000}, max(r.tailOffset(lines), len(r.all)-70_000))
					}
					for _, offset := range []int{1, len(r.all)/2 + 1, len(r.all)} {
						r.want(read, Start{Offset: uint64(offset)}, offset)
					}
				}
			})
		}
	}
}

func TestATailReadsOnlyTheEndAlsoOfALogThatWasCutShort(t *testing.T) {
	r := newSeekRig(t)
	line := append(bytes.Repeat([]byte("x"), 999), '\n')
	for range 10_000 {
		r.write(line, false)
	}
	size, _ := r.log.Size()
	// The first cut is within the last record's data, the second at its start, and the third within its header.
	for _, cut := range []int{400, len(line), len(line) + 5} {
		r.check(os.Truncate(r.log.path(0), size-int64(cut)))
		r.all, r.fetched = r.all[:10_000*len(line)-min(cut, len(line))], 0
		r.want(r.readStored, Start{Tail: new(uint64(10))}, r.tailOffset(10))
		if r.fetched > windowBytes+2*batchBytes {
			t.Errorf("ten lines took %d of the log's %d bytes", r.fetched, size)
		}
	}
}

func TestATailReportsOnlyTheGapsWithinIt(t *testing.T) {
	r := newSeekRig(t)
	r.log.Skip(100)
	r.write([]byte("a\nb\n"), false)
	r.log.Skip(7)
	r.write([]byte("c\n"), false)
	for lines, want := range map[uint64]string{1: "<7>c\n", 2: "<0>b\n<7>c\n", 9: "<100>a\nb\n<7>c\n"} {
		var got string
		r.check(r.readLive(Start{Tail: &lines}, func(piece *api.Output) error {
			if piece.Offset == nil {
				got += fmt.Sprintf("<%d>%s", piece.GetDropped(), piece.GetStdout())
			}
			return nil
		}))
		if got != want {
			t.Errorf("the last %d lines are %q; want %q", lines, got, want)
		}
	}
}
