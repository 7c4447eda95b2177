package standalone

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	mesos "github.com/mesos/mesos-go/api/v1/lib"
	"github.com/mesos/mesos-go/api/v1/lib/executor"
	"github.com/mesos/mesos-go/api/v1/lib/scheduler"
)

func TestExecutorGetsItsFilesAndACleanEnvironment(t *testing.T) {
	t.Setenv("PARENT_SECRET", "hidden")
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		_, _ = io.WriteString(w, "#!/bin/sh\necho \"$1\"; cat local >&2\n"+idleExecutor)
	}))
	defer server.Close()
	local := filepath.Join(t.TempDir(), "local")
	check(t, os.WriteFile(local, []byte("copied"), 0o600))

	task := placeholder("t", "cpus:1")
	task.Executor.Command = &mesos.CommandInfo{
		Shell: new(false), Value: new("bin/run"), Arguments: []string{"run", "two $words"},
		URIs:        []mesos.CommandInfo_URI{{Value: server.URL + "/x?v=1", OutputFile: new("bin/run"), Executable: new(true)}, {Value: local}},
		Environment: &mesos.Environment{Variables: []mesos.Environment_Variable{{Name: "GIVEN", Value: new("yes")}}},
	}
	e, _ := startCluster(t, Config{}).join("p", frameworkInfo("r")).run(task)
	equal(t, "given and inherited", e.env["GIVEN"]+e.env["PARENT_SECRET"], "yes")
	sandbox := e.env["MESOS_SANDBOX"]
	for file, want := range map[string]string{"stdout": "two $words\n", "stderr": "copied"} {
		got, err := os.ReadFile(filepath.Join(sandbox, file))
		check(t, err)
		equal(t, file, string(got), want)
	}
	for dir, want := range map[string]os.FileMode{sandbox: 0o750, filepath.Dir(sandbox): 0o755} {
		info, err := os.Stat(dir)
		check(t, err)
		equal(t, dir, info.Mode().Perm(), want)
	}
}

func TestFailedLaunchesAreExplainedAndFreed(t *testing.T) {
	server := httptest.NewServer(http.NotFoundHandler())
	defer server.Close()
	s := startCluster(t, Config{}).join("p", frameworkInfo("r"), "r")
	for cause, command := range map[string]*mesos.CommandInfo{
		"404 Not Found":       {URIs: []mesos.CommandInfo_URI{{Value: server.URL + "/missing"}}},
		"outside the sandbox": {URIs: []mesos.CommandInfo_URI{{Value: server.URL, OutputFile: new("../x")}}},
		"no such file":        {Shell: new(false), Value: new("./missing")},
	} {
		task := placeholder("t", "cpus:3.9")
		task.Executor.Command = command
		s.launch(s.revive(), task)
		if message := s.lostExecutor("t", mesos.TASK_FAILED, mesos.REASON_CONTAINER_LAUNCH_FAILED); !strings.Contains(message, cause) {
			t.Errorf("got %q, want it to contain %q", message, cause)
		}
	}
}

func TestExecutorMustRegisterInTime(t *testing.T) {
	tc := startCluster(t, Config{})
	s := tc.join("p", frameworkInfo("r"))
	s.launch(s.offer(), placeholder("t", "cpus:1"))
	tc.awaitExecutor(mediaProtobuf)
	tc.clock.advance(registrationTimeout)
	s.lostExecutor("t", mesos.TASK_FAILED, mesos.REASON_EXECUTOR_REGISTRATION_TIMEOUT)
}

func TestMessagesPassBothWays(t *testing.T) {
	s := startCluster(t, Config{}).join("p", frameworkInfo("r"))
	e, _ := s.run(placeholder("t", "cpus:1"))
	e.call(&executor.Call{Type: executor.Call_MESSAGE, Message: &executor.Call_Message{Data: []byte("ping")}}, http.StatusAccepted)
	s.call(&scheduler.Call{Type: scheduler.Call_MESSAGE, Message: (*scheduler.Call_Message)(s.next(scheduler.Event_MESSAGE).Message)})
	equal(t, "echo", string(e.next(executor.Event_MESSAGE).Message.Data), "ping")
}

func TestCommandTasksReportHowTheyEnded(t *testing.T) {
	tc := startCluster(t, Config{})
	s := tc.join("p", frameworkInfo("r"), "r")
	for command, state := range map[string]mesos.TaskState{"true": mesos.TASK_FINISHED, "exit 3": mesos.TASK_FAILED, "sleep 600": mesos.TASK_KILLED} {
		s.launch(s.revive(), commandTask("t", "cpus:4", command))
		s.update("t", mesos.TASK_RUNNING)
		if state == mesos.TASK_KILLED {
			check(t, tc.KillTask("t"))
		}
		s.update("t", state)
	}
}

// family is a command that starts a child behind a prefix, and lists both processes in the file "pids".
func family(prefix string) string {
	return prefix + ` sh -c 'echo $$ $PPID >pids.tmp && mv pids.tmp pids && exec sleep 600' & wait`
}

func awaitFamily(t *testing.T, workDir string) (gone func() bool) {
	t.Helper()
	list := takeFile(t, workDir, "pids")
	var child, parent int
	_, err := fmt.Sscan(list, &child, &parent)
	check(t, err)
	equal(t, "both alive", alive(child) && alive(parent), true)
	return func() bool { return !alive(child) && !alive(parent) }
}

func TestCloseLeavesNoProcess(t *testing.T) {
	tc := startCluster(t, Config{})
	s := tc.join("p", frameworkInfo("r"))
	s.launch(s.offer(), commandTask("t", "cpus:1", family("setsid")))
	gone := awaitFamily(t, tc.cfg.Dir)
	check(t, tc.Close())
	eventually(t, "the executor and its child are gone", gone)
}

func TestExecutorsDieWithAKilledCluster(t *testing.T) {
	const dirVariable = "STANDALONE_TEST_DIR"
	if dir := os.Getenv(dirVariable); dir != "" {
		s := startCluster(t, Config{Dir: dir}).join("p", frameworkInfo("r"))
		s.launch(s.offer(), commandTask("t", "cpus:1", "trap '' TERM; "+family("")))
		_, _ = io.Copy(io.Discard, os.Stdin) // until killed, or the parent test is
		return
	}
	dir := t.TempDir()
	host := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^"+t.Name()+"$")
	host.Env = append(os.Environ(), dirVariable+"="+dir)
	_, err := host.StdinPipe()
	check(t, err)
	check(t, host.Start())
	gone := awaitFamily(t, dir)
	check(t, host.Process.Kill())
	equal(t, "host's end", fmt.Sprint(host.Wait()), "signal: killed")
	eventually(t, "the executor and its child are gone", gone)
}
