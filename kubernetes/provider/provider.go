// Package provider is the capacity.Provider for Kubernetes. Each host has at most one pod, which runs its node. The
// provider resizes that pod in place as leases come and go, and explains all that in Kubernetes's words.
//
// It has no network code. Package kubernetes is its API in production, and a model is in the tests.
package provider

import (
	"cmp"
	"crypto/rand"
	"strconv"
	"strings"
	"time"

	"github.com/sluice-scheduler/sluice/api"
	"github.com/sluice-scheduler/sluice/capacity"
	"github.com/sluice-scheduler/sluice/internal/deadline"
	"github.com/sluice-scheduler/sluice/internal/list"
	"github.com/sluice-scheduler/sluice/internal/resource"
)

// Overhead is what a node's pod requests beyond its leases. It also keeps the pod Burstable, which it must be in order to grow.
var Overhead = resource.Vector{MilliCPU: 100, MemMiB: 64}

const (
	// NodePort is where every node listens. Each pod has an address of its own.
	NodePort = 7652
	// FirstPort is the lowest that is leased.
	FirstPort = 31000
	// maxMilliCPU is above any machine's, since Kubernetes sets no limit of its own.
	maxMilliCPU = 1_000_000
	// startTimeout allows for pulling a large image. joinTimeout is how much of it a node has once its container runs.
	startTimeout, joinTimeout = 10 * time.Minute, 90 * time.Second
	// announceInterval is how often hosts are offered for the nodes that the operator wants.
	announceInterval = time.Second
)

// Options is the operator's choices that only Kubernetes has.
type Options struct {
	// Name begins the name of each pod.
	Name string
	// DrainTime is how long leases may stay on a machine that has been cordoned.
	DrainTime time.Duration
}

// A timer calls its Value in the first step at or after its time.
type timer = deadline.Entry[func()]

// Provider gets capacity from Kubernetes.
type Provider struct {
	api      API
	options  Options
	config   capacity.Config
	listener capacity.Listener
	post     func(func())

	now    time.Time
	timers deadline.Queue[func()]
	status capacity.Status
	// hosts is by the machine's name, and nodes by the name of its node's pod.
	hosts, nodes map[string]*host
	// unreviewed lists the hosts that the next Step must look at, and changed those whose Room may differ.
	unreviewed, changed []*host
	// lastFailed is the host whose pod failed last to start or grow.
	lastFailed        *host
	listing, announce timer
	// run makes the names of this manager's pods differ from those of every other's, and serial counts them.
	run    string
	serial uint64

	budget      budget
	strays      strays
	rivals      rivals
	placeholder placeholder
}

// New returns a provider that needs UseAPI before it starts.
func New(options Options) *Provider {
	p := &Provider{options: options, hosts: map[string]*host{}, nodes: map[string]*host{}, run: strings.ToLower(rand.Text()[:6])}
	p.status.Problem = "still connecting"
	p.listing.Value, p.announce.Value = p.listHosts, func() {}
	p.strays.init(p)
	p.rivals.init(p)
	p.placeholder.init(p)
	return p
}

// UseAPI says whom to call. It is apart from New because an API is made with the provider's Events.
func (p *Provider) UseAPI(api API) { p.api = api }

// Start implements capacity.Provider.
func (p *Provider) Start(config capacity.Config, listener capacity.Listener, post func(func())) {
	p.config, p.listener, p.post = config, listener, post
	p.budget.setCeiling(config.Ceiling)
}

// Terms implements capacity.Provider.
func (*Provider) Terms() capacity.Terms {
	return capacity.Terms{
		Name: "Kubernetes", Overhead: Overhead, MaxMilliCPU: maxMilliCPU, StartTimeout: startTimeout,
		Connected: api.Event_KUBERNETES_CONNECTED, Disconnected: api.Event_KUBERNETES_DISCONNECTED,
	}
}

// Advance implements capacity.Provider.
func (p *Provider) Advance(now time.Time) {
	p.now = now
	for due := range p.timers.Due(now) {
		due()
	}
}

func (p *Provider) after(t *timer, span time.Duration) { p.timers.Set(t, p.now.Add(span)) }

func (p *Provider) cancel(t *timer) { p.timers.Set(t, time.Time{}) }

func isSet(t *timer) bool { return !t.At().IsZero() }

// Changed implements capacity.Provider.
func (p *Provider) Changed(yield func(capacity.Host) bool) {
	p.Tighten()
	for i, h := range p.changed {
		h.isChanged = false
		if h.owner != nil && !yield(h) {
			p.changed = p.changed[i+1:]
			return
		}
	}
	p.changed = p.changed[:0]
}

// Tighten implements capacity.Provider.
func (p *Provider) Tighten() bool {
	differs := p.budget.update()
	if differs {
		p.changeAll()
	}
	return differs
}

func (p *Provider) changeAll() {
	for _, h := range p.hostsByName() {
		h.change()
	}
}

func (p *Provider) hostsByName() []*host {
	return list.Map(list.SortedKeys(p.hosts, strings.Compare), func(name string) *host { return p.hosts[name] })
}

// Step starts, resizes and ends pods.
func (p *Provider) Step(demand capacity.Demand) {
	if demand.Nodes && !isSet(&p.announce) {
		p.after(&p.announce, announceInterval)
		p.announceHosts()
	}
	// A review may lead to grants, and so to more hosts in the list.
	for len(p.unreviewed) > 0 {
		h := p.unreviewed[0]
		p.unreviewed = p.unreviewed[1:]
		h.isUnreviewed = false
		h.review()
	}
	if !demand.Interrupted {
		p.placeholder.follow(demand.Asks)
	}
}

func (p *Provider) announceHosts() {
	for _, h := range p.hostsByName() {
		if h.isListed() && h.couldGrowIfOpen() {
			p.status.Availabilities++
			p.listener.HostAvailable(h.info())
		}
	}
}

// Next implements capacity.Provider.
func (p *Provider) Next() time.Time { return p.timers.Next() }

// Postpone implements capacity.Provider.
func (p *Provider) Postpone(pause time.Duration) { p.timers.Postpone(pause) }

// Host implements capacity.Provider.
func (p *Provider) Host(id, _ string, owner any) capacity.Host {
	h := p.hostFor(id)
	h.owner = owner
	h.change()
	return h
}

func (p *Provider) hostFor(name string) *host {
	h := p.hosts[name]
	if h == nil {
		h = newHost(p, name)
		p.hosts[name] = h
	}
	return h
}

// ListHosts implements capacity.Provider. The watch keeps the list current, so it costs no call.
func (p *Provider) ListHosts() { p.after(&p.listing, 0) }

func (p *Provider) listHosts() {
	if !p.status.Connected {
		p.listener.HostsListed(nil, p.now, errNoConnection(p.status))
		return
	}
	var hosts []capacity.HostInfo
	for _, h := range p.hostsByName() {
		if h.isListed() {
			hosts = append(hosts, h.info())
		}
	}
	p.listener.HostsListed(hosts, p.now, nil)
}

// NoteShortage implements capacity.Provider. Each host's room is always known, so there is nothing to look for.
func (*Provider) NoteShortage() {}

// Holdings implements capacity.Provider.
func (p *Provider) Holdings() resource.Vector { return p.budget.holdings }

// Rationed implements capacity.Provider. Every host shows what is left of a quota.
func (*Provider) Rationed() bool { return false }

// Blocking implements capacity.Provider.
func (p *Provider) Blocking(asks capacity.Asks) string {
	for _, limit := range p.budget.limits() {
		exceeds := func(size resource.Vector) bool { return !limit.allowsNode(p.budget.holdings, size) }
		if len(limit.Limit) > 0 && (asks.AtCeiling() || asks.WaitsFor(exceeds)) {
			return limit.name
		}
	}
	return ""
}

// Status implements capacity.Provider.
func (p *Provider) Status() capacity.Status { return p.status }

// SampleAvailable implements capacity.Provider.
func (p *Provider) SampleAvailable() (sum resource.Vector) {
	for _, h := range p.hosts {
		sum = sum.Add(h.Room().Available.WithoutPorts())
	}
	return sum
}

func (p *Provider) newPodName() string {
	p.serial++
	return cmp.Or(p.options.Name, "sluice") + "-" + p.run + strconv.FormatUint(p.serial, 36)
}
