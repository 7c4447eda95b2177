package rm

import (
	"cmp"
	"maps"
	"math"
	"net/http"
	"slices"
	"strings"

	"connectrpc.com/connect"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/sluice-scheduler/sluice/api"
	"github.com/sluice-scheduler/sluice/elastic"
	"github.com/sluice-scheduler/sluice/internal/resource"
	"github.com/sluice-scheduler/sluice/internal/version"
	"github.com/sluice-scheduler/sluice/rm/fair"
)

const (
	// queuesInScrape bounds the only label that users can add values to.
	queuesInScrape = 500
	// asksInScrape bounds the loop's work, since a reason has to be worked out.
	asksInScrape = 200
	// LeadingMetric is all that a standby shows.
	LeadingMetric = "sluice_leading"
)

// MetricsRoute serves Prometheus's format.
func (m *Manager) MetricsRoute(...connect.HandlerOption) (string, http.Handler) {
	registry := prometheus.NewRegistry()
	registry.MustRegister(scraper{m}, m.meters.steps, collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	return "GET /metrics", promhttp.HandlerFor(registry, promhttp.HandlerOpts{})
}

// reading is the books at one moment, to be turned into metrics off the loop.
type reading struct {
	meters
	subscribed, queueFileBad      bool
	agents, apps, leases          int
	total, held, leased, overhead resource.Vector
	outside, used                 resource.Vector
	usedKnown                     bool
	nodes                         map[api.NodeInfo_State]int
	waiting                       map[api.AskWaiting_Cause]int64
	queues                        []fair.QueueState
}

func (m *Manager) read() (reading, error) {
	r := reading{
		meters: m.meters, subscribed: m.link.up, queueFileBad: m.policyProblem != nil, agents: len(m.agents), apps: m.liveApps, leases: m.liveLeases,
		total: m.fleet.total, held: m.held(), leased: m.leased, overhead: elastic.Overhead.Times(int64(m.nodes.size())),
		nodes: map[api.NodeInfo_State]int{}, waiting: m.waitingByCause(), queues: m.scheduler.Queues(),
	}
	r.endings = maps.Clone(r.endings)
	r.used, r.usedKnown = m.reallyUsed()
	for _, n := range m.nodes.byID {
		r.outside = r.outside.Add(n.agent.load.Outside)
		r.nodes[n.state()]++
	}
	return r, nil
}

// waitingByCause counts leases. Those of asks that it did not get to have no cause.
func (m *Manager) waitingByCause() map[api.AskWaiting_Cause]int64 {
	waiting, rest, budget := map[api.AskWaiting_Cause]int64{}, m.scheduler.Waiting()+m.placed, asksInScrape
	apps, _, _ := m.apps.scan(0, math.MaxInt, asksInScrape, func(a *app) bool { return len(a.asks) > 0 })
	for _, a := range apps {
		for _, k := range a.asks {
			if budget--; budget < 0 {
				break
			}
			w := m.describeWait(k)
			waiting[w.GetCause()] += int64(w.GetMissing())
			rest -= int64(w.GetMissing())
		}
	}
	waiting[api.AskWaiting_CAUSE_UNSPECIFIED] += max(rest, 0)
	return waiting
}

type scraper struct{ *Manager }

// Describe sends nothing, which lets Collect send any metric.
func (scraper) Describe(chan<- *prometheus.Desc) {}

func (s scraper) Collect(metrics chan<- prometheus.Metric) {
	r, err := afterStep(s.Manager, s.read)
	if err != nil {
		metrics <- prometheus.NewInvalidMetric(prometheus.NewInvalidDesc(err), err)
		return
	}
	out := exposition(metrics)
	out.family(LeadingMetric, "1 in the manager that leads, and 0 in a standby.")(1)
	out.family("sluice_build_info", "The manager's version.", "version")(1, version.String())
	out.family("sluice_mesos_connected", "1 while subscribed to Mesos.")(oneIf(r.subscribed))
	out.family("sluice_mesos_subscriptions_total", "Connections made to Mesos.")(float64(r.subscriptions))
	out.family("sluice_mesos_offers_total", "Offers received.")(float64(r.offers))
	out.family("sluice_queue_file_rejected", "1 while the queue file on disk is not in force.")(oneIf(r.queueFileBad))
	out.family("sluice_agents", "Agents that Sluice may use.")(float64(r.agents))
	out.family("sluice_apps", "Live apps.")(float64(r.apps))
	out.family("sluice_leases", "Live leases.")(float64(r.leases))
	out.family("sluice_queues", "Queues, also those too many to have metrics of their own.")(float64(len(r.queues)))
	out.family("sluice_leases_granted_total", "Leases granted.")(float64(r.grants))
	out.family("sluice_preemption_notices_total", "Notices given by the scheduler.")(float64(r.notices))
	takes := out.family("sluice_pool_takes_total", "Workers taken from pools: a hit was ready, and a miss had to be started.", "result")
	takes(float64(r.poolHits), "hit")
	takes(float64(r.poolMisses), "miss")
	byEnum(out.family("sluice_nodes", "Nodes.", "state"), api.NodeInfo_State_name, r.nodes, "")
	byEnum(out.family("sluice_leases_ended_total", "Leases ended.", "cause"), api.Ending_Cause_name, r.endings, "")
	byEnum(out.family("sluice_leases_waiting", "Leases asked for and not yet granted.", "reason"), api.AskWaiting_Cause_name, r.waiting, "unexamined")

	amount := out.amounts("sluice", "The agents' total; what Sluice holds, leases and really uses; its nodes' overhead; and outside load on their hosts.", "kind")
	for kind, v := range map[string]resource.Vector{"total": r.total, "held": r.held, "leased": r.leased, "overhead": r.overhead, "outside": r.outside} {
		amount(v, kind)
	}
	if r.usedKnown {
		amount(r.used, "used")
	}
	out.queues(r.queues)
}

func (out exposition) queues(queues []fair.QueueState) {
	slices.SortStableFunc(queues, func(a, b fair.QueueState) int {
		return cmp.Or(cmp.Compare(oneIf(b.Configured), oneIf(a.Configured)), strings.Count(a.Path, ".")-strings.Count(b.Path, "."))
	})
	amount := out.amounts("sluice_queue", "What a queue has leased, its fair share, and what it waits for.", "queue", "kind")
	for _, q := range queues[:min(len(queues), queuesInScrape)] {
		amount(q.Used, q.Path, "leased")
		amount(q.FairShare, q.Path, "fair_share")
		amount(q.Wanted, q.Path, "wanted")
	}
}

type (
	exposition chan<- prometheus.Metric
	sample     func(value float64, labels ...string)
)

// family tells a counter by its name, as Prometheus's convention has it.
func (out exposition) family(name, help string, labels ...string) sample {
	desc, kind := prometheus.NewDesc(name, help, labels, nil), prometheus.GaugeValue
	if strings.HasSuffix(name, "_total") {
		kind = prometheus.CounterValue
	}
	return func(value float64, labels ...string) {
		metric, err := prometheus.NewConstMetric(desc, kind, value, labels...)
		if err != nil {
			metric = prometheus.NewInvalidMetric(desc, err)
		}
		out <- metric
	}
}

func (out exposition) amounts(prefix, help string, labels ...string) func(resource.Vector, ...string) {
	cpus, memory := out.family(prefix+"_cpus", help, labels...), out.family(prefix+"_memory_bytes", help, labels...)
	return func(v resource.Vector, labels ...string) {
		cpus(float64(v.MilliCPU)/1000, labels...)
		memory(float64(v.MemMiB)*(1<<20), labels...)
	}
}

// byEnum gives every value a series, so that a rate can see its first rise. The zero value has one only if it is given a label.
func byEnum[Enum ~int32, Count int | int64 | uint64](add sample, names map[int32]string, counts map[Enum]Count, zero string) {
	for value, name := range names {
		if value == 0 {
			name = zero
		}
		if name != "" {
			add(float64(counts[Enum(value)]), strings.ToLower(name))
		}
	}
}

func oneIf(is bool) float64 {
	if is {
		return 1
	}
	return 0
}
