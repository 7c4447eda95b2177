package jobs

import (
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/sluice-scheduler/sluice/api"
	"github.com/sluice-scheduler/sluice/internal/list"
	"github.com/sluice-scheduler/sluice/rm/ledger"
	"github.com/sluice-scheduler/sluice/rm/retain"
	"github.com/sluice-scheduler/sluice/rm/step"
	"github.com/sluice-scheduler/sluice/rm/store"
)

// How much of what has ended is remembered. docs/reference/limits.md states these.
const (
	endedJobsKept = 10_000
	// endedTriesKept is over all ended jobs. It has room for a job of the most copies, and one with more tries is kept until the next ends.
	endedTriesKept = 200_000
	// An ended job keeps its command, files and lines for so long, and all such jobs together so many bytes.
	requestLifetime  = 7 * 24 * time.Hour
	requestBytesKept = 256 << 20
)

// history has the ended jobs that are remembered.
type history struct {
	env *step.Env
	// ended has them all. A user's weight is the number of their leases.
	ended retain.Queue[*Job]
	// whole has those that still have their requests, and a timer for each. A user's weight is the size of those.
	whole  retain.Queue[*Job]
	expiry map[*Job]*step.Timer
}

// add keeps an ended job, and forgets older ones to make room. The newest is never the one to go.
func (h *history) add(j *Job) {
	h.ended.AddWeight(j.App.User, j.App.Listed())
	for h.ended.Len() >= endedJobsKept {
		h.forget(h.ended.PopFromLongest())
	}
	for h.ended.Weight() > endedTriesKept && h.ended.Len() > 0 {
		h.forget(h.ended.PopFromHeaviest())
	}
	h.ended.Push(j.App.User, j)
	if j.Request.GetCommand() != nil || len(j.Request.GetLines()) > 0 {
		h.keepRequest(j)
	}
}

// remove takes out a job that is to run again.
func (h *history) remove(j *Job) {
	h.ended.AddWeight(j.App.User, -j.App.Listed())
	h.ended.Remove(j.App.User, j.is)
	h.releaseRequest(j)
}

func (j *Job) is(other *Job) bool { return j == other }

func (h *history) forget(j *Job) {
	h.ended.AddWeight(j.App.User, -j.App.Listed())
	h.releaseRequest(j)
	// The job goes first: a start that finds tries without their job drops them.
	h.env.Store.Delete(store.Jobs, j.App.ID)
	for _, l := range j.App.Leases(ledger.Whole(), true, list.All) {
		j.forgetTry(l)
	}
	j.App.Unpin()
}

func (h *history) keepRequest(j *Job) {
	j.bytes = int64(proto.Size(j.Request))
	h.whole.AddWeight(j.App.User, int(j.bytes))
	for h.whole.Weight() > requestBytesKept && h.whole.Len() > 0 {
		h.dropRequest(h.whole.PopFromHeaviest())
	}
	h.whole.Push(j.App.User, j)
	if h.expiry == nil {
		h.expiry = map[*Job]*step.Timer{}
	}
	h.expiry[j] = &step.Timer{Value: func() { h.dropRequest(j) }}
	h.env.Timers.Set(h.expiry[j], j.App.EndedAt.Add(requestLifetime))
}

// releaseRequest undoes keepRequest, if that stands.
func (h *history) releaseRequest(j *Job) {
	if timer := h.expiry[j]; timer != nil {
		h.env.Cancel(timer)
		delete(h.expiry, j)
		h.whole.AddWeight(j.App.User, -int(j.bytes))
		h.whole.Remove(j.App.User, j.is)
	}
}

func (h *history) dropRequest(j *Job) {
	h.releaseRequest(j)
	j.Request = withoutProgram(j.Request)
	j.Request.Lines = nil
	j.Save()
}

// withoutProgram leaves out what only a retry needs. The environment may hold secrets, and the rest can take megabytes.
func withoutProgram(request *api.SubmitRequest) *api.SubmitRequest {
	bare := shallowCopy(request)
	bare.Command, bare.Files, bare.FileSet, bare.Placement = nil, nil, nil, nil
	return bare
}

// shallowCopy shares the lines and the files, which would take the loop milliseconds to clone.
func shallowCopy(request *api.SubmitRequest) *api.SubmitRequest {
	copied := new(api.SubmitRequest)
	for field, value := range request.ProtoReflect().Range {
		copied.ProtoReflect().Set(field, value)
	}
	return copied
}
