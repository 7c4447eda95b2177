// Package provider is the capacity.Provider for Mesos. It answers offers as package elastic decides, follows each
// task until Mesos has said what became of it, and explains all that in Mesos's words.
//
// It has no network code. Package framework is its Master in production, and a model is in the simulation.
package provider

import (
	"cmp"
	"crypto/rand"
	"strings"
	"time"

	"github.com/sluice-scheduler/sluice/api"
	"github.com/sluice-scheduler/sluice/capacity"
	"github.com/sluice-scheduler/sluice/elastic"
	"github.com/sluice-scheduler/sluice/internal/deadline"
	"github.com/sluice-scheduler/sluice/internal/nodelink"
	"github.com/sluice-scheduler/sluice/internal/resource"
	"github.com/sluice-scheduler/sluice/offers"
)

// Options is the operator's choices that only Mesos has. They are as in elastic.Config.
type Options struct {
	BlockAge    time.Duration
	BlockBudget int
}

// Provider gets capacity from Mesos.
type Provider struct {
	master   Master
	options  Options
	config   capacity.Config
	listener capacity.Listener
	post     func(func())

	now     time.Time
	timers  deadline.Queue[func()]
	cluster *elastic.Cluster
	// agents is by the agent's id, and nodes by the id of its node.
	agents, nodes map[string]*agent
	connection    connection
	quota         roleQuota
	// holdings is the sum of the agents'.
	holdings resource.Vector
	// strays has the ids of the live tasks that belong to no node. It is made afresh for each subscription.
	strays map[string]bool
	// lacksRoom is set while some ask is known to have found no room.
	lacksRoom bool
	// lastFailed is the agent whose launch failed last.
	lastFailed *agent
	// openAgents is set once a node has said that its agent lets any executor in.
	openAgents bool
	// offered has the most that each agent has offered at once since the last sample, and is nil before the first.
	// Offers are answered within a step, so a look at the open ones would find none.
	offered map[string]resource.Vector
}

// New returns a provider that needs UseMaster before it starts.
func New(options Options) *Provider {
	return &Provider{options: options, agents: map[string]*agent{}, nodes: map[string]*agent{}, strays: map[string]bool{}}
}

// UseMaster says whom to call. It is apart from New because a Master is made with the provider's Events.
func (p *Provider) UseMaster(master Master) { p.master = master }

// Start implements capacity.Provider.
func (p *Provider) Start(config capacity.Config, listener capacity.Listener, post func(func())) {
	p.config, p.listener, p.post = config, listener, post
	p.cluster = elastic.New(elastic.Config{
		Linger: config.Linger, BlockAge: p.options.BlockAge, BlockBudget: p.options.BlockBudget,
		Ceiling: config.Ceiling, Prefix: strings.ToLower(rand.Text()[:6]),
	})
}

// Terms implements capacity.Provider.
func (*Provider) Terms() capacity.Terms {
	terms := elastic.Terms
	terms.Connected, terms.Disconnected = api.Event_MESOS_CONNECTED, api.Event_MESOS_DISCONNECTED
	return terms
}

// Advance implements capacity.Provider.
func (p *Provider) Advance(now time.Time) {
	p.now = now
	p.cluster.Advance(now)
	for due := range p.timers.Due(now) {
		due()
	}
}

// Changed implements capacity.Provider.
func (p *Provider) Changed(yield func(capacity.Host) bool) {
	for changed := range p.cluster.Changed {
		a := changed.Owner.(*agent)
		if a.forgotten {
			continue
		}
		a.countHoldings()
		if !yield(a) {
			return
		}
	}
}

// Tighten implements capacity.Provider.
func (p *Provider) Tighten() bool { return p.cluster.Tighten() }

// Step answers every offer, and turns offers on or off.
func (p *Provider) Step(demand capacity.Demand) {
	// The asks that an interrupted step has not reached may well fit what is held, so they are no reason to want offers.
	p.lacksRoom = demand.Asks.WantsRoom() && (p.lacksRoom || !demand.Interrupted)
	if demand.Interrupted {
		p.cluster.Interrupt()
	}
	p.followQuota(demand.Asks)
	// Without the master's list, only its offers tell of a new agent.
	seeksAgents := demand.EveryHost && p.connection.listProblem != nil
	effects := p.cluster.Step(p.now, p.lacksRoom || demand.Nodes || seeksAgents)
	for _, accept := range effects.Accepts {
		accept.Agent.Owner.(*agent).launch(accept)
	}
	for _, short := range effects.Short {
		p.listener.GrowthEnded(short.Owner.(*agent))
		p.post(func() {}) // The leases that were unplaced need another step.
	}
	if len(effects.Declines) > 0 {
		p.master.Decline(effects.Declines)
	}
	if effects.Suppress {
		p.master.Suppress()
	}
	if effects.Revive {
		p.master.Revive()
	}
	for _, retire := range effects.Retires {
		a := retire.Agent.Owner.(*agent)
		p.listener.Order(a, &nodelink.Order{Order: &nodelink.Order_Retire{Retire: retire.Block}})
		a.expectNews()
	}
}

// Next implements capacity.Provider.
func (p *Provider) Next() time.Time { return deadline.Earliest(p.timers.Next(), p.cluster.Next()) }

// Postpone implements capacity.Provider.
func (p *Provider) Postpone(pause time.Duration) { p.timers.Postpone(pause) }

// Host implements capacity.Provider.
func (p *Provider) Host(id, name string, owner any) capacity.Host {
	a := p.agentFor(id, name)
	a.owner = owner
	return a
}

func (p *Provider) agentFor(id, host string) *agent {
	a := p.agents[id]
	if a == nil {
		a = &agent{provider: p, host: host}
		a.Agent = p.cluster.AddAgent(id, a)
		p.agents[id] = a
	}
	return a
}

// ListHosts implements capacity.Provider.
func (p *Provider) ListHosts() { p.master.ListAgents() }

// NoteShortage implements capacity.Provider.
func (p *Provider) NoteShortage() {
	p.cluster.LookAgain()
	p.lacksRoom = true
	p.quota.shortAt = p.now
}

// Status implements capacity.Provider.
func (p *Provider) Status() capacity.Status {
	c := &p.connection
	status := capacity.Status{Connected: c.up, Address: c.Master, ID: c.FrameworkID, Connections: c.subscriptions, Availabilities: c.offers}
	if !c.up {
		status.Problem = cmp.Or(c.problem, "still connecting")
	}
	return status
}

// SampleAvailable implements capacity.Provider.
func (p *Provider) SampleAvailable() (sum resource.Vector) {
	for _, size := range p.offered {
		sum = sum.Add(size)
	}
	p.offered = map[string]resource.Vector{}
	return sum
}

func (p *Provider) sampleOffers(list []offers.Offer) {
	if p.offered == nil {
		return
	}
	// An agent makes an offer for each role.
	together := make(map[string]resource.Vector, len(list))
	for _, offer := range list {
		size := offers.Sum(offer.Parts)
		together[offer.Agent] = together[offer.Agent].Add(size.WithoutPorts())
	}
	for agent, size := range together {
		p.offered[agent] = p.offered[agent].Max(size)
	}
}
