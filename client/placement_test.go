package client_test

import (
	"slices"
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/sluice-scheduler/sluice/api"
	"github.com/sluice-scheduler/sluice/client"
)

func TestPlacementReachesTheManager(t *testing.T) {
	cluster, streams := startScripted(t)
	app := open(t, cluster)
	racks := []client.Selector{{Key: "rack", Values: []string{"r1", "\xff"}}}
	app.Ask(client.Request{Size: small})
	app.Ask(client.Request{Size: small, Gang: true, Master: true, Placement: client.Placement{Prefer: racks, Wait: client.NoWait}})
	app.Ask(client.Request{Size: small, Placement: client.Placement{Must: racks, Avoid: racks, Spread: true}})
	racks[0].Values[0] = "changed"

	heard := (<-streams).hear(asks(3)).GetAsks()
	wire := []*api.Selector{{Key: "rack", Values: []string{"r1", "\ufffd"}}}
	for i, want := range []*api.Placement{nil, {Prefer: wire, Wait: durationpb.New(0)}, {Must: wire, Avoid: wire, Spread: true}} {
		if got := heard[i]; !proto.Equal(got.GetPlacement(), want) || got.GetGang() != (i == 1) || got.GetMaster() != (i == 1) {
			t.Errorf("ask %d is %v", i, got)
		}
	}
}

func TestABadPlacementIsRefusedBeforeItIsSent(t *testing.T) {
	cluster, streams := startScripted(t)
	app := open(t, cluster)
	(<-streams).welcome()
	host := []client.Selector{{Key: "host", Values: []string{"a"}}}
	for want, placement := range map[string]client.Placement{
		"at most an hour": {Wait: 2 * time.Hour},
		"cannot be -1s":   {Wait: -time.Second},
		"needs a key":     {Must: []client.Selector{{Key: "rack"}}},
		"not 65":          {Avoid: slices.Repeat(host, 65)},
		"not 10001":       {Prefer: []client.Selector{{Key: "host", Values: make([]string, 10_001)}}},
		"in 1 MiB":        {Prefer: []client.Selector{{Key: "host", Values: []string{strings.Repeat("a", 1<<20)}}}},
	} {
		_, err := app.Acquire(t.Context(), client.Request{Size: small, Placement: placement})
		wantError(t, err, want)
		_, err = cluster.Client.Submit(t.Context(), client.Job{Size: small, Placement: placement})
		wantError(t, err, want)
	}
}
