package integration

import (
	"fmt"
	"strings"
	"syscall"
	"testing"
)

// This test is not parallel, because the standalone Mesos passes on the umask and limits of this very process.
func TestCommandsAndContainersDoNotInheritTheAgentsUmaskOrFileLimit(t *testing.T) {
	var files syscall.Rlimit
	check(t, syscall.Getrlimit(syscall.RLIMIT_NOFILE, &files))
	check(t, syscall.Setrlimit(syscall.RLIMIT_NOFILE, &syscall.Rlimit{Cur: 1000, Max: files.Max}))
	umask := syscall.Umask(0)
	t.Cleanup(func() {
		syscall.Umask(umask)
		check(t, syscall.Setrlimit(syscall.RLIMIT_NOFILE, &files))
	})
	y := startYarn(t)
	const report = `echo $(umask) $(ulimit -Sn) $(ulimit -Hn)`
	output, _ := y.sh(y.acquire(y.open(), size(500, 64), 1)[0], report)
	var mask string
	var soft, hard int
	must(fmt.Sscan(output, &mask, &soft, &hard))(t)
	if mask != "0022" || soft != min(hard, 131072) {
		t.Errorf("a command has the umask and limits %q", output)
	}
	m := y.unmanaged("", "")
	container := m.obtain(1, row("*", 1, true))[0]
	m.launch(container, fmt.Sprintf(`test "$(%s)" = %q`, report, strings.TrimSpace(output)))
	m.awaitExit(container, 0)
}
