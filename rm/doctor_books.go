package rm

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"time"

	"github.com/sluice-scheduler/sluice/api"
	"github.com/sluice-scheduler/sluice/elastic"
	"github.com/sluice-scheduler/sluice/internal/pause"
	"github.com/sluice-scheduler/sluice/internal/resource"
)

// firstLookGap doubles with each further look at the books.
const firstLookGap = 100 * time.Millisecond

// ownBooks is the manager's side of a Ledger.
type ownBooks struct {
	sizes map[Entry]resource.Vector
	// hosts is by agent id.
	hosts map[string]string
	// silent has the nodes that are not connected, whose blocks may have ended or never have been reported.
	silent map[string]bool
}

// difference is an entry on which the books disagree. No id is used twice, so one that two looks share has lasted.
type difference struct {
	Entry
	ours, theirs     resource.Vector
	inOurs, inTheirs bool
}

// comparison is one look at both books.
type comparison struct {
	// differences has each one in words.
	differences map[difference]string
	// unknown has a line for each node that cannot be compared.
	unknown       []string
	nodes, blocks int
	held          resource.Vector
	// shown says, by Entry.Executor, whether the master lists any of that kind. An ACL hides a kind without a word.
	shown map[bool]bool
}

func (m *Manager) ownBooks() (ownBooks, error) {
	books := ownBooks{map[Entry]resource.Vector{}, make(map[string]string, len(m.agents)), map[string]bool{}}
	for id, a := range m.agents {
		books.hosts[id] = a.host
	}
	for id, n := range m.nodes.byID {
		books.silent[id] = n.agent.State() == elastic.Away
		books.sizes[Entry{Task{id, n.agentID}, true}] = elastic.ExecutorSize
		books.sizes[Entry{Task: n.anchor()}] = elastic.AnchorSize.Add(resource.Of(resource.Ports, 1))
		for block, size := range n.agent.Blocks {
			books.sizes[Entry{Task: Task{block, n.agentID}}] = size
		}
	}
	return books, nil
}

func (d doctor) compareBooks(ctx context.Context) (comparison, error) {
	ledger, err := d.surveyor.Ledger(ctx)
	if err != nil {
		return comparison{}, err
	}
	own, err := onLoop(d.Manager, d.ownBooks)
	return own.compare(ledger), err
}

func (own ownBooks) compare(ledger Ledger) comparison {
	c := comparison{differences: map[difference]string{}, shown: map[bool]bool{}}
	known := func(e Entry) bool { return ledger.Agents[e.Agent] && !own.silent[e.node()] }
	for _, side := range []map[Entry]resource.Vector{own.sizes, ledger.Sizes} {
		for e := range side {
			d := difference{Entry: e}
			d.ours, d.inOurs = own.sizes[e]
			d.theirs, d.inTheirs = ledger.Sizes[e]
			c.shown[e.Executor] = c.shown[e.Executor] || d.inTheirs
			if known(e) && !ledger.Ending[e] && (d.inOurs != d.inTheirs || d.ours != d.theirs) {
				c.differences[d] = cmp.Or(own.hosts[e.Agent], e.Agent) + ": " + d.String()
			}
		}
	}
	for e, size := range own.sizes {
		switch {
		case !known(e) && !e.Executor:
		case !ledger.Agents[e.Agent]:
			c.unknown = append(c.unknown, fmt.Sprintf("%s: the agent of node %s is not registered with the master", own.hosts[e.Agent], e.ID))
		case own.silent[e.node()]:
			c.unknown = append(c.unknown, fmt.Sprintf("%s: node %s is not connected", own.hosts[e.Agent], e.ID))
		case e.Executor:
			c.nodes++
		case e.ID != e.node()+anchorSuffix:
			c.blocks, c.held = c.blocks+1, c.held.Add(size)
		}
	}
	return c
}

func (d difference) String() string {
	what := "task " + d.ID
	if d.Executor {
		what = "executor " + d.ID
	}
	switch {
	case !d.inOurs:
		return fmt.Sprintf("%s (%v) is only in Mesos's books", what, d.theirs)
	case !d.inTheirs:
		return fmt.Sprintf("%s (%v) is only in Sluice's books", what, d.ours)
	}
	return fmt.Sprintf("%s has %v in Sluice's books and %v in Mesos's", what, d.ours, d.theirs)
}

// lastingDifferences looks until every difference of the first look has gone, or settle has passed.
// A launch or an ending reaches one side before the other, so one look proves nothing.
func lastingDifferences(ctx context.Context, settle time.Duration, look func(context.Context) (comparison, error)) (comparison, error) {
	began := time.Now()
	last, err := look(ctx)
	// On a large cluster a look is costly, so the master gets most of the time to itself.
	gap, deadline := max(firstLookGap, 4*time.Since(began)), time.Now().Add(settle)
	for final := false; err == nil && len(last.differences) > 0 && !final; gap *= 2 {
		if !pause.For(ctx, min(gap, time.Until(deadline))) {
			return last, context.Cause(ctx)
		}
		suspects := last.differences
		final = !time.Now().Before(deadline)
		last, err = look(ctx)
		maps.DeleteFunc(last.differences, func(d difference, _ string) bool { return suspects[d] == "" })
	}
	return last, err
}

func checkBooks(ctx context.Context, settle time.Duration, look func(context.Context) (comparison, error)) *api.Check {
	const access = "give Sluice's principal the master's /api/v1, and the ACLs view_frameworks, view_tasks and view_executors"
	c, err := lastingDifferences(ctx, settle, look)
	if err != nil {
		return warned("books", fmt.Sprintf("the master's books cannot be read: %v", err), access)
	}
	var differences []string
	for d, line := range c.differences {
		if c.shown[d.Executor] {
			differences = append(differences, line)
		}
	}
	agreed := fmt.Sprintf("Mesos and Sluice agree on %s and %s", counted(c.nodes, "node"), counted(c.blocks, "block"))
	if c.blocks > 0 {
		agreed += fmt.Sprintf(", of %v", c.held)
	}
	switch {
	case len(differences) > 0:
		return faulted("books", fmt.Sprintf("%s from Mesos's books lasted %v", counted(len(differences), "difference"), settle),
			"`sluice drain NODE` replaces a node, whose id starts those of its tasks; for a node that Sluice does not have, restart the manager, "+
				"which kills such tasks and disturbs no lease; an executor with no task goes with its agent, or with `sluice teardown`", differences...)
	case len(c.differences) > 0:
		return warned("books", "the master shows none of Sluice's tasks, or none of its executors", access)
	case len(c.unknown) > 0:
		return warned("books", fmt.Sprintf("%s; %d more cannot be compared", agreed, len(c.unknown)),
			"bring back those agents, or the way to them, and run this again", c.unknown...)
	}
	return passed("books", "%s", agreed)
}
