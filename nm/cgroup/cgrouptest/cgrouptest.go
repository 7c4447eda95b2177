//go:build linux

// Package cgrouptest gives tests real cgroups.
package cgrouptest

import (
	"crypto/rand"
	"os"
	"testing"

	"github.com/sluice-scheduler/sluice/nm/cgroup"
)

// Lacking skips a test that this machine cannot run. Under CI=true it fails it, so that none is skipped unseen.
func Lacking(t testing.TB, why any) {
	t.Helper()
	if os.Getenv("CI") == "true" {
		t.Fatal(why)
	}
	t.Skip(why)
}

// NeedRoot calls Lacking unless the test runs as root.
func NeedRoot(t testing.TB) {
	t.Helper()
	if os.Geteuid() != 0 {
		Lacking(t, "this test needs root")
	}
}

// New returns a group beneath this process's own, which is destroyed when the test ends.
func New(t testing.TB) *cgroup.Group {
	t.Helper()
	NeedRoot(t)
	own, err := cgroup.Own()
	if err != nil {
		Lacking(t, err)
	}
	group, err := own.Child("sluice-test-" + rand.Text())
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		if err := group.Destroy(); err != nil {
			t.Error(err)
		}
	})
	return group
}
