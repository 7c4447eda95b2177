package sweep

import (
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/sluice-scheduler/sluice/api"
	"github.com/sluice-scheduler/sluice/client"
	"github.com/sluice-scheduler/sluice/client/console"
	"github.com/sluice-scheduler/sluice/internal/pause"
	"github.com/sluice-scheduler/sluice/internal/resource"
)

const (
	explainDelay = time.Second
	// explainInterval keeps a cause that comes and goes from filling the terminal.
	explainInterval = 5 * time.Second
)

// explainer says why an app waits, and says it again when the cause changes.
type explainer struct {
	to *console.Console
	// turn is a lock that guards the rest. Only its holder's ask is followed, since a sweep may have thousands.
	turn   chan struct{}
	said   *api.AskWaiting
	notYet time.Time
}

func newExplainer(to *console.Console) *explainer {
	return &explainer{to: to, turn: make(chan struct{}, 1)}
}

// inquiry returns what something waits for, or nil, and the id to give to `sluice why`.
type inquiry func(context.Context) (waiting *api.AskWaiting, id string)

func aboutAsk(app *client.App, ask *client.Ask) inquiry {
	return func(ctx context.Context) (*api.AskWaiting, string) {
		waiting, _ := ask.Why(ctx)
		welcome, err := app.Welcome(ctx)
		if err != nil {
			return nil, ""
		}
		return waiting, welcome.GetApp()
	}
}

// watch follows a wait from when it has lasted a while.
func (e *explainer) watch(ctx context.Context, inquire inquiry) (stop func()) {
	ctx, cancel := context.WithCancel(ctx)
	timer := time.AfterFunc(explainDelay, func() {
		select {
		case e.turn <- struct{}{}:
			e.follow(ctx, inquire)
			<-e.turn
		case <-ctx.Done():
		}
	})
	return func() {
		timer.Stop()
		cancel()
	}
}

func (e *explainer) follow(ctx context.Context, inquire inquiry) {
	for pause.For(ctx, time.Until(e.notYet)) && ctx.Err() == nil {
		waiting, id := inquire(ctx)
		if waiting == nil {
			return
		}
		e.notYet = time.Now().Add(explainInterval)
		// Every lease of a sweep passes through STARTING, so a change to that is not worth saying.
		if cause := waiting.GetCause(); e.said == nil || cause != e.said.GetCause() && cause != api.AskWaiting_STARTING {
			e.said = waiting
			e.say(waiting, id)
		}
	}
}

func (e *explainer) say(waiting *api.AskWaiting, id string) {
	lines := []string{"waiting: " + waiting.GetReason()}
	for _, rival := range waiting.GetAhead() {
		lines = append(lines, "  ahead: "+DescribeRival(rival))
	}
	if help := waiting.GetHelp(); help != "" {
		lines = append(lines, "  help: "+help)
	}
	e.to.Say(append(lines, "  see `sluice why "+id+"`")...)
}

// DescribeRival says in a line what a queue or an app that is ahead holds, against its fair share.
func DescribeRival(rival *api.Rival) string {
	text := fmt.Sprintf("%s holds %v", rival.GetName(), resource.FromProto(rival.GetHolding()))
	if share := resource.FromProto(rival.GetFairShare()); !share.IsZero() {
		text += fmt.Sprintf(" (fair share %v)", share)
	}
	if rival.GetWaiting() > 0 {
		text += fmt.Sprintf(" and waits for %d more", rival.GetWaiting())
	}
	return text
}

// NoteQueue says so if an app is not in the queue that it named, which a typing mistake would otherwise cause in silence.
// A name may leave out the first parts of a queue's path.
func NoteQueue(to *console.Console, named, placed string) {
	named = strings.TrimSpace(named)
	if named != "" && placed != named && !strings.HasSuffix(placed, "."+named) {
		to.Sayf("this is charged to %s and not to %q, by the queue file's placement rules", placed, named)
	}
}
