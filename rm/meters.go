package rm

import (
	"github.com/prometheus/client_golang/prometheus"

	"github.com/sluice-scheduler/sluice/api"
	"github.com/sluice-scheduler/sluice/internal/nodelink"
)

// meters count what a scrape cannot read from the books. Only the loop writes them.
type meters struct {
	grants, offers, notices, poolHits, poolMisses, subscriptions uint64
	endings                                                      map[api.Ending_Cause]uint64

	steps *prometheus.HistogramVec
	// These are the steps from ask to running.
	placement, growth, start prometheus.Observer
}

func newMeters() meters {
	steps := prometheus.NewHistogramVec(prometheus.HistogramOpts{
		Name:    "sluice_step_seconds",
		Help:    "Each step from ask to running: placement (ask to a place), growth (to the grant, if Mesos had to grow the node) and start (a command, on its node).",
		Buckets: prometheus.ExponentialBuckets(0.0001, 4, 13),
	}, []string{"step"})
	return meters{
		endings: map[api.Ending_Cause]uint64{}, steps: steps,
		placement: steps.WithLabelValues("placement"), growth: steps.WithLabelValues("growth"), start: steps.WithLabelValues("start"),
	}
}

func (m *meters) noteStarts(r *nodelink.Report) {
	for _, seconds := range r.GetStartSeconds() {
		if seconds >= 0 { // Not NaN, which would spoil the sum for good.
			m.start.Observe(float64(seconds))
		}
	}
}
