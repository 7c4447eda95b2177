package offers

import (
	"slices"

	"github.com/sluice-scheduler/sluice/internal/resource"
)

// TakePort takes one port from a role that has some, a reserved one if it can.
func (b *Bundle) TakePort(role string) PortRange {
	var best *Offer
	var origin Origin
	for i, offer := range b.offers {
		for _, span := range offer.Ports {
			if offer.Role == role && (best == nil || span.Origin.Reserved && !origin.Reserved) {
				best, origin = &b.offers[i], span.Origin
			}
		}
	}
	counts := func(p Part) bool { return p.Name == resource.Ports && p.Origin == origin && p.Amount > 0 }
	if at := slices.IndexFunc(best.Parts, counts); at >= 0 {
		best.Parts[at].Amount--
	}
	port := best.takePorts(origin, 1, b.Turn)[0]
	return PortRange{First: port, Last: port, Origin: origin}
}

// takePorts cuts numbers out of the offer's ranges, in as few runs as it can.
func (o *Offer) takePorts(origin Origin, count int64, turn uint32) []uint32 {
	taken := make([]uint32, 0, count)
	for missing := uint32(count); missing > 0; missing = uint32(count) - uint32(len(taken)) {
		at := slices.IndexFunc(o.Ports, func(span PortRange) bool { return span.Origin == origin })
		span := o.Ports[at]
		length := span.Last - span.First + 1
		run := min(missing, length)
		first := span.First + turn%(length-run+1)
		for port := range run {
			taken = append(taken, first+port)
		}
		var rest []PortRange
		if first > span.First {
			rest = append(rest, PortRange{span.First, first - 1, origin})
		}
		if first+run <= span.Last {
			rest = append(rest, PortRange{first + run, span.Last, origin})
		}
		o.Ports = slices.Replace(o.Ports, at, at+1, rest...)
	}
	return taken
}
