// Package config gathers what an operator sets for a manager: from flags, then the environment, then one YAML file.
package config

import (
	"log/slog"
	"math"
	"strings"
	"time"

	"github.com/spf13/pflag"

	"github.com/sluice-scheduler/sluice/internal/flagvalue"
	"github.com/sluice-scheduler/sluice/internal/relay"
	"github.com/sluice-scheduler/sluice/internal/serve"
	"github.com/sluice-scheduler/sluice/internal/yamldoc"
	"github.com/sluice-scheduler/sluice/internal/zookeeper"
	"github.com/sluice-scheduler/sluice/rm/fair"
	"github.com/sluice-scheduler/sluice/rm/logstore"
	"github.com/sluice-scheduler/sluice/rm/settings"
)

// Mode is the command that is being configured.
type Mode bool

// A dev cluster has other defaults, and ignores the settings that only `serve` has.
const (
	Serve Mode = false
	Dev   Mode = true
)

const (
	maxInstances = 50_000
	// auditOff as the audit log's name means none.
	auditOff = "off"
)

// Settings is a manager's configuration while it is gathered.
type Settings struct {
	mode   Mode
	config serve.Config
	// flags is the one list of settings. A key's and a variable's names derive from the flag's.
	flags *pflag.FlagSet
	// serveOnly names the settings that only `serve` has.
	serveOnly map[string]bool
	// origins says where each setting, or entry of a section, was given.
	origins map[string]string

	file, credentialFile string
	enforce              bool
	logLevel             slog.Level
}

// New returns the defaults.
func New(mode Mode) *Settings {
	s := &Settings{mode: mode, flags: pflag.NewFlagSet("", pflag.ContinueOnError), serveOnly: map[string]bool{}, origins: map[string]string{}}
	s.flags.SortFlags = false
	s.declareServeOnly()
	s.declareKubernetes()
	s.flags.VisitAll(func(f *pflag.Flag) { s.serveOnly[f.Name] = true })
	s.declareMesos()
	s.declareNetwork()
	s.declareLeases()
	s.declareScaling()
	s.declareYarn()
	s.declareRecords()
	return s
}

// AddFlags gives a command --config and a flag for each setting.
func (s *Settings) AddFlags(flags *pflag.FlagSet) {
	flags.SortFlags = false
	flags.StringVar(&s.file, "config", "", "YAML `FILE` of settings; SLUICE_* variables override it, and flags override both")
	s.flags.VisitAll(func(f *pflag.Flag) {
		if s.applies(f) {
			flags.AddFlag(f)
		}
	})
}

func (s *Settings) applies(f *pflag.Flag) bool { return s.mode == Serve || !s.serveOnly[f.Name] }

func (s *Settings) declareServeOnly() {
	c, flags := &s.config, s.flags
	flags.Var(path(&c.Dir, "/var/lib/sluice"), "dir", "`DIR` for the manager's state")
	flags.StringVar(&c.Store, "store", "", "keep the store, and elect a leader, at `zk://HOST:PORT/PATH` (default: a file in --dir)")
	flags.Var(path(&c.StoreKeyFile, ""), "store-key-file", "`FILE` with the key that encrypts what is kept in ZooKeeper")
	flags.Var(span(&c.ZooKeeperTimeout, zookeeper.DefaultTimeout, 100*time.Millisecond), "zookeeper-timeout", "how long a dead leader goes unnoticed")
	flags.Var(span(&c.Mesos.FailoverTimeout, 7*day, 0), "failover-timeout", "how long Mesos keeps the nodes while no manager runs")
	flags.StringVar(&c.Mesos.Replace, "replace-framework", "", "if Mesos refuses a new principal for the framework `ID`, tear that down, ending its leases, and register another")
	flags.BoolVar(&c.Manager.AllowRoot, "allow-root", false, "let work run as root")
	flags.Var(mebibytes(&c.Manager.Uploads.SizeMiB), "logs-size", "on Kubernetes, keep up to `SIZE` of ended leases' logs and results in --dir (default: half its volume, at most 10G)")
	flags.Var(span(&c.Manager.Uploads.Age, logstore.DefaultAge, time.Second), "logs-age", "on Kubernetes, how long to keep those")
}

func (s *Settings) declareKubernetes() {
	kubernetes, flags := &s.config.Kubernetes, s.flags
	flags.BoolVar(&kubernetes.Enabled, "kubernetes", false, "get capacity from Kubernetes")
	flags.Var(path(&kubernetes.Kubeconfig, ""), "kubeconfig", "`FILE` that leads to Kubernetes (default: as for kubectl, or else the pod's service account)")
	flags.StringVar(&kubernetes.Namespace, "namespace", "", "`NAMESPACE` for nodes' pods (default: the kubeconfig's, or the pod's own)")
	flags.StringVar(&kubernetes.Name, "name", "sluice", "`NAME` of this instance, which begins the names of its pods")
	flags.StringVar(&kubernetes.Image, "image", "", "`IMAGE` that has this program, for nodes' pods")
	flags.Var(path(&kubernetes.TemplateFile, ""), "pod-template", "YAML `FILE` with the metadata and spec that nodes' pods start from")
}

func (s *Settings) declareMesos() {
	mesos, flags := &s.config.Mesos, s.flags
	flags.StringVar(&mesos.Masters, "master", "", "Mesos master as `HOST:PORT`, several with commas, or a zk:// address")
	flags.StringSliceVar(&mesos.Roles, "role", []string{"sluice"}, "Mesos `ROLE` to take offers for; repeat for several")
	flags.Var(path(&s.credentialFile, ""), "mesos-credential-file", "`FILE` with the Mesos principal and its secret")
	flags.BoolVar(&mesos.TLS, "mesos-tls", false, "call Mesos's masters and agents over HTTPS")
	flags.Var(path(&mesos.CAFile, ""), "mesos-ca", "PEM `FILE` of the CA behind Mesos's certificates, if the system does not know it")
	flags.StringVar(&mesos.Name, "framework-name", "sluice", "`NAME` that Mesos shows")
	flags.StringVar(&mesos.Image, "node-image", "", "container `IMAGE` that nodes, and so all leases, run in")
}

func (s *Settings) declareNetwork() {
	network, flags := &s.config.Network, s.flags
	flags.StringVar(&network.Listen, "listen", "", "`HOST:PORT` of the API (default: the address that leads to the outer manager)")
	flags.StringVar(&network.Advertise, "advertise", "", "`HOST` that nodes and clients call, if not the one listened on")
	flags.Var(flagvalue.Between(&network.FetchPort, 0, math.MaxUint16), "fetch-port", "`PORT` where Mesos fetches this program (default: the API's plus one)")
	flags.Var(flagvalue.Parsed(&network.Relay, "string", relay.ParseMode, func(mode relay.Mode) string { return string(mode) }), "relay",
		"`WHEN` clients reach nodes through the manager: off, always, or auto for those that call another address than the advertised one (default: auto on Kubernetes, else off)")
	flags.Var(path(&network.CertFile, ""), "tls-cert", "PEM `FILE` to use instead of a generated certificate")
	flags.Var(path(&network.KeyFile, ""), "tls-key", "PEM `FILE` with that certificate's key")
	flags.Var(path(&network.CAFile, ""), "tls-ca", "PEM `FILE` of the CA behind it, if the system does not know it")
}

func (s *Settings) declareLeases() {
	manager, flags := &s.config.Manager, s.flags
	flags.Var(path(&manager.QueueFile, ""), "queues", "queue `FILE` in Hadoop's fair-scheduler.xml format, read again when it changes")
	flags.Var(span(&manager.PreemptionNotice, fair.DefaultNotice, 0), "preemption-notice", "how long a lease lives on once it is chosen for preemption")
	flags.Var(span(&manager.ClientGrace, time.Minute, time.Second), "client-grace", "how long a client has to reconnect")
	flags.Var(span(&manager.NodeCutoff, 15*time.Minute, time.Second), "node-cutoff", "how long a node that cannot reach the manager keeps its work")
	flags.BoolVar(&s.enforce, "enforce", true, "hold leases to their sizes with cgroups; turn off with --enforce=false")
	flags.BoolVar(&manager.Load.Aware, "load-aware", s.mode == Serve, "lease only what other work leaves of each host, and evict when its memory runs short")
	flags.Var(mebibytes(&manager.Load.MemoryReserveMiB), "memory-reserve", "evict while a host has less than `SIZE` available (default: 2% of it, from 128M to 2G)")
	flags.Var(mebibytes(&manager.Guards.DiskLimitMiB), "disk-limit", "limit a lease's directory and log to `SIZE`")
	flags.Var(mebibytes(&manager.Files.QuotaMiB), "files-quota", "keep up to `SIZE` of one user's detached jobs' files (default: 50G)")
	flags.Var(flagvalue.Between(&manager.Guards.CallRate, 1, math.MaxInt32), "call-rate", "how many calls a second one user may make")
}

func (s *Settings) declareScaling() {
	manager, scaling, flags := &s.config.Manager, &s.config.Manager.Scaling, s.flags
	flags.Var(span(&manager.Linger, time.Second, 0), "linger", "how long capacity is kept after its leases end")
	flags.Var(span(&s.config.Blocks.BlockAge, time.Minute, time.Second), "block-age", "how long capacity serves new asks before Mesos gets a say again")
	s.config.Blocks.BlockBudget = defaultBlockBudget
	flags.Var(flagvalue.Between(&s.config.Blocks.BlockBudget, 1000, math.MaxInt32), "block-budget", "about the most Mesos tasks to launch on one agent in a week")
	flags.Var(span(&scaling.IdleTimeout, settings.DefaultIdleTimeout, time.Millisecond), "idle-timeout", "how long a node with no leases stays")
	flags.Var(span(&scaling.DrainTime, settings.DefaultDrainTime, time.Millisecond), "drain-time", "how long a draining node's leases run on")
	flags.Var(span(&scaling.ReplaceWithin, settings.DefaultReplaceWithin, time.Millisecond), "replace-within", "how long a node of another version may stay busy before it is drained")
	flags.Var(sizeValue{&scaling.Ceiling, true}, "ceiling", "the most that Sluice holds, overhead included, like cpu=400,mem=1T")
	flags.Var(flagvalue.Between(&scaling.FloorNodes, 0, maxInstances), "floor-nodes", "how many nodes stay when they are idle")
	flags.Var(sizeValue{&scaling.FloorSize, false}, "floor-size", "what each of those keeps, like cpu=1,mem=2G")
	flags.Var(constraintsValue{&scaling.Constraints}, "constraint", "use only hosts that match `'KEY LIKE REGEX'`, where KEY is hostname, an attribute or a label; repeat for several")
	flags.BoolVar(&scaling.FlexOnly, "flex-only", false, "start no node on demand: use only the floor and what is flexed up")
}

func (s *Settings) declareYarn() {
	yarn, flags := &s.config.Yarn, s.flags
	yarn.CacheMiB = 10 << 10
	if s.mode == Serve {
		yarn.ClientPort, yarn.SchedulerPort, yarn.ProxyPort = 8032, 8030, 8089
	}
	flags.BoolVar(&yarn.Enabled, "yarn", false, "serve Hadoop's protocols, for Spark and YARN's clients; those ports are not encrypted")
	flags.Var(flagvalue.Between(&yarn.ClientPort, 0, math.MaxUint16), "yarn-client-port", "`PORT` for YARN's clients")
	flags.Var(flagvalue.Between(&yarn.SchedulerPort, 0, math.MaxUint16), "yarn-scheduler-port", "`PORT` for application masters")
	flags.Var(flagvalue.Between(&yarn.ProxyPort, 0, math.MaxUint16), "yarn-proxy-port", "`PORT` that leads browsers to applications' own pages")
	flags.StringVar(&yarn.ProxyHost, "yarn-proxy-host", "", "`HOST` whose addresses the proxy calls applications from, if those are not the advertised host's")
	flags.StringSliceVar(&yarn.Hosts, "yarn-host", nil, "`HOST` on which a manager may lead, for YARN's clients to fail over to; repeat for several")
	flags.Var(variablesValue{&yarn.Env}, "yarn-variable", "`KEY=VALUE` for every container, such as JAVA_HOME and PATH; repeat for several")
	flags.Var(mebibytes(&yarn.CacheMiB), "yarn-cache", "`SIZE` of each node's cache of containers' files")
}

func (s *Settings) declareRecords() {
	level := slog.LevelInfo
	if s.mode == Dev {
		level = slog.LevelWarn
	}
	s.flags.Var(path(&s.config.Manager.Guards.AuditFile, ""), "audit-log", "`FILE` that records each changing call, or off (default: for serve, audit.log in --dir)")
	s.flags.TextVar(&s.logLevel, "log-level", level, "`LEVEL`: debug, info, warn or error")
}

func isList(f *pflag.Flag) bool { return strings.HasPrefix(f.Value.Type(), "stringS") }

// keyOf returns a setting's name in the file. That of a list is plural.
func keyOf(f *pflag.Flag) string {
	if isList(f) {
		return yamldoc.Fold(f.Name) + "s"
	}
	return yamldoc.Fold(f.Name)
}

// variableOf returns a setting's name in the environment.
func variableOf(f *pflag.Flag) string {
	if f.Name == "dir" {
		return "SLUICE_STATE_DIR" // SLUICE_DIR is a lease's private directory.
	}
	return "SLUICE_" + strings.ToUpper(keyOf(f))
}

// defaultBlockBudget keeps an agent's recovery well inside Mesos's timeouts. docs/operating/capacity.md has the measurements.
const defaultBlockBudget = 50_000
