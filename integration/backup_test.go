package integration

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/sluice-scheduler/sluice/api"
	"github.com/sluice-scheduler/sluice/client"
	"github.com/sluice-scheduler/sluice/rm/store"
)

// operate runs a command as the cluster's administrator.
func (c *cluster) operate(args ...string) error {
	if output, err := c.cli(c.login, args...).CombinedOutput(); err != nil {
		return errors.New(string(output))
	}
	return nil
}

// asYAML turns flags, each followed by its value, into a configuration file.
func asYAML(flags []string) (text string) {
	for pair := range slices.Chunk(flags, 2) {
		text += fmt.Sprintf("%s: %q\n", strings.TrimPrefix(pair[0], "--"), pair[1])
	}
	return text
}

func TestTheStoreMovesToZooKeeperAndBackUnderRunningWork(t *testing.T) {
	parallel(t)
	c, s := startClusterOn(t, oneAgent(t)), startSharedStore(t)
	file, onFile := filepath.Join(t.TempDir(), "backup"), c.flags
	c.underWork(func() {
		wantError(t, c.operate("backup", "--dir", c.dir, file), "in use")
		c.serve.stop(syscall.SIGTERM)
		c.flags = slices.Concat(onFile, s.flags())
		startProcess(t, nil, c.flags...).awaitRefusal(t, "move it with `sluice backup")
		check(t, c.operate("backup", "--dir", c.dir, file))
		wantError(t, c.operate(append(s.flags(), "restore", file)...), "unfinished jobs", "--jobs=resume")
		check(t, c.operate(append(s.flags(), "restore", "--jobs=resume", "--keep-tokens", file)...))
		c.start()
	})
	wantError(t, c.operate(append(s.flags(), "restore", "--overwrite", file)...), "a manager leads")
	c.underWork(func() {
		c.serve.stop(syscall.SIGTERM)
		check(t, c.operate(append(s.flags(), "backup", file)...))
		settings := filepath.Join(t.TempDir(), "sluice.yaml")
		check(t, os.WriteFile(settings, []byte(asYAML(s.flags())), 0o600))
		check(t, c.operate("backup", "--config", settings, file))
		wantError(t, c.operate("restore", "--dir", c.dir, "--jobs=resume", file), "already holds", "--overwrite")
		check(t, c.operate("restore", "--dir", c.dir, "--jobs=resume", "--keep-tokens", "--overwrite", file))
		c.flags = onFile
		c.start()
	})
}

func TestAnOldBackupKeepsItsNodesAndRunsNoJobAgain(t *testing.T) {
	parallel(t)
	c, file := startCluster(t), filepath.Join(t.TempDir(), "backup")
	app := c.open()
	lease, job := c.acquire(app, size(250, 64), 1)[0], c.submitGated()
	check(t, c.operate("backup", file))
	if mode := must(os.Stat(file))(t).Mode(); mode != 0o600 {
		t.Errorf("the backup has mode %v", mode)
	}
	wantError(t, c.as("alice").Backup(c.ctx, new(strings.Builder)), "only an administrator")
	wantError(t, c.operate("backup", filepath.Join(c.dir, "sluice.db")), "left alone")
	job.finish(api.App_FINISHED)
	// The node sees epochs that the backup has not.
	for range 2 {
		c.serve.stop(syscall.SIGTERM)
		c.start()
		c.serve.awaitLog(t, "a node joined")
	}

	c.serve.stop(syscall.SIGKILL)
	check(t, c.operate("restore", "--dir", c.dir, "--overwrite", file))
	c.start()
	job.finish(api.App_FINISHED)

	c.serve.stop(syscall.SIGKILL)
	check(t, os.Remove(filepath.Join(c.dir, "sluice.db")))
	startProcess(t, nil, c.flags...).awaitRefusal(t, "is missing, though")
	wantError(t, c.operate("restore", "--dir", c.dir, file), "unfinished jobs", job.id)
	check(t, c.operate("restore", "--dir", c.dir, "--jobs=stop", "--keep-tokens", file))
	c.start()
	job.finish(api.App_KILLED)
	c.acquire(app, size(250, 64), 1)
	if output, _ := c.sh(lease, "echo alive"); output != "alive" {
		t.Errorf("got %q", output)
	}
}

func TestAFullDiskStopsTheManagerAndLosesNothingAcknowledged(t *testing.T) {
	parallel(t)
	c := startCluster(t)
	lease := c.acquire(c.open(), size(250, 64), 1)[0]
	// A limit on the size of files fails writes as a full disk does, and needs no mount.
	limit := uint64(must(os.Stat(filepath.Join(c.dir, "sluice.db")))(t).Size())
	check(t, unix.Prlimit(c.serve.Process.Pid, unix.RLIMIT_FSIZE, &unix.Rlimit{Cur: limit, Max: limit}, nil))
	ctx, cancel := context.WithCancel(c.ctx)
	go func() { <-c.serve.exited; cancel() }()
	var acknowledged []client.Config
	for {
		issued, _, err := c.IssueToken(ctx, client.TokenSpec{User: "alice"})
		if err != nil {
			break
		}
		acknowledged = append(acknowledged, issued)
	}
	c.serve.awaitRefusal(t, "the disk is full")
	c.start()
	for _, issued := range acknowledged {
		must(c.connect(issued).Status(c.ctx))(t)
	}
	if output, _ := c.sh(lease, "echo alive"); output != "alive" {
		t.Errorf("got %q", output)
	}
}

func TestAStoreThatWasEmptiedIsNeverAFreshStart(t *testing.T) {
	parallel(t)
	c := startCluster(t)
	c.serve.stop(syscall.SIGTERM)
	path := filepath.Join(c.dir, "sluice.db")
	s := must(store.Open(path))(t)
	s.Delete(store.Cluster, store.ClusterKey)
	check(t, s.Close())
	startProcess(t, nil, c.flags...).awaitRefusal(t, "its cluster record is missing. Put a backup back")
	check(t, os.Truncate(path, 0))
	startProcess(t, nil, c.flags...).awaitRefusal(t, "the file is empty. Put a backup back")
}
