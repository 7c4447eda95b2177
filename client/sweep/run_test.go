package sweep_test

import (
	"bytes"
	"io"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/sluice-scheduler/sluice/api"
	"github.com/sluice-scheduler/sluice/client"
	"github.com/sluice-scheduler/sluice/client/console"
	"github.com/sluice-scheduler/sluice/client/internal/fake"
	"github.com/sluice-scheduler/sluice/client/sweep"
)

const explanation = "sluice: waiting: " + fake.Full + "\nsluice:   see `sluice why app`\n"

type rig struct {
	manager        fake.Manager
	node           fake.Node
	job            client.Job
	options        sweep.Options
	signals        chan os.Signal
	stdout, stderr bytes.Buffer
}

func newRig(room, copies int) *rig {
	r := &rig{signals: make(chan os.Signal, 2)}
	r.manager.Room = room
	r.job = client.Job{Size: client.Resources{MilliCPU: 100, MemMiB: 64}, Command: client.Command{Args: []string{"x"}}, Copies: copies}
	r.options = sweep.Options{Console: console.New(&r.stdout, &r.stderr), Signals: r.signals}
	return r
}

// run returns the exit status, and leaves in stderr what the command line would.
func (r *rig) run(t *testing.T, program func(*fake.Run) *api.Ending) int {
	r.node.Manager, r.node.Program = &r.manager, program
	cluster := fake.Start(t, &r.manager, &r.node)
	r.manager.NodeURL = cluster.URL
	report, err := sweep.Run(t.Context(), cluster.Client, r.job, r.options)
	if err != nil {
		r.options.Console.Sayf("%v", err)
		return sweep.StatusOf(err)
	}
	report.Say(r.options.Console)
	return report.Status
}

// want compares lines in any order, and leaves out the reason for waiting that a slow machine may bring.
func (r *rig) want(t *testing.T, status, wantStatus int, stdout, stderr string) {
	t.Helper()
	lines := func(text string) []string {
		return slices.Sorted(strings.Lines(strings.ReplaceAll(text, explanation, "")))
	}
	if status != wantStatus || !slices.Equal(lines(r.stdout.String()), lines(stdout)) || !slices.Equal(lines(r.stderr.String()), lines(stderr)) {
		t.Errorf("got %d, %q, %q\nwant %d, %q, %q", status, &r.stdout, &r.stderr, wantStatus, stdout, stderr)
	}
}

func index(run *fake.Run) int32 {
	i, _ := strconv.ParseInt(run.Env("SLUICE_INDEX"), 10, 32)
	return int32(i)
}

func TestOneCopyIsPassedOnAsItIs(t *testing.T) {
	r := newRig(1, 1)
	r.job.Command.Stdin = strings.NewReader("in\x1b")
	status := r.run(t, func(run *fake.Run) *api.Ending {
		var input strings.Builder
		run.CopyInput(&input)
		run.Print(input.String(), "err")
		return fake.Exit(7)
	})
	r.want(t, status, 7, "in\x1b", "err")
}

func TestOutputIsReadFromTheLogIfTheStreamBreaksBeforeThePid(t *testing.T) {
	r := newRig(1, 1)
	r.node.UnsentLog = "out\n"
	r.want(t, r.run(t, nil), 0, "out\n", "")
}

func TestACommandThatRunsOnIsFollowedIfTheStreamBreaksBeforeThePid(t *testing.T) {
	r := newRig(1, 1)
	r.node.UnsentLog, r.node.RunsOn = "out\n", true
	if status := r.run(t, nil); status != 0 || r.stdout.String() != "out\n" {
		t.Errorf("got %d, %q, %q", status, &r.stdout, &r.stderr)
	}
}

func TestEndingsOtherThanAnExitAreSaid(t *testing.T) {
	for cause, want := range map[api.Ending_Cause]int{
		api.Ending_OUT_OF_MEMORY: 137, api.Ending_KILLED: 137, api.Ending_LOST: 125, api.Ending_START_FAILED: 125,
	} {
		r := newRig(1, 1)
		status := r.run(t, func(*fake.Run) *api.Ending { return &api.Ending{Cause: cause, Message: "the\nreason"} })
		r.want(t, status, want, "", "sluice: the\\nreason\n")
	}
}

func TestASweepLabelsLinesAndListsFailures(t *testing.T) {
	r := newRig(2, 5)
	status := r.run(t, func(run *fake.Run) *api.Ending {
		run.Print("of ", "")
		run.Print(run.Env("SLUICE_COUNT"), "")
		if index(run) == 0 {
			run.Print("", "warning\n")
		}
		return fake.Exit([]int32{0, 9, 0, 3, 3}[index(run)])
	})
	r.want(t, status, 9, "[0] of 5\n[1] of 5\n[2] of 5\n[3] of 5\n[4] of 5\n",
		"[0] warning\nsluice: 3 of 5 copies failed\nsluice: copy 1: it exited\nsluice: copies 3-4: it exited\n")
	if seen := r.manager.Seen(); len(seen.Asks) != 1 || !seen.Goodbye {
		t.Errorf("the manager saw %+v", seen)
	}
}

func TestParallelBoundsLeases(t *testing.T) {
	r := newRig(100, 40)
	r.job.Parallel = 3
	var ran atomic.Int64
	status := r.run(t, func(run *fake.Run) *api.Ending {
		ran.Add(1 << index(run))
		return fake.Exit(0)
	})
	if peak := r.manager.Seen().Peak; status != 0 || peak != 3 || ran.Load() != 1<<40-1 {
		t.Errorf("status %d, %d leases at a time, copies %b", status, peak, ran.Load())
	}
}

func TestRetries(t *testing.T) {
	r := newRig(1, 2)
	r.job.Retries = 2
	var tries [2]atomic.Int32
	status := r.run(t, func(run *fake.Run) *api.Ending {
		if try := tries[index(run)].Add(1); index(run) == 1 || try == 1 {
			return fake.Exit(try)
		}
		return fake.Exit(0)
	})
	r.want(t, status, 3, "", "sluice: copy 0: it exited; retry 1 of 2\n"+
		"sluice: copy 1: it exited; retry 1 of 2\nsluice: copy 1: it exited; retry 2 of 2\n"+
		"sluice: 1 of 2 copies failed\nsluice: copy 1: it exited\n")
}

func TestASignalIsPassedOnAndStopsTheSweep(t *testing.T) {
	r := newRig(1, 4)
	r.job.Retries = 1
	status := r.run(t, func(run *fake.Run) *api.Ending {
		r.signals <- syscall.SIGTERM
		run.Print(<-run.Signals, "")
		return fake.Exit(143)
	})
	r.want(t, status, 143, "[0] SIGTERM\n",
		"sluice: 4 of 4 copies failed\nsluice: copy 0: it exited\nsluice: copies 1-3: not started: interrupted by SIGTERM\n")
}

func TestASecondInterruptKills(t *testing.T) {
	r := newRig(1, 1)
	received := make(chan string, 2)
	r.run(t, func(run *fake.Run) *api.Ending {
		for range 2 {
			r.signals <- syscall.SIGINT
			received <- <-run.Signals
		}
		return fake.Exit(137)
	})
	if first, second := <-received, <-received; first != "SIGINT" || second != "SIGKILL" {
		t.Errorf("the command got %s, then %s", first, second)
	}
}

type writerFunc func([]byte) (int, error)

func (f writerFunc) Write(p []byte) (int, error) { return f(p) }

func TestWaitingIsExplainedAndCanBeInterrupted(t *testing.T) {
	r := newRig(0, 1)
	r.options.Console = console.New(io.Discard, writerFunc(func(p []byte) (int, error) {
		r.signals <- syscall.SIGINT
		return r.stderr.Write(p)
	}))
	status := r.run(t, nil)
	if want := explanation + "sluice: interrupted by SIGINT\n"; status != 130 || r.stderr.String() != want {
		t.Errorf("got %d, %q", status, &r.stderr)
	}
}

func TestWaitRunsOut(t *testing.T) {
	r := newRig(0, 3)
	r.options.Wait = time.Millisecond
	if status := r.run(t, nil); status != 125 || !strings.Contains(r.stderr.String(), "sluice: gave up waiting: ") {
		t.Errorf("got %d, %q", status, &r.stderr)
	}
}

func TestAClosedPipeEndsTheRun(t *testing.T) {
	r := newRig(1, 3)
	r.options.Console = console.New(writerFunc(func([]byte) (int, error) { return 0, syscall.EPIPE }), io.Discard)
	status := r.run(t, func(run *fake.Run) *api.Ending {
		run.Print("y\n", "")
		return &api.Ending{Message: <-run.Signals}
	})
	if status != 141 || !r.manager.Seen().Goodbye {
		t.Errorf("status %d; the manager saw %+v", status, r.manager.Seen())
	}
}

func TestOnlyTheCallersOwnDevClusterGetsTheirSurroundings(t *testing.T) {
	here := t.TempDir()
	t.Chdir(here)
	t.Setenv("MINE", "inherited")
	for _, test := range []struct {
		devUser string
		command client.Command
		want    string
	}{
		{"", client.Command{}, ","},
		{"bob", client.Command{}, ","},
		{"ada", client.Command{}, "inherited," + here},
		{"ada", client.Command{Dir: "sub", Env: []string{"MINE=given"}}, "given," + here + "/sub"},
		{"ada", client.Command{Files: []string{"."}}, "inherited,"},
	} {
		r := newRig(1, 1)
		r.manager.DevUser, r.job.Command, r.job.Command.Args = test.devUser, test.command, []string{"x"}
		status := r.run(t, func(run *fake.Run) *api.Ending {
			run.Print(run.Env("MINE")+","+string(run.Start.GetCommand().GetDir()), "")
			return fake.Exit(0)
		})
		r.want(t, status, 0, test.want, "")
	}
}

func TestWhatCannotRunIsNotAskedFor(t *testing.T) {
	for want, spoil := range map[string]func(*client.Job){
		"a command needs at least 0.01 CPU, 16 MiB; this one would have 0.1 CPU, 8 MiB": func(j *client.Job) { j.Size.MemMiB = 8 },
		"cannot send absent: no such file or directory":                                 func(j *client.Job) { j.Command.Files = []string{"absent"} },
		"there is no command to run":                                                    func(j *client.Job) { j.Command.Args = []string{""} },
	} {
		r := newRig(1, 1)
		spoil(&r.job)
		r.want(t, r.run(t, nil), 125, "", "sluice: "+want+"\n")
		if r.manager.Seen().Batches > 0 {
			t.Error("the manager was called")
		}
	}
}
