//go:build linux

package nm

import (
	"google.golang.org/protobuf/proto"

	"github.com/sluice-scheduler/sluice/internal/nodelink"
)

// amend takes from a repeated grant only what no Reshape changes, since one may have overtaken it.
func (l *lease) amend(grant *nodelink.Grant) {
	record := proto.CloneOf(l.grant)
	record.Queue, record.Moved, record.Ttl, record.PreemptAt = grant.GetQueue(), grant.GetMoved(), grant.GetTtl(), grant.GetPreemptAt()
	l.grant = record
}
