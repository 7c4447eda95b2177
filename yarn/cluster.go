package yarn

import (
	"cmp"
	"context"
	"math"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/sluice-scheduler/sluice/api"
	"github.com/sluice-scheduler/sluice/internal/resource"
	"github.com/sluice-scheduler/sluice/yarn/hadoop"
	"github.com/sluice-scheduler/sluice/yarn/ipc"
)

// This file has the client protocol's calls that describe the cluster.

// statusAge is how old the figures in an answer to a master may be.
const statusAge = time.Second

// statusCache spares the manager a Status for each heartbeat of each master.
type statusCache struct {
	mu     sync.Mutex
	status *api.StatusResponse
	at     time.Time
}

// Status returns the cluster's totals, as they lately were.
func (s *Server) Status(ctx context.Context, caller *api.TokenInfo) (*api.StatusResponse, error) {
	cache := &s.view
	cache.mu.Lock()
	defer cache.mu.Unlock()
	// Just after a start, the manager is about to learn what agents there are.
	if time.Since(cache.at) > statusAge || cache.status.GetAgents() == 0 {
		status, err := as(s, caller, func(manager api.ManagerClient) (*api.StatusResponse, error) {
			return manager.Status(ctx, &api.StatusRequest{})
		})
		if err != nil {
			return nil, err
		}
		cache.status, cache.at = status, time.Now()
	}
	return cache.status, nil
}

// largestContainer is what could be had, whatever is held now. If that is not known, nothing is ruled out.
func largestContainer(status *api.StatusResponse) *hadoop.ResourceProto {
	largest := resource.FromProto(status.GetLargest())
	if largest.MilliCPU == 0 || largest.MemMiB == 0 {
		largest = resource.Vector{MilliCPU: math.MaxInt16 * 1000, MemMiB: math.MaxInt32}
	}
	return hadoop.ResourceOf(largest.Only(resource.Of(resource.GPUs, 1)))
}

var nodeStates = map[api.NodeInfo_State]hadoop.NodeStateProto{
	api.NodeInfo_STARTING:     hadoop.NodeStateProto_NS_NEW,
	api.NodeInfo_READY:        hadoop.NodeStateProto_NS_RUNNING,
	api.NodeInfo_DISCONNECTED: hadoop.NodeStateProto_NS_LOST,
	api.NodeInfo_UNFIT:        hadoop.NodeStateProto_NS_UNHEALTHY,
	// Hadoop 2.7 has no state for this, and fails on one that it does not know.
	api.NodeInfo_DRAINING: hadoop.NodeStateProto_NS_RUNNING,
}

// GetClusterNodes gives what each node holds now as its capability.
func (s *Server) GetClusterNodes(ctx context.Context, caller *api.TokenInfo, r *hadoop.GetClusterNodesRequestProto) (*hadoop.GetClusterNodesResponseProto, error) {
	return as(s, caller, func(manager api.ManagerClient) (*hadoop.GetClusterNodesResponseProto, error) {
		response, request := new(hadoop.GetClusterNodesResponseProto), &api.ListNodesRequest{Page: new(api.Page)}
		for {
			page, err := manager.ListNodes(ctx, request)
			for _, node := range page.GetNodes() {
				if report := nodeReport(node); len(r.GetNodeStates()) == 0 || slices.Contains(r.GetNodeStates(), report.GetNodeState()) {
					response.NodeReports = append(response.NodeReports, report)
				}
			}
			if request.Page.After = page.GetNext(); page.GetNext() == 0 {
				return response, err
			}
		}
	})
}

func nodeReport(node *api.NodeInfo) *hadoop.NodeReportProto {
	id, rack := nodeIDOf(node.GetHost(), node.GetUrl()), defaultRack
	if own := node.GetAttributes()[rackKey]; own != "" {
		rack = "/" + strings.TrimPrefix(own, "/")
	}
	return &hadoop.NodeReportProto{
		NodeId: id, HttpAddress: new(addressOf(id)), RackName: &rack, NodeState: nodeStates[node.GetState()].Enum(),
		Used: hadoop.ResourceOf(resource.FromProto(node.GetLeased())), Capability: hadoop.ResourceOf(resource.FromProto(node.GetHeld())),
		NumContainers: new(int32(node.GetLeases())), HealthReport: new(cmp.Or(node.GetProblem(), node.GetDrain().GetReason())), LastHealthReportTime: new(now()),
	}
}

// GetClusterMetrics counts the nodes.
func (s *Server) GetClusterMetrics(ctx context.Context, caller *api.TokenInfo, _ *hadoop.GetClusterMetricsRequestProto) (*hadoop.GetClusterMetricsResponseProto, error) {
	nodes, err := s.GetClusterNodes(ctx, caller, &hadoop.GetClusterNodesRequestProto{})
	counts := map[hadoop.NodeStateProto]int32{}
	for _, node := range nodes.GetNodeReports() {
		counts[node.GetNodeState()]++
	}
	return &hadoop.GetClusterMetricsResponseProto{ClusterMetrics: &hadoop.YarnClusterMetricsProto{
		NumNodeManagers: new(int32(len(nodes.GetNodeReports()))), NumActiveNms: new(counts[hadoop.NodeStateProto_NS_RUNNING]),
		NumLostNms: new(counts[hadoop.NodeStateProto_NS_LOST]), NumUnhealthyNms: new(counts[hadoop.NodeStateProto_NS_UNHEALTHY]),
	}}, err
}

// GetQueueInfo takes Hadoop's default queue for the caller's own, or else the root.
func (s *Server) GetQueueInfo(ctx context.Context, caller *api.TokenInfo, r *hadoop.GetQueueInfoRequestProto) (*hadoop.GetQueueInfoResponseProto, error) {
	list, err := as(s, caller, func(manager api.ManagerClient) (*api.ListQueuesResponse, error) {
		return manager.ListQueues(ctx, &api.ListQueuesRequest{})
	})
	if err != nil {
		return nil, err
	}
	infos := map[string]*hadoop.QueueInfoProto{}
	for _, q := range list.GetQueues() {
		infos[q.GetPath()] = queueInfo(q, resource.FromProto(list.GetTotal()))
	}
	name := r.GetQueueName()
	asked := cmp.Or(infos[name], infos["root."+name])
	if asked == nil && name == defaultQueue {
		asked = cmp.Or(infos["root."+caller.GetUser()], infos["root"])
	}
	if asked == nil {
		return nil, ipc.Yarn.Errorf("queue %.200s does not exist", name)
	}
	for _, q := range list.GetQueues() {
		parent := infos[q.GetPath()[:max(strings.LastIndex(q.GetPath(), "."), 0)]]
		if parent != nil && r.GetIncludeChildQueues() && (parent == asked || r.GetRecursive()) {
			parent.ChildQueues = append(parent.ChildQueues, infos[q.GetPath()])
		}
	}
	if r.GetIncludeApplications() {
		for _, a := range s.all() {
			if report := a.report(caller); report.GetFinishTime() == 0 && strings.HasPrefix(report.GetQueue()+".", asked.GetQueuePath()+".") {
				asked.Applications = append(asked.Applications, report)
			}
		}
	}
	return &hadoop.GetQueueInfoResponseProto{QueueInfo: asked}, nil
}

func queueInfo(q *api.Queue, total resource.Vector) *hadoop.QueueInfoProto {
	most := total
	if cpus, limited := q.GetMax()[resource.CPUs]; limited {
		most.MilliCPU = min(most.MilliCPU, cpus)
	}
	if mem, limited := q.GetMax()[resource.Mem]; limited {
		most.MemMiB = min(most.MemMiB, mem)
	}
	used, share, steady, wanted := resource.FromProto(q.GetUsed()), resource.FromProto(q.GetFairShare()), resource.FromProto(q.GetSteadyShare()), q.GetWanted()
	cores := func(milliCPU int64) *int32 { return new(int32(milliCPU / 1000)) }
	return &hadoop.QueueInfoProto{
		QueueName: new(q.GetPath()), QueuePath: new(q.GetPath()), SchedulerType: new("FairScheduler"), State: hadoop.QueueStateProto_Q_RUNNING.Enum(),
		Capacity: new(float32(share.DominantShare(total))), MaximumCapacity: new(float32(most.DominantShare(total))), CurrentCapacity: new(float32(used.DominantShare(share))),
		Weight: new(float32(q.GetWeight())), MinResourceMemory: new(q.GetMin().GetMemMib()), MinResourceVCore: cores(q.GetMin().GetMilliCpu()),
		MaxResourceMemory: &most.MemMiB, MaxResourceVCore: cores(most.MilliCPU), SteadyFairShareMemory: &steady.MemMiB, SteadyFairShareVCore: cores(steady.MilliCPU),
		QueueStatistics: &hadoop.QueueStatisticsProto{
			NumAppsRunning: new(int64(q.GetRunningApps())), NumAppsPending: new(int64(q.GetHeldApps())), PendingContainers: new(int64(q.GetWaiting())),
			AllocatedMemoryMB: &used.MemMiB, AllocatedVCores: new(used.MilliCPU / 1000), PendingMemoryMB: new(wanted.GetMemMib()), PendingVCores: new(wanted.GetMilliCpu() / 1000),
			AvailableMemoryMB: new(most.Beyond(used).MemMiB), AvailableVCores: new(most.Beyond(used).MilliCPU / 1000),
		},
	}
}
