// Package logtail reads the end of a lease's log for the dashboard, at a cost that does not grow with the log.
package logtail

import (
	"bytes"
	"context"
	"io"
	"slices"
	"unicode/utf8"

	"connectrpc.com/connect"

	"github.com/sluice-scheduler/sluice/api"
	"github.com/sluice-scheduler/sluice/client"
	"github.com/sluice-scheduler/sluice/internal/list"
	"github.com/sluice-scheduler/sluice/rm/dashboard/screen"
)

// api/dashboard.proto states the first two.
const (
	maxBytes = 64 << 10
	maxLines = 2000
	// maxFiles is how many of a log's files a page offers.
	maxFiles = 200
	// maxSkipped is how far to look for the end of a line whose beginning has been cut off.
	maxSkipped = 4 << 10
)

// Read returns the end of one of the lease's files, or of all its output if file is empty.
func Read(ctx context.Context, c *client.Client, lease, file string) (*api.LogTail, error) {
	var kept tail
	writers := func(name string) (stdout, stderr io.Writer) {
		return writer{&kept, screen.Source{File: name}}, writer{&kept, screen.Source{File: name, Stderr: true}}
	}
	options := client.LogOptions{File: file, Tail: new(uint64(maxBytes)), TailBytes: maxBytes, Files: writers, At: kept.moveTo, Dropped: kept.forget}
	options.Stdout, options.Stderr = writers("")
	err := c.Logs(ctx, lease, options)
	answer := kept.proto(file == "")
	switch {
	case connect.CodeOf(err) == connect.CodeNotFound && kept.size > 0:
		answer.Problem = err.Error() // Some of the output was lost, and the rest is still worth showing.
	case err != nil:
		return nil, err
	}
	answer.Files, err = listFiles(ctx, c, lease)
	return answer, err
}

// listFiles returns the names to choose from, or none if the lease has only its streams.
func listFiles(ctx context.Context, c *client.Client, id string) ([]string, error) {
	// Listing makes the node read the whole log, and only a YARN container can have files in it.
	lease, err := c.GetLease(ctx, id)
	if err != nil || lease.GetAlias() == "" {
		return nil, err
	}
	files, err := c.LogFiles(ctx, id)
	files = slices.DeleteFunc(files, func(f *api.LogFile) bool { return f.GetBytes() == 0 })
	names := list.Map(files[:min(len(files), maxFiles)], (*api.LogFile).GetName)
	if !slices.ContainsFunc(names, func(name string) bool { return name != api.StdoutFile && name != api.StderrFile }) {
		return nil, err
	}
	return names, err
}

// tail keeps the last maxBytes that were written with no gap among them.
type tail struct {
	pieces []piece
	size   int
	// position is the offset in the log of the next byte to be written.
	position uint64
}

type piece struct {
	screen.Source
	offset uint64
	data   []byte
}

type writer struct {
	*tail
	source screen.Source
}

func (w writer) Write(p []byte) (int, error) {
	w.pieces = append(w.pieces, piece{w.source, w.position, slices.Clone(p)})
	w.position += uint64(len(p))
	w.size += len(p)
	// A node of an older Sluice may send more than it was asked for.
	w.drop(w.size - maxBytes)
	return len(p), nil
}

func (t *tail) moveTo(offset uint64) { t.position = offset }

func (t *tail) forget(uint64) { t.drop(t.size) }

// drop takes bytes off the front.
func (t *tail) drop(count int) {
	for count > 0 {
		first := &t.pieces[0]
		taken := min(count, len(first.data))
		first.data, first.offset = first.data[taken:], first.offset+uint64(taken)
		if len(first.data) == 0 {
			t.pieces = t.pieces[1:]
		}
		count, t.size = count-taken, t.size-taken
	}
}

func (t *tail) proto(withHeadings bool) *api.LogTail {
	answer := &api.LogTail{Omitted: t.position, Output: t.join(withHeadings)}
	if len(t.pieces) > 0 {
		answer.Omitted = t.pieces[0].offset
	}
	if t.size == maxBytes {
		t.drop(fragmentOf(t.join(false)))
	}
	var shown screen.Screen
	for _, p := range t.pieces {
		shown.Write(p.Source, p.offset, p.data)
	}
	answer.Lines = shown.Last(maxLines)
	return answer
}

// join returns the bytes, with a heading wherever they turn to another file if that is wanted.
func (t *tail) join(withHeadings bool) (output []byte) {
	latest := ""
	for _, p := range t.pieces {
		if withHeadings && p.File != latest {
			output = append(output, "\n==> "+p.Name()+" <==\n"...)
		}
		output, latest = append(output, p.data...), p.File
	}
	return output
}

// fragmentOf counts the first bytes of output that was cut, which may be the rest of a character or of an escape code.
func fragmentOf(output []byte) int {
	if lineEnd := bytes.IndexAny(output[:maxSkipped], "\r\n"); lineEnd >= 0 {
		return lineEnd
	}
	return max(slices.IndexFunc(output[:utf8.UTFMax], utf8.RuneStart), 0)
}
