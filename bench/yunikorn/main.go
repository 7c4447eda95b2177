// Command yunikorn runs the burst workload once on YuniKorn core, and prints how long it took.
// It is a program of its own so that YuniKorn's packages and goroutines weigh on no other measurement.
package main

import (
	"fmt"
	"os"
	"strings"
	"time"

	"github.com/apache/yunikorn-core/pkg/entrypoint"
	"github.com/apache/yunikorn-core/pkg/log"
	"github.com/apache/yunikorn-scheduler-interface/lib/go/api"
	"github.com/apache/yunikorn-scheduler-interface/lib/go/si"

	"github.com/sluice-scheduler/sluice/bench/internal/burst"
)

const managerID = "bench"

func main() {
	took, err := timeBurst()
	if err != nil {
		fmt.Fprintln(os.Stderr, "yunikorn:", err)
		os.Exit(1)
	}
	fmt.Println(took)
}

func timeBurst() (time.Duration, error) {
	const manualScheduling, webServer = false, false
	logging := map[string]string{"log.level": "WARN"}
	log.UpdateLoggingConfig(logging)
	core := entrypoint.StartAllServicesWithParams(manualScheduling, webServer).RMProxy
	heard := newAnswers()
	registration := &si.RegisterResourceManagerRequest{RmID: managerID, PolicyGroup: "queues", Config: queueConfig(), ExtraConfig: logging}
	if _, err := core.RegisterResourceManager(registration, heard); err != nil {
		return 0, err
	}
	if err := addApps(core, heard); err != nil {
		return 0, err
	}
	if err := addNodes(core, heard); err != nil {
		return 0, err
	}
	for _, queue := range burst.Queues {
		if err := core.UpdateAllocation(asksOf(queue.Name)); err != nil {
			return 0, err
		}
	}
	// YuniKorn's benchmark starts its clock here, with the asks sent and being taken in.
	start := time.Now()
	err := heard.allocations.await()
	return time.Since(start), err
}

func queueConfig() string {
	var children []string
	for _, q := range burst.Queues {
		children = append(children, fmt.Sprintf("{name: %s, resources: {guaranteed: {vcore: %d, memory: %d}}}", q.Name, q.MinCPUs, q.MinMemory))
	}
	return fmt.Sprintf("partitions: [{name: default, queues: [{name: root, submitacl: '*', queues: [%s]}]}]", strings.Join(children, ", "))
}

// addApps names each app after its queue.
func addApps(core api.SchedulerAPI, heard *answers) error {
	request := &si.ApplicationRequest{RmID: managerID}
	for _, queue := range burst.Queues {
		request.New = append(request.New, &si.AddApplicationRequest{
			ApplicationID: queue.Name, QueueName: "root." + queue.Name,
			Ugi: &si.UserGroupInformation{User: "bench", Groups: []string{"bench"}},
		})
	}
	if err := core.UpdateApplication(request); err != nil {
		return err
	}
	return heard.apps.await()
}

func addNodes(core api.SchedulerAPI, heard *answers) error {
	request := &si.NodeRequest{RmID: managerID}
	for i := range burst.Nodes {
		request.Nodes = append(request.Nodes, &si.NodeInfo{
			NodeID: fmt.Sprint("node", i), Action: si.NodeInfo_CREATE, Attributes: map[string]string{},
			SchedulableResource: amount(burst.NodeMilliCPU, burst.NodeMemory),
		})
	}
	if err := core.UpdateNode(request); err != nil {
		return err
	}
	return heard.nodes.await()
}

func asksOf(app string) *si.AllocationRequest {
	request := &si.AllocationRequest{RmID: managerID}
	for i := range burst.AsksPerApp {
		request.Allocations = append(request.Allocations, &si.Allocation{
			ApplicationID: app, AllocationKey: fmt.Sprint(app, i), ResourcePerAlloc: amount(burst.AskMilliCPU, burst.AskMemory),
		})
	}
	return request
}

func amount(milliCPU, memory int64) *si.Resource {
	return &si.Resource{Resources: map[string]*si.Quantity{"vcore": {Value: milliCPU}, "memory": {Value: memory}}}
}
