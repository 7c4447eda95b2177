//go:build linux

package nm

import (
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/sluice-scheduler/sluice/nm/remains"
)

func TestHorizonHasNothingOfTheMarkBefore(t *testing.T) {
	n := &Node{config: Config{Sandbox: t.TempDir()}}
	for _, at := range []time.Time{time.Unix(1e9, 123456789).In(time.FixedZone("", 3600)), time.Unix(2e9, 0).UTC()} {
		check(t, n.markHorizon(at))
		text, err := os.ReadFile(filepath.Join(n.config.Sandbox, remains.Horizon))
		check(t, err)
		if got, err := time.Parse(time.RFC3339Nano, string(text)); err != nil || !got.Equal(at) {
			t.Errorf("%q does not read as %v: %v", text, at, err)
		}
	}
}
