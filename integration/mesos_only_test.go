package integration

import (
	"testing"

	"github.com/sluice-scheduler/sluice/internal/zookeeper/zktest"
)

// The blocks use the default port. Each manager gets another here, since tests run side by side.
func TestTheManualsRestartAndFailoverRun(t *testing.T) {
	needStandalone(t)
	run := func(t *testing.T, block shown) {
		block.page = "docs/operating/mesos.md"
		script := block.script(t) + "\nwait"
		output, err := runAsReader(t, sharedDir(t), nil, binary, "dev", "--mesos-only", "--", "bash", "-eu", "-c", script)
		if err != nil {
			t.Fatalf("%v from\n%s\n%s", err, script, output)
		}
		wantOutput(t, output, block.want...)
	}
	t.Run("restart", func(t *testing.T) {
		parallel(t)
		run(t, shown{with: "kill -KILL", fill: []string{"--dir state", "--dir state --listen " + restartableAddress()}, want: []string{"(?m)^survived$"}})
	})
	t.Run("failover", func(t *testing.T) {
		parallel(t)
		fill := []string{"127.0.0.1:2181", zktest.Start(t).Addr, "127.0.0.1:7650", "127.0.0.1:0", "127.0.0.1:7660", "127.0.0.1:0"}
		run(t, shown{with: "standby=", fill: fill, want: []string{"(?m)^hello$", "(?s)msg=serving.*msg=serving"}})
	})
}
