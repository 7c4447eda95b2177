//go:build linux

package account

import (
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"os/user"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"golang.org/x/sync/singleflight"

	"github.com/sluice-scheduler/sluice/nm/children"
)

const (
	cacheLifetime    = 30 * time.Second
	getentTimeout    = 10 * time.Second
	transfersPerUser = 64
)

// ErrUnknown means that there is no such account.
var ErrUnknown = errors.New("no such account")

var (
	cache   sync.Map // By name, of cached.
	lookups singleflight.Group
)

type cached struct {
	*Account
	at time.Time
}

// Lookup finds an account by name. An answer is reused for 30 s.
func Lookup(name string) (*Account, error) {
	entry, _ := cache.Load(name)
	last, known := entry.(cached)
	if known && time.Since(last.at) < cacheLifetime {
		return last.Account, nil
	}
	found, err, _ := lookups.Do(name, func() (any, error) {
		account, err := resolve(name)
		if err != nil {
			return nil, err
		}
		account.transfers = make(chan struct{}, transfersPerUser)
		if known {
			account.transfers = last.transfers
		}
		cache.Store(name, cached{account, time.Now()})
		return account, nil
	})
	account, _ := found.(*Account)
	return account, err
}

// resolve asks getent for what a static binary cannot see: accounts and groups from LDAP and the like.
func resolve(name string) (*Account, error) {
	if name == "" || strings.ContainsAny(name, ":\n\x00") {
		return nil, ErrUnknown
	}
	entry, err := user.Current() // It has a name even where the password file has none for it.
	if err != nil || entry.Username != name {
		entry, err = user.Lookup(name)
	}
	remote := err != nil
	if remote {
		if entry, err = remoteUser(name); err != nil {
			return nil, err
		}
	}
	groups, _ := entry.GroupIds() // There may be no group file.
	if remote || hasRemoteGroups() {
		listed, err := getent("initgroups", name)
		if err != nil {
			return nil, err
		}
		groups = append(groups, strings.Fields(strings.TrimPrefix(listed, name))...)
	}
	var ids []int
	for _, text := range append([]string{entry.Uid, entry.Gid}, groups...) {
		id, err := strconv.ParseUint(text, 10, 32)
		if err != nil {
			return nil, fmt.Errorf("its user or group id: %w", err)
		}
		ids = append(ids, int(id))
	}
	return &Account{
		Name: name, Home: entry.HomeDir, UID: ids[0], GID: ids[1],
		Groups: slices.Compact(slices.Sorted(slices.Values(ids[1:]))),
	}, nil
}

func remoteUser(name string) (*user.User, error) {
	line, err := getent("passwd", name)
	if err != nil {
		return nil, err
	}
	// getent takes a number for a uid, and would answer "0" with root.
	fields := strings.Split(line, ":")
	if len(fields) < 7 || fields[0] != name {
		return nil, ErrUnknown
	}
	return &user.User{Username: name, Uid: fields[2], Gid: fields[3], HomeDir: fields[5]}, nil
}

// hasRemoteGroups reports whether a local user may be in groups that the group file does not show.
func hasRemoteGroups() bool {
	config, _ := os.ReadFile("/etc/nsswitch.conf") // Without it there are only files.
	for line := range strings.Lines(string(config)) {
		line, _, _ = strings.Cut(line, "#")
		database, sources, _ := strings.Cut(strings.TrimSpace(line), ":")
		if database != "group" && database != "initgroups" {
			continue
		}
		for source := range strings.FieldsSeq(sources) {
			if source != "files" && source != "systemd" && !strings.HasPrefix(source, "[") {
				return true
			}
		}
	}
	return false
}

// getent returns an entry of a system database, or "" if there is none or the host has no getent.
func getent(database, key string) (string, error) {
	cmd := exec.Command("getent", database, "--", key)
	if cmd.Err != nil {
		cmd.Path, cmd.Err = "/usr/bin/getent", nil // An agent may give its executors no PATH.
	}
	output, input, err := os.Pipe()
	if err != nil {
		return "", err
	}
	defer output.Close()
	cmd.Stdout, cmd.Env = input, []string{}
	family := children.NewFamily()
	_, err = children.Start(cmd, family.Start)
	var text []byte
	if err = errors.Join(err, input.Close(), output.SetReadDeadline(time.Now().Add(getentTimeout))); err == nil {
		text, err = io.ReadAll(output)
	}
	if err = errors.Join(err, family.Destroy()); err != nil && !errors.Is(err, os.ErrNotExist) {
		return "", fmt.Errorf("getent %s: %w", database, err)
	}
	return strings.TrimSpace(string(text)), nil
}
