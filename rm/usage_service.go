package rm

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"
	"time"

	"connectrpc.com/connect"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/sluice-scheduler/sluice/api"
	"github.com/sluice-scheduler/sluice/internal/deadline"
	"github.com/sluice-scheduler/sluice/rm/fair"
)

type accountingService struct{ *Manager }

// Accounting is the Route of the service of that name.
func (m *Manager) Accounting(options ...connect.HandlerOption) (string, http.Handler) {
	return api.NewAccountingHandler(accountingService{m}, options...)
}

func (s accountingService) Usage(_ context.Context, request *api.UsageRequest) (*api.UsageResponse, error) {
	query, err := parseUsageRequest(request)
	if err != nil {
		return nil, invalid(err)
	}
	summarize, err := onLoop(s.Manager, func() (func() *api.UsageResponse, error) { return s.lookUpUsage(query) })
	if err != nil {
		return nil, err
	}
	return summarize(), nil
}

// usageQuery is a request that has been checked. Either time may be zero.
type usageQuery struct {
	since, until time.Time
	only         usageAccount
	by           api.UsageRequest_By
}

func parseUsageRequest(request *api.UsageRequest) (q usageQuery, err error) {
	for _, at := range []*timestamppb.Timestamp{request.GetSince(), request.GetUntil()} {
		if at != nil && !at.IsValid() {
			return q, fmt.Errorf("%d seconds and %d nanoseconds after 1970 is not a time", at.GetSeconds(), at.GetNanos())
		}
	}
	q = usageQuery{timeOrZero(request.GetSince()), timeOrZero(request.GetUntil()), usageAccount{user: request.GetUser()}, request.GetBy()}
	if api.UsageRequest_By_name[int32(q.by)] == "" {
		return q, fmt.Errorf("usage is summed by QUEUE_AND_USER, QUEUE or USER, not by %d", q.by)
	}
	if queue := request.GetQueue(); queue != "" && queue != "root" {
		q.only.queue, err = fair.QueuePath(queue)
	}
	return q, err
}

// lookUpUsage only copies rows, and leaves the sums for off the loop.
func (m *Manager) lookUpUsage(q usageQuery) (summarize func() *api.UsageResponse, err error) {
	until := deadline.Earliest(q.until, m.now)
	if !q.since.Before(until) {
		return nil, refuse(connect.CodeInvalidArgument, "the range is empty: it begins at %s and ends at %s",
			q.since.UTC().Format(time.RFC3339), until.UTC().Format(time.RFC3339))
	}
	m.usage.countAll(m.now)
	entries, from, to := m.usage.between(q.since, until)
	to = deadline.Earliest(to, m.now)
	return func() *api.UsageResponse {
		response := q.sum(entries)
		response.Since, response.Until = timestamppb.New(deadline.Earliest(from, to)), timestamppb.New(to)
		return response
	}, nil
}

func (q usageQuery) matches(who usageAccount) bool {
	return (q.only.user == "" || who.user == q.only.user) &&
		(q.only.queue == "" || who.queue == q.only.queue || strings.HasPrefix(who.queue, q.only.queue+"."))
}

func (q usageQuery) sum(entries []usageEntry) *api.UsageResponse {
	var total usageSums
	rows := map[usageAccount]usageSums{}
	for _, e := range entries {
		if !q.matches(e.usageAccount) {
			continue
		}
		switch q.by {
		case api.UsageRequest_QUEUE:
			e.user = ""
		case api.UsageRequest_USER:
			e.queue = ""
		case api.UsageRequest_QUEUE_AND_USER:
		}
		rows[e.usageAccount], total = rows[e.usageAccount].plus(e.usageSums), total.plus(e.usageSums)
	}
	inOrder := slices.SortedFunc(maps.Keys(rows), func(a, b usageAccount) int {
		return cmp.Or(cmp.Compare(a.queue, b.queue), cmp.Compare(a.user, b.user))
	})
	return &api.UsageResponse{
		Rows:  mapAll(inOrder, func(who usageAccount) *api.UsageRow { return rows[who].describe(who) }),
		Total: total.describe(usageAccount{}),
	}
}

func (s usageSums) describe(who usageAccount) *api.UsageRow {
	row := &api.UsageRow{Queue: who.queue, User: who.user, Leased: s.leased.proto(), Unmeasured: s.unmeasured.proto()}
	if none := (resourceHours{}); s.unmeasured == none || s.unmeasured != s.leased || s.used != none {
		row.Used = s.used.proto()
	}
	return row
}
