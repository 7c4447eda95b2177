package outputlog

import (
	"bytes"
	"errors"
	"testing"

	"github.com/sluice-scheduler/sluice/api"
)

// FuzzLog cuts its input into pieces, each led by a byte that gives its stream and length.
func FuzzLog(f *testing.F) {
	f.Add([]byte("\x04ab\x03c\x02d"), uint16(1))
	f.Add(bytes.Repeat([]byte{255, 254}, 300), uint16(900))
	f.Fuzz(func(t *testing.T, script []byte, repeats uint16) {
		log := New(t.TempDir(), "log")
		var want, got []byte
		note := func(to *[]byte, piece *api.Output) {
			for stream, data := range [][]byte{piece.GetStdout(), piece.GetStderr()} {
				for _, b := range data {
					*to = append(*to, byte(stream), b)
				}
			}
		}
		for script = script[:min(len(script), 2000)]; len(script) > 1; {
			size := min(max(int(script[0]/2), 1), len(script)-1)
			piece := &api.Output{Stdout: bytes.Repeat(script[1:1+size], 1+int(repeats%1000))}
			if script[0]%2 == 1 {
				piece = &api.Output{Stderr: piece.GetStdout()}
			}
			if err := log.Append(piece); err != nil {
				t.Fatal(err)
			}
			note(&want, piece)
			script = script[1+size:]
		}
		err := errors.Join(log.Close(), log.Read(t.Context(), true, func(piece *api.Output) error {
			note(&got, piece)
			return nil
		}))
		if err != nil || !bytes.Equal(got, want) {
			t.Errorf("wrote %d bytes and read %d: %v", len(want)/2, len(got)/2, err)
		}
	})
}
