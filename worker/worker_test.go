//go:build unix

package worker

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"
)

// Each helper gets a worker that prints what it was given, and exits with the number of its arguments.
const pythonWorker = `
import os, sys, sluice_worker
def handle(job):
    seen = job.args + [job.lease, os.getcwd()] + [os.getenv(name, "unset") for name in ("KEPT", "OWN", "SLUICE_WORKER_FD")]
    sys.stdout.buffer.write(os.fsencode("|".join(seen) + "\n"))
    sys.exit(len(sys.argv) - 1)
sluice_worker.serve(handle)
`

func TestMain(m *testing.M) {
	if os.Getenv(fdVariable) == "" {
		m.Run()
		return
	}
	err := Serve(func(job Job) int {
		dir, _ := os.Getwd()
		seen := append(job.Args, job.Lease, dir) //nolint:gocritic // The arguments are not used again.
		for _, name := range []string{"KEPT", "OWN", fdVariable} {
			value, set := os.LookupEnv(name)
			seen = append(seen, map[bool]string{true: value, false: "unset"}[set])
		}
		fmt.Println(strings.Join(seen, "|"))
		return len(job.Args)
	})
	if err != nil {
		panic(err)
	}
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestHelpersServeJobsUntilDismissed(t *testing.T) {
	dir, err := filepath.EvalSymlinks(t.TempDir())
	check(t, err)
	for name, argv := range map[string][]string{"go": {os.Args[0]}, "python": {"python3", "-B", "-c", pythonWorker}} {
		t.Run(name, func(t *testing.T) {
			if _, err := exec.LookPath(argv[0]); err != nil && os.Getenv("CI") != "true" {
				t.Skip(err)
			}
			ends, err := syscall.Socketpair(syscall.AF_UNIX, syscall.SOCK_STREAM, 0)
			check(t, err)
			syscall.CloseOnExec(ends[0])
			node, theirs := os.NewFile(uintptr(ends[0]), "node"), os.NewFile(uintptr(ends[1]), "worker")
			defer node.Close()
			cmd := exec.CommandContext(t.Context(), argv[0], argv[1:]...)
			cmd.Env, cmd.ExtraFiles, cmd.Stderr = append(os.Environ(), fdVariable+"=3", "KEPT=pool"), []*os.File{theirs}, os.Stderr
			stdout, err := cmd.StdoutPipe()
			check(t, errors.Join(err, cmd.Start(), theirs.Close()))
			said, printed := bufio.NewReader(node), bufio.NewReader(stdout)
			expect := func(from *bufio.Reader, want string) {
				t.Helper()
				if got, err := from.ReadString('\n'); got != want+"\n" {
					t.Fatalf("got %q and %v; want %q", got, err, want)
				}
			}

			for _, job := range []struct{ line, output, status string }{
				{
					`{"args":["a b","é"],"env":{"KEPT":"job","OWN":"1"},"dir":` + strconv.Quote(dir) + `,"lease":"l1","later":1}`,
					"a b|é|l1|" + dir + "|job|1|unset", "2",
				},
				{`{"args":[],"env":{},"dir":"/","lease":"l2"}`, "l2|/|pool|unset|unset", "0"},
				{
					`{"args":["\ufffd"],"env":{},"dir":"/","lease":"l3","base64":{"args":["/w=="],"env":{"T1dO":"/g=="},"dir":"Lw=="}}`,
					"\xff|l3|/|pool|\xfe|unset", "1",
				},
			} {
				expect(said, "ready")
				_, err := io.WriteString(node, job.line+"\n")
				check(t, err)
				expect(said, "done "+job.status)
				expect(printed, job.output)
			}
			expect(said, "ready")
			check(t, errors.Join(syscall.Shutdown(ends[0], syscall.SHUT_WR), cmd.Wait()))
		})
	}
}

func TestServeNeedsAPool(t *testing.T) {
	if err := Serve(nil); !errors.Is(err, ErrNoPool) {
		t.Errorf("got %v", err)
	}
}
