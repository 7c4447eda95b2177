package framework

import (
	"context"
	"io"
	"time"

	mesos "github.com/mesos/mesos-go/api/v1/lib"
	"github.com/mesos/mesos-go/api/v1/lib/master"

	"github.com/sluice-scheduler/sluice/internal/resource"
	"github.com/sluice-scheduler/sluice/rm"
)

// The list of agents is read at least this often, and however often it is asked for, at most this often.
const (
	longestListGap  = 30 * time.Second
	shortestListGap = 250 * time.Millisecond
)

// ListAgents has the master's list read again.
func (s *Scheduler) ListAgents() {
	select {
	case s.listWish <- struct{}{}:
	default:
	}
}

func (s *Scheduler) listAgents(ctx context.Context) {
	for {
		select {
		case <-s.listWish:
		case <-time.After(longestListGap):
		case <-ctx.Done():
			return
		}
		asked := time.Now()
		response, err := s.query(ctx, master.Call_GET_AGENTS)
		if ctx.Err() != nil {
			return
		}
		s.listener.Agents(s.agentsOf(response.GetGetAgents()), asked, err)
		// On a large cluster the list is costly, so the master gets most of the time to itself.
		select {
		case <-time.After(max(shortestListGap, 4*time.Since(asked))):
		case <-ctx.Done():
		}
	}
}

func (s *Scheduler) agentsOf(list *master.Response_GetAgents) []rm.AgentInfo {
	var agents []rm.AgentInfo
	add := func(info *mesos.AgentInfo, resources []mesos.Resource) {
		agents = append(agents, rm.AgentInfo{
			ID: info.GetID().GetValue(), Host: info.Hostname, Size: sumFor(s.config.Roles, resources), Attributes: attributesOf(info.Attributes),
		})
	}
	for _, agent := range list.GetAgents() {
		add(&agent.AgentInfo, agent.TotalResources)
	}
	// These have yet to come back to a new leader, and most will.
	for _, info := range list.GetRecoveredAgents() {
		add(&info, info.Resources)
	}
	return agents
}

// Holdings is the framework's live tasks, by the master's own books.
type Holdings struct {
	Nodes, Blocks int
	// Capacity is the sum of the blocks.
	Capacity resource.Vector
}

// Holdings asks the master what the framework holds.
func (s *Scheduler) Holdings(ctx context.Context) (Holdings, error) {
	response, err := s.query(ctx, master.Call_GET_TASKS)
	var held Holdings
	for _, task := range response.GetGetTasks().GetTasks() {
		switch {
		case task.FrameworkID.Value != s.subscription().frameworkID || stateOf(task.GetState()) != rm.TaskAlive:
		case task.Name == anchorName:
			held.Nodes++
		default:
			held.Blocks++
			held.Capacity = held.Capacity.Add(sumFor(s.config.Roles, task.Resources))
		}
	}
	return held, err
}

func (s *Scheduler) query(ctx context.Context, what master.Call_Type) (*master.Response, error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	response, err := s.master.post(ctx, operatorPath, "", &master.Call{Type: what})
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	if err != nil {
		return nil, err
	}
	answer := new(master.Response)
	return answer, answer.Unmarshal(body)
}
