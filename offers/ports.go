package offers

import (
	"slices"

	"github.com/sluice-scheduler/sluice/internal/resource"
)

// TakePort takes one port from a role that has some, a reserved one if it can. It avoids the ports in tried, which
// lists the oldest attempt first. If only those are on offer, it takes the one that was tried longest ago.
func (b *Bundle) TakePort(role string, tried ...uint32) PortRange {
	spans := b.portsBut(role, tried)
	for ; len(spans) == 0; spans = b.portsBut(role, tried) {
		tried = tried[1:]
	}
	if reserved := filter(spans, func(span PortRange) bool { return span.Origin.Reserved }); len(reserved) > 0 {
		spans = reserved
	}
	port := chooseRun(spans, 1, b.Turn)
	holds := func(span PortRange) bool { return span.holds(port.First) }
	offer := &b.offers[slices.IndexFunc(b.offers, func(o Offer) bool { return slices.ContainsFunc(o.Ports, holds) })]
	offer.Ports = without(offer.Ports, port)
	counts := func(p Part) bool { return p.Name == resource.Ports && p.Origin == port.Origin && p.Amount > 0 }
	if at := slices.IndexFunc(offer.Parts, counts); at >= 0 {
		offer.Parts[at].Amount--
	}
	return port
}

// portsBut returns the ports on offer to a role, less the excluded ones.
func (b *Bundle) portsBut(role string, excluded []uint32) []PortRange {
	var spans []PortRange
	for _, offer := range b.offers {
		if offer.Role == role {
			spans = append(spans, offer.Ports...)
		}
	}
	for _, port := range excluded {
		spans = without(spans, PortRange{First: port, Last: port})
	}
	return spans
}

// takePorts cuts numbers out of the offer's ranges, as one run if some range is long enough.
func (o *Offer) takePorts(origin Origin, count int64, turn uint32) []uint32 {
	taken := make([]uint32, 0, count)
	for missing := uint32(count); missing > 0; missing = uint32(count) - uint32(len(taken)) {
		run := chooseRun(filter(o.Ports, func(span PortRange) bool { return span.Origin == origin }), missing, turn)
		for port := range run.length() {
			taken = append(taken, run.First+port)
		}
		o.Ports = without(o.Ports, run)
	}
	return taken
}

// chooseRun returns consecutive ports of the given length. The turn chooses among all such runs in all the spans,
// so that every port has its turn, however the spans are cut. If no span is long enough, it returns the first.
func chooseRun(spans []PortRange, length, turn uint32) PortRange {
	runsIn := func(span PortRange) uint32 { return max(span.length()+1, length) - length }
	var runs uint32
	for _, span := range spans {
		runs += runsIn(span)
	}
	if runs == 0 {
		return spans[0]
	}
	at, skip := 0, turn%runs
	for ; skip >= runsIn(spans[at]); at++ {
		skip -= runsIn(spans[at])
	}
	first := spans[at].First + skip
	return PortRange{first, first + length - 1, spans[at].Origin}
}

// without cuts a run out of the span that holds it, if one does.
func without(spans []PortRange, run PortRange) []PortRange {
	at := slices.IndexFunc(spans, func(span PortRange) bool { return span.holds(run.First) })
	if at < 0 {
		return spans
	}
	var rest []PortRange
	span := spans[at]
	if run.First > span.First {
		rest = append(rest, PortRange{span.First, run.First - 1, span.Origin})
	}
	if run.Last < span.Last {
		rest = append(rest, PortRange{run.Last + 1, span.Last, span.Origin})
	}
	return slices.Replace(spans, at, at+1, rest...)
}

func filter(spans []PortRange, keep func(PortRange) bool) []PortRange {
	return slices.DeleteFunc(slices.Clone(spans), func(span PortRange) bool { return !keep(span) })
}

func (r PortRange) length() uint32 { return r.Last - r.First + 1 }

func (r PortRange) holds(port uint32) bool { return r.First <= port && port <= r.Last }
