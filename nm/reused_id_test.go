//go:build linux

package nm

import (
	"testing"

	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/sluice-scheduler/sluice/api"
	"github.com/sluice-scheduler/sluice/internal/nodelink"
)

// A restarted manager releases a grant that its predecessor had not stored, and then comes to the same id.
func TestIDOfAnUnusedLeaseCanBeGrantedAfresh(t *testing.T) {
	r := newRig(t)
	first, second := r.grantOrder("app.1.0", small), r.grantOrder("app.1.0", small)
	second.GetGrant().GrantedAt = &timestamppb.Timestamp{Seconds: 1}
	release := &nodelink.Order{Order: &nodelink.Order_Release{Release: &nodelink.Release{Lease: "app.1.0"}}}
	start := &nodelink.Order{Order: &nodelink.Order_Start{Start: &nodelink.Start{Lease: "app.1.0", Command: argv("true")}}}
	r.order(first, release, second, start)
	r.expectEnded("app.1.0", api.Ending_EXITED)
}
