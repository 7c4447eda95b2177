package rm

import (
	"context"
	"fmt"
	"net/http"
	"strconv"
	"strings"
	"time"

	"connectrpc.com/connect"

	"github.com/sluice-scheduler/sluice/api"
)

const (
	eventsKept   = 10_000
	maxEventWait = time.Minute
)

// event is cheap to note. It becomes a message only if someone reads it, and off the loop.
type event struct {
	kind api.Event_Kind
	at   time.Time
	// Only the fields of app that never change may be read.
	app                               *app
	shape                             *shape
	id, queue, host, outcome, message string
}

// journal is a ring of the latest events.
type journal struct {
	ring  []event
	count uint64
	// grew is made by a reader who waits, and closed by the next event.
	grew chan struct{}
}

func (m *Manager) note(e event) {
	j := &m.journal
	if e.at = m.now; len(j.ring) < eventsKept {
		j.ring = append(j.ring, e)
	} else {
		j.ring[j.count%eventsKept] = e
	}
	if j.count++; j.grew != nil {
		close(j.grew)
		j.grew = nil
	}
}

func (m *Manager) noteLease(kind api.Event_Kind, l *lease, outcome, message string) {
	m.note(event{kind: kind, app: l.app, shape: l.shape, id: l.id, queue: l.app.queue, host: l.node.host, outcome: outcome, message: message})
}

func (m *Manager) noteNode(kind api.Event_Kind, n *node, message string) {
	m.note(event{kind: kind, id: n.id, host: n.host, message: message})
}

func (m *Manager) noteLeaseEnded(l *lease) {
	cause := l.ending.GetCause()
	m.meters.endings[cause]++
	m.noteLease(api.Event_LEASE_ENDED, l, api.Ending_Cause_name[int32(cause)], l.ending.GetMessage())
}

func (m *Manager) noteAppEnded(a *app) {
	m.note(event{
		kind: api.Event_APP_ENDED, app: a, id: a.id, queue: a.queue,
		outcome: api.App_State_name[int32(a.state())], message: a.lastWord(),
	})
}

func (j *journal) since(seen uint64) (events []event, missed uint64) {
	oldest := j.count - uint64(len(j.ring))
	for i := max(seen, oldest); i < j.count; i++ {
		events = append(events, j.ring[i%eventsKept])
	}
	return events, max(oldest, seen) - seen
}

func (e event) protoFor(ctx context.Context) *api.Event {
	message := &api.Event{Kind: e.kind, At: timestamp(e.at), Id: e.id, Queue: e.queue, Host: e.host, Outcome: e.outcome, Message: e.message}
	if e.shape != nil {
		message.Size = e.shape.size.Proto()
	}
	if e.app != nil {
		if message.User = e.app.user; e.outcome != "" && !mayTouch(ctx, e.app) {
			message.Message = ""
		}
	}
	return message
}

// EventsRoute serves api.Events.
func (m *Manager) EventsRoute(options ...connect.HandlerOption) (string, http.Handler) {
	return api.NewEventsHandler(eventService{m}, options...)
}

type eventService struct{ *Manager }

func (s eventService) ListEvents(ctx context.Context, request *api.ListEventsRequest) (*api.ListEventsResponse, error) {
	life := strconv.FormatInt(s.startedAt.UnixNano(), 36)
	itsLife, number, _ := strings.Cut(request.GetAfter(), "-")
	seen, err := strconv.ParseUint(number, 10, 64)
	if err != nil && request.GetAfter() != "" {
		return nil, refuse(connect.CodeInvalidArgument, "after is %.40q, which is not the next of an answer", request.GetAfter())
	} else if itsLife != life {
		seen = 0
	}
	patience := time.NewTimer(min(request.GetWait().AsDuration(), maxEventWait))
	defer patience.Stop()
	for response := new(api.ListEventsResponse); ; {
		var grew chan struct{}
		events, err := onLoop(s.Manager, func() (events []event, _ error) {
			j := &s.journal
			if events, response.Missed = j.since(min(seen, j.count)); len(events) == 0 && j.grew == nil {
				j.grew = make(chan struct{})
			}
			grew, response.Next = j.grew, fmt.Sprint(life, "-", j.count)
			return events, nil
		})
		if err != nil {
			return nil, err
		}
		if request.GetAfter() == "" {
			response.Missed = 0
		}
		if len(events) > 0 {
			response.Events = mapAll(events, func(e event) *api.Event { return e.protoFor(ctx) })
			return response, nil
		}
		select {
		case <-grew:
		case <-patience.C:
			return response, nil
		case <-ctx.Done():
			return nil, context.Cause(ctx)
		case <-s.stopped:
			return nil, errStopped
		}
	}
}
