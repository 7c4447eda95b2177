package integration

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/sluice-scheduler/sluice/api"
)

func TestNodesComeFromTheFetchersCacheAndLeaveNoCopy(t *testing.T) {
	needStandalone(t)
	t.Parallel()
	c := startCluster(t)
	app := c.open()
	find := func(pattern string) []string {
		return must(filepath.Glob(filepath.Join(c.mesos.dir, "slaves/*", pattern)))(t)
	}
	runAndKillANode := func(wantCached int) {
		t.Helper()
		lease := c.acquire(app, size(100, 64), 1)[0]
		c.sleeper(lease)
		c.mesos.KillExecutors()
		c.awaitEnding(lease, api.Ending_LOST)
		if cached, copies := find("fetch/*"), find("frameworks/*/executors/*/runs/*/sluice"); len(cached) != wantCached || len(copies) > 0 {
			t.Fatalf("the cache has %v, and the sandboxes have %v; want %d and none", cached, copies, wantCached)
		}
	}
	runAndKillANode(1)

	// Only a node that takes the program from the cache can notice this. The one after it must get a good copy.
	check(t, os.Truncate(find("fetch/*")[0], 1000))
	runAndKillANode(2)
	c.serve.awaitLog(t, "does not match its SHA-256 digest")
}
