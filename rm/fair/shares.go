package fair

import (
	"cmp"
	"math"
	"slices"
	"strings"

	"github.com/sluice-scheduler/sluice/internal/resource"
)

// division is a total shared out down the tree, each resource by itself. It is worked out a family at a time, on demand.
type division struct {
	total resource.Vector
	// activeOnly leaves out the members that hold and want nothing. Otherwise it leaves out apps.
	activeOnly bool
	shares     map[*member]resource.Vector
}

func (s *Scheduler) divide(total resource.Vector, activeOnly bool) *division {
	return &division{total: total, activeOnly: activeOnly, shares: map[*member]resource.Vector{}}
}

// fairShare returns a member's share of the total, among those that are active.
func (s *Scheduler) fairShare(m *member) resource.Vector {
	if s.shares == nil {
		s.shares = s.divide(s.total, true)
	}
	return s.shares.of(m)
}

func (m *member) active() bool {
	return !m.used.IsZero() || m.waiting > 0 && (m.app == nil || m.app.running)
}

func (d *division) of(m *member) resource.Vector {
	if m.parent == nil {
		share := d.total
		for _, c := range m.queue.max {
			share = share.Sub(resource.Of(c.Name, max(share.Get(c.Name)-c.Amount, 0)))
		}
		return share
	}
	if _, known := d.shares[m]; !known {
		d.shareOut(m.parent.queue)
	}
	return d.shares[m]
}

func (d *division) shareOut(q *Queue) {
	var family []*member
	for _, child := range q.children {
		d.shares[child] = resource.Vector{}
		if d.activeOnly && child.active() || !d.activeOnly && child.queue != nil {
			family = append(family, child)
		}
	}
	if len(family) == 0 {
		return
	}
	if q.settings.Order == FIFO {
		family = []*member{slices.MinFunc(family, func(a, b *member) int { return cmp.Compare(a.serial, b.serial) })}
	}
	stakes := make([]stake, len(family))
	for name, amount := range d.of(&q.member).All {
		for i, child := range family {
			stakes[i] = stakeOf(child, name)
		}
		for i, share := range fill(stakes, float64(amount)) {
			// The nudge keeps an exact third from rounding down to one less.
			d.shares[family[i]] = d.shares[family[i]].Add(resource.Of(name, int64(share*(1+1e-12))))
		}
	}
}

// stake is what decides one member's share of one resource.
type stake struct{ weight, least, most float64 }

func stakeOf(m *member, name string) stake {
	st := stake{weight: 1, most: math.Inf(1)}
	if q := m.queue; q != nil {
		st.weight, st.least = q.settings.Weight, float64(q.min.Get(name))
		for _, c := range q.max {
			if c.Name == name {
				st.most = float64(c.Amount)
			}
		}
	}
	return st
}

// fill gives each stake its weight times a common level, kept between its least and most, with the level as high
// as amount allows. Minimums that add up to more than amount are scaled down alike.
func fill(stakes []stake, amount float64) []float64 {
	shares, fixed := make([]float64, len(stakes)), make([]bool, len(stakes))
	var least float64
	for _, st := range stakes {
		least += st.least
	}
	if least >= amount {
		for i, st := range stakes {
			shares[i] = st.least * amount / least
		}
		return shares
	}
	// Each round fixes those that the level would take past a bound, on the side where more is at stake.
	for {
		left, weight := amount, 0.0
		for i, st := range stakes {
			if fixed[i] {
				left -= shares[i]
			} else {
				weight += st.weight
			}
		}
		var under, over float64
		for i, st := range stakes {
			if !fixed[i] {
				if shares[i] = 0; st.weight > 0 {
					shares[i] = left * (st.weight / weight)
				}
				under, over = under+max(st.least-shares[i], 0), over+max(shares[i]-st.most, 0)
			}
		}
		if under == 0 && over == 0 {
			return shares
		}
		for i, st := range stakes {
			if !fixed[i] && under >= over && shares[i] < st.least {
				shares[i], fixed[i] = st.least, true
			} else if !fixed[i] && under < over && shares[i] > st.most {
				shares[i], fixed[i] = st.most, true
			}
		}
	}
}

// ratio returns how many times its share an amount is, in the resource where that is most.
func ratio(amount, share resource.Vector) float64 {
	var most float64
	for name, used := range amount.All {
		most = max(most, float64(used)/float64(share.Get(name)))
	}
	return most
}

// QueueState is a report on one queue.
type QueueState struct {
	Path     string
	Settings Settings
	// Configured is false for a queue made on demand.
	Configured bool
	Min        resource.Vector
	Max        Limit
	Used       resource.Vector
	// Waiting counts the leases that are wanted, and Wanted is their sum.
	Waiting int64
	Wanted  resource.Vector
	// FairShare is among the queues that hold or want something, SteadyShare among all.
	FairShare, SteadyShare resource.Vector
	RunningApps, HeldApps  int
}

// Queues reports on each queue, and then on its children in order of name.
func (s *Scheduler) Queues() []QueueState {
	var states []QueueState
	active, steady := s.divide(s.total, true), s.divide(s.total, false)
	var report func(q *Queue) QueueState
	report = func(q *Queue) QueueState {
		at := len(states)
		states = append(states, QueueState{})
		state := QueueState{
			Path: q.Path, Settings: q.settings, Configured: q.configured, Min: q.min, Max: q.max, Used: q.used, Waiting: q.waiting,
			FairShare: active.of(&q.member), SteadyShare: steady.of(&q.member), RunningApps: q.apps.running,
		}
		var below []*Queue
		for _, child := range q.children {
			if child.queue != nil {
				below = append(below, child.queue)
				continue
			}
			if child.app.heldBy != nil {
				state.HeldApps++
			}
			for _, ask := range child.app.asks {
				state.Wanted = cappedSum(state.Wanted, ask.Size.Times(min(ask.wanted, maxReportedCount)))
			}
		}
		slices.SortFunc(below, func(a, b *Queue) int { return strings.Compare(a.Path, b.Path) })
		for _, child := range below {
			part := report(child)
			state.Wanted, state.HeldApps = cappedSum(state.Wanted, part.Wanted), state.HeldApps+part.HeldApps
		}
		states[at] = state
		return state
	}
	report(s.root)
	return states
}

// These keep a sum of wishes, which nothing else bounds, from overflowing.
const (
	maxReportedCount  = 1 << 24
	maxReportedAmount = 1 << 61
)

func cappedSum(a, b resource.Vector) resource.Vector {
	sum := a.Add(b)
	for name, amount := range sum.All {
		sum = sum.Sub(resource.Of(name, max(amount-maxReportedAmount, 0)))
	}
	return sum
}
