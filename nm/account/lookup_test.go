//go:build linux

package account

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"
)

const (
	ldapPasswd = `echo 'from-ldap:*:7001:7002:A Name:/home/l:/bin/sh'`
	ldapGroups = `echo 'from-ldap    9 7002 8'`
)

// onHost makes Lookup forget what it knows, and see an nsswitch.conf that takes both databases from the given sources.
func onHost(t *testing.T, sources string) {
	was := nsswitchFile
	t.Cleanup(func() { nsswitchFile = was })
	nsswitchFile = filepath.Join(t.TempDir(), "nsswitch.conf")
	if err := os.WriteFile(nsswitchFile, []byte("passwd: "+sources+"\ngroup: "+sources+" # nis\n"), 0o644); err != nil {
		t.Fatal(err)
	}
	cache.Clear()
	answered.Clear()
}

// fakeGetent installs a getent that runs one script for an account, one for groups, and one when a source is probed.
func fakeGetent(t *testing.T, passwd, initgroups, probe string) {
	dir := t.TempDir()
	script := fmt.Sprintf("#!/bin/sh\ncase $1 in\npasswd) %s ;;\ninitgroups) %s ;;\n*) %s ;;\nesac", passwd, initgroups, probe)
	if err := os.WriteFile(filepath.Join(dir, "getent"), []byte(script), 0o755); err != nil {
		t.Fatal(err)
	}
	t.Setenv("PATH", dir)
}

func wantFailure(t *testing.T, name, cause string) {
	t.Helper()
	got, err := Lookup(name)
	if !errors.Is(err, ErrLookupFailed) || errors.Is(err, ErrUnknown) || !strings.Contains(err.Error(), cause) {
		t.Errorf("%s: got %+v, %v; want a failure with %q", name, got, err, cause)
	}
}

func TestAFailingGetentIsNeitherAMissingAccountNorFewerGroups(t *testing.T) {
	for _, c := range []struct{ passwd, initgroups, probe, cause string }{
		{"echo out of memory >&2; exit 1", ldapGroups, "", "getent passwd exited with status 1: out of memory"},
		{"kill -KILL $$", ldapGroups, "", "getent passwd was killed by signal 9"},
		{"echo from-ldap:x:70", ldapGroups, "", "3 fields"},
		{"exit 2", ldapGroups, "exit 2", "ldap, a source of passwd in"},
		{ldapPasswd, "exit 3", "", "getent initgroups exited with status 3"},
		{ldapPasswd, "echo from-ldap 9; kill -KILL $$", "", "getent initgroups was killed by signal 9"},
		{ldapPasswd, "", "", "does not begin with the user's name"},
		{ldapPasswd, "echo from-ldap", "exit 2", "ldap, a source of group in"},
	} {
		onHost(t, "files [NOTFOUND=continue UNAVAIL=return] ldap")
		fakeGetent(t, c.passwd, c.initgroups, c.probe)
		wantFailure(t, "from-ldap", c.cause)

		fakeGetent(t, ldapPasswd, ldapGroups, "")
		if got, err := Lookup("from-ldap"); err != nil || !slices.Equal(got.Groups, []int{8, 9, 7002}) {
			t.Errorf("after %q: got %+v, %v", c.cause, got, err)
		}
	}
}

func TestAGetentThatHangsIsGivenUp(t *testing.T) {
	defer func(was time.Duration) { getentTimeout = was }(getentTimeout)
	getentTimeout = time.Millisecond
	onHost(t, "files ldap")
	fakeGetent(t, "/bin/sleep 600", "", "")
	wantFailure(t, "from-ldap", "did not answer within 1ms")
}

func TestALocalUserWaitsOnlyForASourceThatWasEverThere(t *testing.T) {
	onHost(t, "sss files")
	for _, probe := range []string{"exit 2", "exit 0"} {
		fakeGetent(t, "", "echo root", probe)
		if _, err := Lookup("root"); err != nil {
			t.Errorf("%s: %v", probe, err)
		}
		cache.Clear()
	}
	fakeGetent(t, "", "echo root", "exit 2")
	wantFailure(t, "root", "sss, a source of group")
}

func TestAHostWithoutGetentHasOnlyItsFiles(t *testing.T) {
	defer func(was string) { usualGetent = was }(usualGetent)
	usualGetent = filepath.Join(t.TempDir(), "getent")
	t.Setenv("PATH", "")
	onHost(t, "compat systemd")
	if _, err := Lookup("root"); err != nil {
		t.Error(err)
	}
	if _, err := Lookup("from-ldap"); !errors.Is(err, ErrUnknown) {
		t.Error(err)
	}
	onHost(t, "files ldap")
	wantFailure(t, "root", "no getent")
	wantFailure(t, "from-ldap", "no getent")
}

// glibc counts a source whose module is not installed as unavailable, as it does one whose server is down.
func TestTheRealGetentShowsWhichSourcesAnswer(t *testing.T) {
	onHost(t, "files compat")
	if _, err := Lookup("from-ldap"); !errors.Is(err, ErrUnknown) {
		t.Error(err)
	}
	onHost(t, "files compat uninstalled")
	wantFailure(t, "from-ldap", "uninstalled, a source of passwd")
	if down, err := unavailable([]source{{"group", "compat"}, {"group", "uninstalled"}}); err != nil || len(down) != 1 || down[0].service != "uninstalled" {
		t.Errorf("got %v, %v", down, err)
	}
}

func TestAccountKnownOnlyToGetent(t *testing.T) {
	onHost(t, "files ldap")
	fakeGetent(t, `[ "$3" = from-ldap ] || [ "$3" = 7001 ] || exit 2; `+ldapPasswd, ldapGroups, "")
	got, err := Lookup("from-ldap")
	if err != nil || got.UID != 7001 || got.GID != 7002 || got.Home != "/home/l" || !slices.Equal(got.Groups, []int{8, 9, 7002}) {
		t.Errorf("got %+v, %v", got, err)
	}
	for _, name := range []string{"7001", "absent", "", "a:b", "--help"} {
		if got, err := Lookup(name); !errors.Is(err, ErrUnknown) {
			t.Errorf("%q: got %+v, %v", name, got, err)
		}
	}
}
