package standalone

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"testing"

	mesos "github.com/mesos/mesos-go/api/v1/lib"
)

func TestTheFetcherCachesByURIUntilTheAgentRestarts(t *testing.T) {
	var downloads atomic.Int32
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Method == http.MethodGet {
			fmt.Fprint(w, downloads.Add(1))
		} else if r.URL.Path != "/sizeless" {
			w.Header().Set("Content-Length", "1")
		}
	}))
	defer server.Close()
	tc := startCluster(t, Config{})
	s := tc.join("p", frameworkInfo("r"), "r")
	tasks := 0
	fetched := func(path string, cache bool) string {
		tasks++
		task := commandTask(fmt.Sprint("t", tasks), "cpus:1", "true")
		task.Command.URIs = []mesos.CommandInfo_URI{{Value: server.URL + path, Cache: &cache, OutputFile: new("file")}}
		s.launch(s.revive(), task)
		s.update(task.Name, mesos.TASK_RUNNING)
		s.update(task.Name, mesos.TASK_FINISHED)
		return takeFile(t, tc.cfg.Dir, "file")
	}
	equal(t, "at first", fetched("/a", true), "1")
	equal(t, "again", fetched("/a", true), "1")
	equal(t, "past the cache", fetched("/a", false), "2")
	equal(t, "under another URI", fetched("/a?b", true), "3")
	equal(t, "twice with no length", fetched("/sizeless", true)+fetched("/sizeless", true), "45")
	check(t, tc.RestartAgent("a", 0))
	tc.clock.advance(reregistrationTimeout)
	equal(t, "after a restart", fetched("/a", true), "6")
}
