package sweep

import (
	"context"
	"time"

	"github.com/sluice-scheduler/sluice/api"
	"github.com/sluice-scheduler/sluice/client"
	"github.com/sluice-scheduler/sluice/client/console"
	"github.com/sluice-scheduler/sluice/internal/pause"
)

const noticePollInterval = 2 * time.Second

// announcer says each notice of preemption or of a drain once, however often it is heard.
type announcer struct {
	to        *console.Console
	deadlines map[string]time.Time
}

func newAnnouncer(to *console.Console) announcer { return announcer{to, map[string]time.Time{}} }

// listen announces an app's notices until ctx ends.
func (a announcer) listen(ctx context.Context, app *client.App) {
	for lease, err := app.NextNotice(ctx); err == nil; lease, err = app.NextNotice(ctx) {
		if notice := lease.Preemption(); notice != nil {
			a.announce(lease.ID(), notice.GetAt().AsTime(), notice.GetReason())
		}
	}
}

// poll is listen for a lease of another app, whose notices go to that app's stream.
func (a announcer) poll(ctx context.Context, c *client.Client, id string) {
	for pause.For(ctx, noticePollInterval) && ctx.Err() == nil {
		lease, err := c.GetLease(ctx, id)
		if err != nil || lease.GetEnding() != nil {
			return
		}
		if at := lease.GetPreemptAt(); at != nil && !a.deadlines[id].Equal(at.AsTime()) {
			a.announce(id, at.AsTime(), noticeReason(ctx, c, lease))
		}
	}
}

// noticeReason tells a drain from preemption, which a lease's own record does not.
func noticeReason(ctx context.Context, c *client.Client, lease *api.Lease) string {
	for node, err := range c.Nodes(ctx) {
		if err == nil && node.GetId() == lease.GetNode() && node.GetDrain().GetDeadline().AsTime().Equal(lease.GetPreemptAt().AsTime()) {
			return "its node is being drained: " + node.GetDrain().GetReason()
		}
	}
	return "its room is owed to someone below their share"
}

func (a announcer) announce(lease string, deadline time.Time, reason string) {
	if a.deadlines[lease].Equal(deadline) {
		return
	}
	a.deadlines[lease] = deadline
	a.to.Sayf("lease %s will be preempted in %v, at %s: %s",
		lease, max(time.Until(deadline), 0).Round(time.Second), deadline.Local().Format(time.TimeOnly), reason)
}
