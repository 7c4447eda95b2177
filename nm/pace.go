//go:build linux

package nm

import (
	"context"

	"golang.org/x/time/rate"

	"github.com/sluice-scheduler/sluice/nm/outputlog"
)

// Output that no client takes is read at this pace at most, in bytes a second, after a burst of as much.
// It costs the node more CPU than it costs the writer, and the log keeps only its end anyway.
const unattendedPace = 64 << 20

// leastPiece is what a read counts for, however little it brings. The pipe gathers small writes meanwhile.
const leastPiece = 16 << 10

func newOutputPace() *rate.Limiter { return rate.NewLimiter(unattendedPace, unattendedPace) }

// slowOutput holds up a flood of output, and with it the writer, until ctx ends.
func (w *workspace) slowOutput(ctx context.Context, bytes int) {
	_ = w.outputPace.WaitN(ctx, max(bytes, leastPiece)) // What is left at the end is not held up.
}

// recordUnattended logs the output of what outlives its command.
func (w *workspace) recordUnattended(log *outputlog.Log) func(stream int, data []byte) {
	return func(stream int, data []byte) {
		w.record(log, stream, data)
		w.slowOutput(w.dead, len(data))
	}
}
