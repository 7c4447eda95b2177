// Package logtail reads the end of a lease's log for the dashboard, at a cost that does not grow with the log.
package logtail

import (
	"bytes"
	"cmp"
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

const (
	// api/dashboard.proto states these two. The second is read only for output that redraws lines from before the first.
	usualBytes, mostBytes = 64 << 10, 1 << 20
	// maxFiles is how many of a log's files a page offers.
	maxFiles = 200
	// maxSkipped is how far to look for the end of a line whose beginning has been cut off.
	maxSkipped = 4 << 10
)

// Read returns the end of one of the lease's files, or of all its output if file is empty.
func Read(ctx context.Context, c *client.Client, lease, file string) (*api.LogTail, error) {
	kept, err := read(ctx, c, lease, file, usualBytes)
	if err != nil {
		return nil, err
	}
	answer := &api.LogTail{Omitted: kept.start(), Output: kept.join(file == "")}
	shown := kept.show()
	if shown.LacksLines {
		kept, err = read(ctx, c, lease, file, mostBytes)
		if err != nil {
			return nil, err
		}
		shown = kept.show()
	}
	answer.Lines, answer.Problem = shown.Lines(), kept.loss
	if shown.LacksLines {
		answer.Problem = cmp.Or(kept.loss, "The command redraws lines that began too far back, so some of those may be missing or out of date.")
	}
	answer.Files, err = listFiles(ctx, c, lease)
	return answer, err
}

func read(ctx context.Context, c *client.Client, lease, file string, count int) (*tail, error) {
	kept := &tail{room: count}
	writers := func(name string) (stdout, stderr io.Writer) {
		return writer{kept, screen.Source{File: name}}, writer{kept, screen.Source{File: name, Stderr: true}}
	}
	// There cannot be more lines than bytes.
	options := client.LogOptions{File: file, Tail: new(uint64(count)), TailBytes: uint64(count), Files: writers, At: kept.moveTo, Dropped: kept.forget}
	options.Stdout, options.Stderr = writers("")
	err := c.Logs(ctx, lease, options)
	if connect.CodeOf(err) == connect.CodeNotFound && kept.size > 0 {
		kept.loss = err.Error() // The rest is still worth showing.
		return kept, nil
	}
	return kept, err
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

// tail keeps the last bytes that were written with no gap among them.
type tail struct {
	pieces     []piece
	size, room int
	// loss says so if some of the log is known to be lost.
	loss string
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
	w.drop(w.size - w.room)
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

// start returns the offset in the log of the first byte that is kept.
func (t *tail) start() uint64 {
	if len(t.pieces) == 0 {
		return t.position
	}
	return t.pieces[0].offset
}

// show draws what is kept, less any fragment at its beginning.
func (t *tail) show() *screen.Screen {
	shown := &screen.Screen{IsCut: t.size == t.room}
	if shown.IsCut {
		t.drop(fragmentOf(t.join(false)))
	}
	for _, p := range t.pieces {
		shown.Write(p.Source, p.offset, p.data)
	}
	return shown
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
