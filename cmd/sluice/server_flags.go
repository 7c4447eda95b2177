package main

import (
	"errors"
	"fmt"
	"log/slog"
	"os"
	"time"

	"github.com/spf13/pflag"

	"github.com/sluice-scheduler/sluice/framework"
	"github.com/sluice-scheduler/sluice/internal/resource"
	"github.com/sluice-scheduler/sluice/internal/serve"
	"github.com/sluice-scheduler/sluice/rm/fair"
)

// serverFlags are what `serve` and `dev` have in common.
type serverFlags struct {
	config         *serve.Config
	credentialFile string
	memoryReserve  string
	enforce        bool
	logLevel       slog.Level
}

func addServerFlags(flags *pflag.FlagSet, config *serve.Config, logLevel slog.Level) *serverFlags {
	f := &serverFlags{config: config}
	mesos, network, manager := &config.Mesos, &config.Network, &config.Manager
	flags.SortFlags = false
	flags.StringVar(&mesos.Masters, "master", "", "Mesos master as `HOST:PORT`; list several with commas")
	flags.StringSliceVar(&mesos.Roles, "role", []string{"sluice"}, "Mesos `ROLE` to take offers for; repeat for several")
	flags.StringVar(&f.credentialFile, "mesos-credential-file", "", "`FILE` with the Mesos principal and its secret")
	flags.StringVar(&mesos.Name, "framework-name", "sluice", "`NAME` that Mesos shows")
	flags.StringVar(&network.Listen, "listen", "", "`HOST:PORT` of the API (default: the address that leads to the master)")
	flags.StringVar(&network.Advertise, "advertise", "", "`HOST` that nodes and clients call, if not the one listened on")
	flags.IntVar(&network.FetchPort, "fetch-port", 0, "`PORT` where Mesos fetches this program (default: the API's plus one)")
	flags.StringVar(&network.CertFile, "tls-cert", "", "PEM `FILE` to use instead of a generated certificate")
	flags.StringVar(&network.KeyFile, "tls-key", "", "PEM `FILE` with that certificate's key")
	flags.StringVar(&network.CAFile, "tls-ca", "", "PEM `FILE` of the CA behind it, if the system does not know it")
	flags.StringVar(&manager.QueueFile, "queues", "", "queue `FILE` in Hadoop's fair-scheduler.xml format, read again when it changes")
	flags.DurationVar(&manager.PreemptionNotice, "preemption-notice", fair.DefaultNotice, "how long a lease lives on once it is chosen for preemption")
	flags.DurationVar(&manager.Linger, "linger", time.Second, "how long capacity is kept after its leases end")
	flags.DurationVar(&manager.BlockAge, "block-age", time.Minute, "how long capacity serves new asks before Mesos gets a say again")
	flags.DurationVar(&manager.ClientGrace, "client-grace", time.Minute, "how long a client has to reconnect")
	flags.DurationVar(&manager.NodeCutoff, "node-cutoff", 15*time.Minute, "how long a node that cannot reach the manager keeps its work")
	flags.BoolVar(&f.enforce, "enforce", true, "hold leases to their sizes with cgroups; turn off with --enforce=false")
	flags.BoolVar(&manager.Load.Aware, "load-aware", manager.Load.Aware, "lease only what other work leaves of each host, and evict when its memory runs short")
	flags.StringVar(&f.memoryReserve, "memory-reserve", "", "evict while a host has less than `SIZE` available (default: 2% of it, from 128M to 2G)")
	flags.TextVar(&f.logLevel, "log-level", logLevel, "`LEVEL`: debug, info, warn or error")
	return f
}

// finish completes the configuration once the flags are parsed.
func (f *serverFlags) finish() (err error) {
	mesos, manager := &f.config.Mesos, &f.config.Manager
	switch {
	case manager.Linger < 0 || manager.PreemptionNotice < 0:
		return errors.New("--linger and --preemption-notice cannot be negative")
	case min(manager.BlockAge, manager.ClientGrace, manager.NodeCutoff) < time.Second:
		return errors.New("--block-age, --client-grace and --node-cutoff must each be at least 1s")
	case len(mesos.Roles) == 0:
		return errors.New("--role names no role")
	case f.memoryReserve != "" && !manager.Load.Aware:
		return errors.New("--memory-reserve has no effect without --load-aware")
	case f.memoryReserve != "":
		if manager.Load.MemoryReserveMiB, err = resource.ParseMem(f.memoryReserve); err != nil {
			return fmt.Errorf("--memory-reserve: %w", err)
		}
		if manager.Load.MemoryReserveMiB == 0 {
			return errors.New("--memory-reserve must be at least 1M")
		}
	}
	mesos.User = "root"
	manager.Unenforced = !f.enforce
	manager.Log = slog.New(slog.NewTextHandler(os.Stderr, &slog.HandlerOptions{Level: f.logLevel}))
	if f.credentialFile != "" {
		mesos.Principal, mesos.Secret, err = framework.ReadCredential(f.credentialFile)
	}
	return err
}
