// Package trace reads a cluster's nodes and tasks from CSV files in the form of Alibaba's cluster-trace-gpu-v2023.
package trace

import (
	"fmt"
	"slices"
	"time"

	"github.com/sluice-scheduler/sluice/internal/resource"
)

// These bounds keep sums over a whole trace far from overflowing.
const (
	mostMilliCPU, mostMemMiB, mostGPUs = 1 << 30, 1 << 30, 1 << 10
	mostSeconds                        = 1 << 32
)

// Trace is a cluster and its work.
type Trace struct {
	Nodes []resource.Vector
	Tasks []Task
	// Timed says whether the tasks have times.
	Timed bool
}

// Task is one pod. One that shares a GPU asks for a whole one.
type Task struct {
	Size resource.Vector
	// Created is counted from the start of the trace.
	Created, Lasts time.Duration
}

// Read reads a list of nodes and a list of tasks. Each must have some with GPUs.
func Read(nodesPath, tasksPath string) (*Trace, error) {
	t := new(Trace)
	if err := readRows(tasksPath, t.addTask); err != nil {
		return nil, err
	}
	if !slices.ContainsFunc(t.Tasks, func(task Task) bool { return task.Size.HasCounts() }) {
		return nil, fmt.Errorf("%s: no task has a num_gpu above 0", tasksPath)
	}
	if err := readRows(nodesPath, t.addNode); err != nil {
		return nil, err
	}
	if !t.Total().HasCounts() {
		return nil, fmt.Errorf("%s: no node has a gpu above 0", nodesPath)
	}
	return t, nil
}

func (t *Trace) addNode(r *row) {
	t.Nodes = append(t.Nodes, r.size("gpu"))
}

func (t *Trace) addTask(r *row) {
	task := Task{Size: r.size("num_gpu")}
	t.Timed = r.has("creation_time") || r.has("deletion_time")
	if t.Timed {
		created, deleted := r.number("creation_time", mostSeconds), r.number("deletion_time", mostSeconds)
		if deleted < created {
			r.fail("deletion_time %d is before creation_time %d", deleted, created)
		}
		task.Created, task.Lasts = time.Duration(created)*time.Second, time.Duration(deleted-created)*time.Second
	}
	t.Tasks = append(t.Tasks, task)
}

func (r *row) size(gpuColumn string) resource.Vector {
	size := resource.Vector{MilliCPU: r.number("cpu_milli", mostMilliCPU), MemMiB: r.number("memory_mib", mostMemMiB)}
	if size.IsZero() {
		r.fail("cpu_milli and memory_mib are both 0")
	}
	return size.Add(resource.Of(resource.GPUs, r.number(gpuColumn, mostGPUs)))
}

// Total returns the sum of the nodes.
func (t *Trace) Total() (total resource.Vector) {
	for _, size := range t.Nodes {
		total = total.Add(size)
	}
	return total
}
