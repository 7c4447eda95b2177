package trace

import (
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/sluice-scheduler/sluice/internal/resource"
)

const (
	someNodes = "sn,cpu_milli,memory_mib,gpu\na,8000,1024,0\nb,16000,2048,4\n"
	header    = "name,cpu_milli,memory_mib,num_gpu,creation_time,deletion_time\n"
	someTasks = header + "x,1000,64,1,60,660\ny,500,32,0,7260,7320\n"
)

func read(t *testing.T, nodes, tasks string) (*Trace, error) {
	t.Helper()
	dir := t.TempDir()
	for name, text := range map[string]string{"nodes.csv": nodes, "tasks.csv": tasks} {
		if err := os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	return Read(filepath.Join(dir, "nodes.csv"), filepath.Join(dir, "tasks.csv"))
}

func size(milliCPU, memMiB, gpus int64) resource.Vector {
	return resource.Vector{MilliCPU: milliCPU, MemMiB: memMiB}.Add(resource.Of(resource.GPUs, gpus))
}

var sample = &Trace{
	Nodes: []resource.Vector{size(8000, 1024, 0), size(16000, 2048, 4)},
	Tasks: []Task{{size(1000, 64, 1), time.Minute, 10 * time.Minute}, {size(500, 32, 0), 121 * time.Minute, time.Minute}},
	Timed: true,
}

func TestRead(t *testing.T) {
	for name, tasks := range map[string]string{
		"plain":              someTasks,
		"from a spreadsheet": "\ufeff" + strings.ReplaceAll(someTasks, "\n", "\r\n") + ",,,,,\r\n",
		"typed":              "\nNum_GPU, cpu_milli, memory_mib, creation_time, deletion_time\n1, 1000 , 64, 60, 660\n\n0, 500, 32, 7260, 7320",
	} {
		if got, err := read(t, someNodes, tasks); err != nil || !reflect.DeepEqual(got, sample) {
			t.Errorf("%s: got %+v, %v", name, got, err)
		}
	}
	if got, err := read(t, someNodes, "cpu_milli,memory_mib,num_gpu\n1,1,1\n"); err != nil || got.Timed {
		t.Errorf("without times: got %+v, %v", got, err)
	}
}

func TestBadInputIsNamed(t *testing.T) {
	for _, c := range []struct{ nodes, tasks, want string }{
		{someNodes, header, "tasks.csv has no rows"},
		{someNodes, someTasks + "Total,1500,96,1,7320,7980\n", "line 4: a row of totals"},
		{someNodes, header + "y,500,32,0,1,2\n", "tasks.csv: no task has"},
		{"cpu_milli,memory_mib,gpu\n1,1,0\n", someTasks, "nodes.csv: no node has"},
		{someTasks, someTasks, "nodes.csv, line 2: the first line must name the column gpu once"},
		{"cpu_milli,memory_mib,gpu,gpu\n1,1,1,2\n", someTasks, "must name the column gpu once"},
		{someNodes, strings.ReplaceAll(someTasks, ",", ";"), "with commas between names"},
		{someNodes, someTasks + "z,1.5,32,0,1,2\n", `line 4: cpu_milli is "1.5"`},
		{someNodes, someTasks + "z,1,32,-1,1,2\n", `line 4: num_gpu is "-1"`},
		{someNodes, someTasks + "z,1,32,1,1,99999999999\n", `line 4: deletion_time is "99999999999"`},
		{someNodes, someTasks + "z,1,32,1,2,1\n", "line 4: deletion_time 1 is before"},
		{someNodes, someTasks + "z,0,0,1,1,2\n", "line 4: cpu_milli and memory_mib are both 0"},
		{someNodes, someTasks + "z,1,32\n", "line 4: it has 3 fields"},
		{someNodes, someTasks + "\"z,1\n", "line 4"},
	} {
		if _, err := read(t, c.nodes, c.tasks); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("got %v; want %q", err, c.want)
		}
	}
}

func TestDrawAsksForEveryGPU(t *testing.T) {
	var asked resource.Vector
	for _, size := range sample.Draw(3) {
		asked = asked.Add(size)
	}
	if got := asked.Get(resource.GPUs); got != 4 {
		t.Errorf("%d GPUs were asked for", got)
	}
}

func TestFoldKeepsLengthsAndBoundsThePeak(t *testing.T) {
	const span = time.Minute
	folded, copies := sample.Fold(span, 60, 0.5)
	if copies < 2 || len(folded) != 2*copies || Peak(folded).Get(resource.GPUs) != 2 {
		t.Fatalf("%d copies have %d tasks and a peak of %v", copies, len(folded), Peak(folded))
	}
	for i, task := range folded {
		lasts := time.Second
		if task.Size.HasCounts() {
			lasts *= 10
		}
		if task.Lasts != lasts || task.Created >= span || i > 0 && task.Created < folded[i-1].Created {
			t.Errorf("task %d is %+v", i, task)
		}
	}
}
