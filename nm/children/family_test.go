//go:build linux

package children

import (
	"os/exec"
	"slices"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

func TestAProcessIsKnownByItsEnvironmentWhileItExecs(t *testing.T) {
	const mark = "SLUICE_LEASE=a"
	// Each env replaces itself with the next.
	cmd := exec.CommandContext(t.Context(), "env", append(slices.Repeat([]string{"env"}, 300), "sleep", "600")...)
	cmd.Env = []string{mark, "PATH=/usr/bin:/bin"}
	if err := cmd.Start(); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = cmd.Wait() }) // It was killed as the test's context ended.
	for end := time.Now().Add(200 * time.Millisecond); time.Now().Before(end); {
		if entries := environmentOf(cmd.Process.Pid); !slices.Contains(entries, mark) {
			t.Fatalf("its environment is %q", entries)
		}
	}
}

func TestAChildStaysAMemberWhileItsParentExits(t *testing.T) {
	if err := unix.Prctl(unix.PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0); err != nil {
		t.Fatal(err)
	}
	for range 100 {
		f, parent := NewFamily(), exec.Command("sh", "-c", "sleep 600 &")
		if err := f.Start(parent); err != nil {
			t.Fatal(err)
		}
		members := f.Members()
		for slices.Contains(members, parent.Process.Pid) {
			members = f.Members()
		}
		if len(members) != 1 {
			t.Errorf("the members are %v", members)
		}
		_ = parent.Wait() // It has exited.
		for _, orphan := range f.Members() {
			_ = unix.Kill(orphan, unix.SIGKILL)
			_, _ = unix.Wait4(orphan, nil, 0, nil)
		}
		if err := f.Destroy(); err != nil {
			t.Fatal(err)
		}
	}
}
