//go:build linux

package nm

import (
	"fmt"
	"os/exec"
	"slices"
	"testing"
	"time"

	"github.com/sluice-scheduler/sluice/api"
)

// BenchmarkStart compares a bare spawn with the time from a grant and an Exec to the pid in the answer.
// The two take turns, so that both see the same machine.
func BenchmarkStart(b *testing.B) {
	r := newRig(b, enforcing)
	var bare, bareWhole, leased []time.Duration
	for i := 0; b.Loop(); i++ {
		cmd, began := exec.Command("/bin/true"), time.Now()
		check(b, cmd.Start())
		bare = append(bare, time.Since(began))
		check(b, cmd.Wait())
		bareWhole = append(bareWhole, time.Since(began))

		began = time.Now()
		e := r.grant(fmt.Sprint("app.1.", i), small).start(&api.ExecStart{Command: argv("/bin/true"), EndsLease: true})
		e.step()
		leased = append(leased, time.Since(began))
		e.output()
		receive(b, r.ended)
	}
	b.ReportMetric(medianMillis(bare), "ms/bare-start")
	b.ReportMetric(medianMillis(bareWhole), "ms/bare-run")
	b.ReportMetric(medianMillis(leased), "ms/lease-start")
}

func medianMillis(samples []time.Duration) float64 {
	slices.Sort(samples)
	return samples[len(samples)/2].Seconds() * 1000
}
