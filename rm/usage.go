package rm

import (
	"slices"
	"time"

	"github.com/sluice-scheduler/sluice/internal/nodelink"
	"github.com/sluice-scheduler/sluice/internal/resource"
	"github.com/sluice-scheduler/sluice/rm/fair"
)

// usage keeps count of what is leased and really used. Its zero value is ready.
type usage struct {
	usageLedger
	// holdings has the accounts with live leases, and until the next save those that had some.
	holdings map[usageAccount]*holding
	// present has the nodes that measure, with what their leases use now. Those that have gone stay until the next save.
	present map[*node]resource.Vector
	// resumesAt is how far earlier managers had counted.
	resumesAt time.Time
}

// holding is what an account has leased. The ledger has counted it up to since.
type holding struct {
	leased, unmeasured resource.Vector
	since              time.Time
}

// reallyUsed returns the CPU and memory that leases use at present, on the nodes that are in reach and measure it.
// It is unknown if enforcement is off, or if there are leases and none of their nodes says.
func (m *Manager) reallyUsed() (resource.Vector, bool) {
	var sum resource.Vector
	known := m.liveLeases == 0 && !m.config.Unenforced
	for n, used := range m.usage.present {
		if n.link != nil {
			sum, known = sum.Add(used), known || n.leases.size() > 0
		}
	}
	return sum, known
}

// measures goes by the configuration for a node that has yet to report.
func (m *Manager) measures(n *node) bool {
	if n.facts == nil {
		return !m.config.Unenforced
	}
	_, meters := m.usage.present[n]
	return meters
}

// meter starts counting a lease for its app's queue and user, or with -1 stops.
func (m *Manager) meter(l *lease, sign int) {
	who := usageAccount{l.app.queue, l.app.user}
	h := m.usage.holdings[who]
	if h == nil {
		if m.usage.holdings == nil {
			m.usage.holdings = map[usageAccount]*holding{}
		}
		h = &holding{since: m.now}
		m.usage.holdings[who] = h
	}
	m.usage.count(who, h, m.now)
	if sign > 0 {
		l.unmeasured = !m.measures(l.node)
	}
	size := cpuAndMem(l.size).Times(int64(sign))
	if h.leased = h.leased.Add(size); l.unmeasured {
		h.unmeasured = h.unmeasured.Add(size)
	}
}

// count brings the ledger up to now with one holding.
func (u *usage) count(who usageAccount, h *holding, now time.Time) {
	if span := now.Sub(h.since); span > 0 && !h.leased.IsZero() {
		u.spread(who, usageSums{leased: hoursOf(h.leased, span), unmeasured: hoursOf(h.unmeasured, span)}, now, span)
	}
	h.since = now
}

// countAll brings the whole ledger up to now.
func (u *usage) countAll(now time.Time) {
	for who, h := range u.holdings {
		if u.count(who, h, now); h.leased.IsZero() {
			delete(u.holdings, who)
		}
	}
}

// usageJoined takes a stream's first report, before the books are made to agree with it.
func (m *Manager) usageJoined(n *node, first *nodelink.Report) {
	if first.GetHello().GetMeters() {
		if m.usage.present == nil {
			m.usage.present = map[*node]resource.Vector{}
		}
		m.usage.present[n] = resource.Vector{}
	}
	for _, l := range n.leases.where(func(l *lease) bool { return l.unmeasured == m.measures(n) }) {
		m.meter(l, -1)
		m.meter(l, +1)
	}
	if n.unheard {
		m.countOutage(n, first)
	}
	m.usageReported(n, first.GetUsage())
}

// countOutage counts what a node's leases held between the last count that an earlier manager stored and this one's first.
func (m *Manager) countOutage(n *node, first *nodelink.Report) {
	// A worker's next lease is dated like its job's, but begins only when that ends.
	returnedAt := map[string]time.Time{}
	count := func(grant *nodelink.Grant, until time.Time) {
		from := slices.MaxFunc([]time.Time{
			grant.GetGrantedAt().AsTime(), returnedAt[grant.GetLease()], m.usage.resumesAt, m.now.Add(-daysKept),
		}, time.Time.Compare)
		if until.After(m.now) {
			until = m.now
		}
		if m.leases.byID[grant.GetLease()] != nil && until.After(m.startedAt) {
			until = m.startedAt // It came from the store, and has been counted since.
		}
		who, sound := reportedAccount(grant.GetQueue(), grant.GetUser())
		if span := until.Sub(from); span > 0 && sound {
			sums := usageSums{leased: hoursOf(resource.FromProto(grant.GetSize()), span)}
			if !m.measures(n) {
				sums.unmeasured = sums.leased
			}
			m.usage.spread(who, sums, until, span)
		}
	}
	for _, ended := range first.GetEnded() {
		at := ended.GetEnding().GetAt().AsTime()
		if count(ended.GetGrant(), at); ended.GetReturned() {
			returnedAt[ended.GetGrant().GetWorker().GetReturnsAs().GetLease()] = at
		}
	}
	for _, grant := range first.GetHello().GetLeases() {
		count(grant, m.now)
	}
}

func (m *Manager) usageReported(n *node, report *nodelink.Usage) {
	if report == nil || !m.measures(n) {
		return
	}
	m.usage.present[n] = resource.Vector{MilliCPU: max(report.GetNow().GetMilliCpu(), 0), MemMiB: max(report.GetNow().GetMemMib(), 0)}
	for _, spent := range report.GetSpent() {
		if who, sound := reportedAccount(spent.GetQueue(), spent.GetUser()); sound {
			m.usage.add(who, usageSums{used: resourceHours{
				cpu: float64(spent.GetCpuMicros()) / float64(time.Hour.Microseconds()),
				gib: float64(spent.GetMibMillis()) / 1024 / float64(time.Hour.Milliseconds()),
			}}, m.now)
		}
	}
}

// reportedAccount keeps what a broken node might say out of the store's keys.
func reportedAccount(queue, user string) (who usageAccount, sound bool) {
	path, err := fair.QueuePath(queue)
	return usageAccount{path, user}, err == nil && len(user) <= maxNameBytes
}
