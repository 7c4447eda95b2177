// Package dev is a whole cluster for one user on one machine: a resource manager, on the standalone Mesos or a real one.
package dev

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"os/user"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"time"

	"github.com/sluice-scheduler/sluice/client"
	"github.com/sluice-scheduler/sluice/elastic"
	"github.com/sluice-scheduler/sluice/framework/standalone"
	"github.com/sluice-scheduler/sluice/internal/resource"
	"github.com/sluice-scheduler/sluice/internal/serve"
	"github.com/sluice-scheduler/sluice/internal/transport"
	"github.com/sluice-scheduler/sluice/internal/zookeeper"
	"github.com/sluice-scheduler/sluice/nm/cgroup"
)

const (
	maxAgents = 256
	// sparkCPUs has room for a master and the two executors that Spark asks for, and waits for, by default.
	sparkCPUs = 4
	// failoverTimeout is how long a real Mesos keeps the nodes of a dev cluster that was killed.
	failoverTimeout = time.Minute
)

// Config describes a dev cluster. Without a directory it uses a temporary one; without masters, the standalone Mesos.
type Config struct {
	serve.Config
	Agents int
	// AgentResources is in Mesos's syntax. If empty, leases can have all of this machine on each agent.
	AgentResources string
	// AgentAttributes go to the agents in turn.
	AgentAttributes []string
}

// Cluster is a running dev cluster.
type Cluster struct {
	*serve.Server
	Login client.Config
	// Master is fit to print; masters may have a secret.
	Master string

	masters, dir, tokenFile string
	yarn                    bool
	// closers run in reverse.
	closers []func() error
}

// Start starts a cluster. To get a cgroup of its own, it may first start this program again through systemd.
func Start(ctx context.Context, config Config) (*Cluster, error) {
	c := new(Cluster)
	if err := c.start(ctx, config); err != nil {
		return nil, errors.Join(err, c.Close())
	}
	return c, nil
}

func (c *Cluster) start(ctx context.Context, config Config) (err error) {
	account, err := user.Current()
	if err != nil {
		return fmt.Errorf("finding your Unix account: %w", err)
	}
	var parent *cgroup.Group
	ownMesos := config.Mesos.Masters == ""
	if ownMesos && !config.Manager.Unenforced {
		if parent, err = c.delegatedCgroup(); err != nil {
			config.Manager.Log.Warn("limits are off: leases are not held to their CPU and memory", "why", err)
			config.Manager.Unenforced = true
		}
	}
	if err := c.makeDir(config.Dir); err != nil {
		return err
	}
	if ownMesos {
		if err := c.startMesos(&config, parent); err != nil {
			return err
		}
	}
	c.masters, c.Master = config.Mesos.Masters, zookeeper.Redact(config.Mesos.Masters)
	if host, _, _ := strings.Cut(c.Master, ":"); transport.IsLoopback(host) {
		config.Manager.DevUser = account.Username
	}
	config.Dir, config.Ephemeral = filepath.Join(c.dir, "manager"), true
	config.Manager.AllowRoot = os.Geteuid() == 0
	config.Mesos.FailoverTimeout = failoverTimeout
	config.Network.AnyPort = true
	// Containers are on this machine, so they can use its Java. What the user has set comes later, and wins.
	for _, name := range []string{"JAVA_HOME", "PATH"} {
		if value := os.Getenv(name); value != "" {
			config.Yarn.Env = slices.Insert(config.Yarn.Env, 0, name+"="+strings.ToValidUTF8(value, "?"))
		}
	}
	c.yarn = config.Yarn.Enabled
	if c.Server, err = serve.Start(config.Config); err != nil {
		return err
	}
	c.closers = append(c.closers, c.Server.Close)
	if c.Login, _, err = c.IssueAdmin(ctx); err != nil {
		return err
	}
	c.tokenFile = filepath.Join(config.Dir, "token")
	return errors.Join(os.WriteFile(c.tokenFile, []byte(c.Login.Token+"\n"), 0o600), os.WriteFile(c.caFile(), []byte(c.CA), 0o600))
}

func (c *Cluster) caFile() string { return filepath.Join(filepath.Dir(c.tokenFile), "ca.pem") }

func (c *Cluster) makeDir(dir string) (err error) {
	if dir != "" {
		if c.dir, err = filepath.Abs(dir); err != nil {
			return err
		}
		return os.MkdirAll(c.dir, 0o711)
	}
	if c.dir, err = os.MkdirTemp("", "sluice-dev-"); err != nil {
		return err
	}
	c.closers = append(c.closers, func() error { return removeTree(c.dir) })
	// Other users' leases, under root, must reach their own directories.
	return os.Chmod(c.dir, 0o711)
}

// removeTree also removes directories that a command left read-only, as Go's module cache is.
func removeTree(dir string) error {
	if os.RemoveAll(dir) == nil {
		return nil
	}
	_ = filepath.WalkDir(dir, func(path string, entry os.DirEntry, _ error) error {
		if entry != nil && entry.IsDir() {
			_ = os.Chmod(path, 0o700) // RemoveAll reports what this could not cure.
		}
		return nil
	})
	return os.RemoveAll(dir)
}

func (c *Cluster) delegatedCgroup() (*cgroup.Group, error) {
	own, err := cgroup.Own()
	if err != nil {
		return nil, fmt.Errorf("%w, and %w", err, restartInScope())
	}
	group, err := own.Child("sluice-dev-" + strings.ToLower(rand.Text()[:8]))
	if err == nil {
		c.closers = append(c.closers, group.Destroy)
	}
	return group, err
}

func (c *Cluster) startMesos(config *Config, parent *cgroup.Group) error {
	if config.Agents < 1 || config.Agents > maxAgents {
		return fmt.Errorf("--agents is %d; it must be between 1 and %d", config.Agents, maxAgents)
	}
	leastCPUs := 1
	if config.Yarn.Enabled {
		leastCPUs = sparkCPUs
	}
	whole, err := wholeMachine(leastCPUs)
	if err != nil {
		return err
	}
	agents := make([]standalone.Agent, config.Agents)
	for i := range agents {
		agents[i] = standalone.Agent{Hostname: fmt.Sprintf("agent%d", i+1), Resources: cmp.Or(config.AgentResources, whole)}
		if n := len(config.AgentAttributes); n > 0 {
			agents[i].Attributes = config.AgentAttributes[i%n]
		}
	}
	mesos, err := standalone.Start(standalone.Config{Dir: filepath.Join(c.dir, "mesos"), Agents: agents, Cgroups: parent, Log: config.Manager.Log})
	if err != nil {
		return err
	}
	c.closers = append(c.closers, mesos.Close)
	config.Mesos.Masters = mesos.Addr()
	config.Mesos.Principal, config.Mesos.Secret = mesos.Credential()
	return nil
}

func wholeMachine(leastCPUs int) (string, error) {
	mib, err := standalone.MachineMemoryMiB()
	cpus := int64(max(runtime.NumCPU(), leastCPUs))*1000 + elastic.Overhead.MilliCPU
	return fmt.Sprintf("cpus:%s;mem:%.0f", resource.FormatCPU(cpus), mib), err
}

// Publish lets this user's other terminals find the cluster, until Close.
func (c *Cluster) Publish() error {
	path, err := client.DevConfigPath()
	if err != nil {
		return err
	}
	c.closers = append(c.closers, func() error {
		// A later dev cluster may have taken the file over.
		if text, err := os.ReadFile(path); err != nil || !strings.Contains(string(text), c.Login.Token) {
			return nil
		}
		return os.Remove(path)
	})
	return c.Login.Save(path)
}

// Close ends all work, and removes everything but a directory that was asked for.
func (c *Cluster) Close() error {
	var errs []error
	for _, closer := range slices.Backward(c.closers) {
		errs = append(errs, closer())
	}
	return errors.Join(errs...)
}
