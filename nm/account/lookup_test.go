//go:build linux

package account

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"testing"
)

func TestAccountKnownOnlyToGetent(t *testing.T) {
	dir := t.TempDir()
	script := `#!/bin/sh
case "$1 $3" in
"passwd from-ldap" | "passwd 7001") echo 'from-ldap:*:7001:7002:A Name:/home/l:/bin/sh' ;;
"initgroups from-ldap") echo 'from-ldap    9 7002 8' ;;
*) exit 2 ;;
esac`
	if err := os.WriteFile(filepath.Join(dir, "getent"), []byte(script), 0o755); err != nil {
		t.Fatal(err)
	}
	t.Setenv("PATH", dir)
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
