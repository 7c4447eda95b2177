package standalone

import (
	"encoding/json"
	"fmt"
	"net/http"
	"strings"

	mesos "github.com/mesos/mesos-go/api/v1/lib"
	"github.com/mesos/mesos-go/api/v1/lib/master"
)

func (c *Cluster) serveOperator(w http.ResponseWriter, r *http.Request, _ string) *refusal {
	var call master.Call
	if no := readCall(w, r, &call); no != nil {
		return no
	}
	media, no := answerType(r)
	if no != nil {
		return no
	}
	var response master.Response
	switch call.Type {
	case master.Call_GET_AGENTS:
		response = master.Response{Type: master.Response_GET_AGENTS, GetAgents: c.listAgents()}
	case master.Call_GET_TASKS:
		response = master.Response{Type: master.Response_GET_TASKS, GetTasks: c.listTasks()}
	default:
		return refuse(http.StatusNotImplemented, "Standalone Mesos answers only GET_AGENTS and GET_TASKS, not %v", call.Type)
	}
	body, err := media.marshal(&response)
	if err != nil {
		return refuse(http.StatusInternalServerError, "%v", err)
	}
	w.Header().Set("Content-Type", string(media))
	w.Header().Set("Content-Length", fmt.Sprint(len(body))) // without it, mesos-go expects RecordIO
	_, _ = w.Write(body)                                    // fails only if the client has gone
	return nil
}

// usage returns what is used and what is offered on an agent, by role.
func (c *Cluster) usage(a *agent) (used, offered map[string]bundle) {
	used, offered = map[string]bundle{}, map[string]bundle{}
	add := func(sums map[string]bundle, h holding) {
		if h.agent == a {
			sums[h.claim.role] = sums[h.claim.role].plus(h.resources)
		}
	}
	for _, o := range c.offers {
		add(offered, o.holding)
	}
	for _, ct := range a.containers {
		add(used, ct.holding)
	}
	for _, f := range c.frameworks {
		for _, t := range f.tasks {
			add(used, t.holding)
		}
	}
	return used, offered
}

// listAgents takes the lock.
func (c *Cluster) listAgents() *master.Response_GetAgents {
	c.mu.Lock()
	defer c.mu.Unlock()
	wire := func(byRole map[string]bundle) (resources []mesos.Resource) {
		for role, b := range byRole {
			resources = append(resources, b.wire(role)...)
		}
		return resources
	}
	list := &master.Response_GetAgents{}
	for _, a := range c.agents {
		used, offered := c.usage(a)
		list.Agents = append(list.Agents, master.Response_GetAgents_Agent{
			AgentInfo:          a.info,
			Active:             a.state == agentRegistered,
			Deactivated:        new(false),
			Version:            mesosVersion,
			PID:                new(a.pid()),
			RegisteredTime:     &mesos.TimeInfo{Nanoseconds: a.registered.UnixNano()},
			TotalResources:     a.info.Resources,
			AllocatedResources: wire(used),
			OfferedResources:   wire(offered),
		})
	}
	return list
}

// listTasks takes the lock. Completed tasks are forgotten, so none is listed.
func (c *Cluster) listTasks() *master.Response_GetTasks {
	c.mu.Lock()
	defer c.mu.Unlock()
	list := &master.Response_GetTasks{}
	for _, f := range sortedByKey(c.frameworks) {
		for _, t := range f.sortedTasks() {
			entry := mesos.Task{
				Name:        t.info.Name,
				TaskID:      t.info.TaskID,
				FrameworkID: *f.info.ID,
				ExecutorID:  &t.container.info.ExecutorID,
				AgentID:     t.info.AgentID,
				State:       t.forwardedState().Enum(),
				Resources:   t.info.Resources,
				Labels:      t.info.Labels,
			}
			if t.forwarded != nil {
				status := *t.forwarded
				status.Data = nil
				entry.Statuses, entry.StatusUpdateState, entry.StatusUpdateUUID = []mesos.TaskStatus{status}, status.State, status.UUID
			}
			list.Tasks = append(list.Tasks, entry)
		}
	}
	return list
}

func (c *Cluster) serveSlaves(w http.ResponseWriter, _ *http.Request) {
	c.mu.Lock()
	slaves := make([]map[string]any, 0, len(c.agents))
	for _, a := range c.agents {
		slaves = append(slaves, c.describe(a))
	}
	c.mu.Unlock()
	w.Header().Set("Content-Type", string(mediaJSON))
	_ = json.NewEncoder(w).Encode(map[string]any{"slaves": slaves, "recovered_slaves": []any{}}) // fails only if the client has gone
}

func (c *Cluster) describe(a *agent) map[string]any {
	attributes, reserved := map[string]any{}, map[string]any{}
	for _, attribute := range a.info.Attributes {
		attributes[attribute.Name] = plainValue(attribute)
	}
	reservedFor := func(role string) map[string]any {
		return summary(a.total.where(func(k kind) bool { return k.reservedFor == role }))
	}
	for k := range a.total {
		if k.reservedFor != unreserved {
			reserved[k.reservedFor] = reservedFor(k.reservedFor)
		}
	}
	used, offered := c.usage(a)
	return map[string]any{
		"id":                   a.info.ID.Value,
		"hostname":             a.info.Hostname,
		"port":                 a.port(),
		"pid":                  a.pid(),
		"attributes":           attributes,
		"registered_time":      float64(a.registered.UnixMicro()) / 1e6,
		"resources":            summary(a.total),
		"used_resources":       summary(sortedByKey(used)...),
		"offered_resources":    summary(sortedByKey(offered)...),
		"reserved_resources":   reserved,
		"unreserved_resources": reservedFor(unreserved),
		"active":               a.state == agentRegistered,
		"deactivated":          false,
		"version":              mesosVersion,
	}
}

// summary adds resources up by name. Like Mesos, it always lists the four standard scalars.
func summary(bundles ...bundle) map[string]any {
	var sum bundle
	for _, b := range bundles {
		for k, a := range b {
			sum = sum.plus(bundle{kind{k.name, unreserved, k.valueType}: a})
		}
	}
	values := map[string]any{"cpus": 0, "mem": 0, "disk": 0, "gpus": 0}
	for _, r := range sum.wire("") {
		values[r.Name] = plainValue(mesos.Attribute{Type: r.GetType(), Scalar: r.Scalar, Ranges: r.Ranges, Set: r.Set})
	}
	return values
}

func plainValue(v mesos.Attribute) any {
	switch v.Type {
	case mesos.SCALAR:
		return v.Scalar.Value
	case mesos.RANGES:
		var parts []string
		for _, r := range v.Ranges.Range {
			parts = append(parts, fmt.Sprintf("%d-%d", r.Begin, r.End))
		}
		return "[" + strings.Join(parts, ", ") + "]"
	case mesos.SET:
		return "{" + strings.Join(v.Set.Item, ", ") + "}"
	default:
		return v.Text.Value
	}
}
