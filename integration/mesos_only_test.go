package integration

import (
	"testing"

	"github.com/sluice-scheduler/sluice/internal/zookeeper/zktest"
)

// The block uses the default port. Each manager gets another here, since tests run side by side.
// The operator's tutorial covers the restart of a single manager.
func TestTheManualsFailoverRuns(t *testing.T) {
	needStandalone(t)
	parallel(t)
	block := shown{
		page: "docs/operating/failover.md", with: "standby=",
		fill: []string{"127.0.0.1:2181", zktest.Start(t).Addr, "127.0.0.1:7650", "127.0.0.1:0", "127.0.0.1:7660", "127.0.0.1:0"},
	}
	script := block.script(t) + "\nwait"
	output, err := runAsReader(t, sharedDir(t), nil, binary, "dev", "--mesos-only", "--", "bash", "-eu", "-c", script)
	if err != nil {
		t.Fatalf("%v from\n%s\n%s", err, script, output)
	}
	wantOutput(t, output, "(?m)^hello$", "(?s)msg=serving.*msg=serving")
}
