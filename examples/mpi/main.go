// Command mpi runs an Open MPI job on Sluice: it asks for one small lease for each rank, merges those that share a node,
// and has mpirun start one daemon in each merged lease.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"strconv"
	"strings"
	"syscall"

	"github.com/sluice-scheduler/sluice/client"
)

// mpirun knows each lease as a host with this prefix and a number, which indexes the list in leasesVariable.
const (
	hostPrefix     = "lease"
	leasesVariable = "SLUICE_MPI_LEASES"
)

func main() {
	ranks := flag.Int("n", 2, "how many ranks to run")
	milliCPU := flag.Int64("milli-cpu", 1000, "thousandths of a CPU for each rank")
	memMiB := flag.Int64("mem-mib", 256, "MiB for each rank")
	asAgent := flag.Bool("rsh", false, "stand in for ssh; mpirun passes this")
	flag.Parse()
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGINT, syscall.SIGTERM)
	err := withClient(func(c *client.Client) error {
		switch {
		case flag.NArg() == 0:
			return errors.New("usage: mpi [flags] -- [MPIRUN FLAGS] PROGRAM [ARG...]")
		case *asAgent:
			return startDaemon(ctx, c, flag.Arg(0), flag.Args()[1:])
		}
		return run(ctx, c, *ranks, client.Resources{MilliCPU: *milliCPU, MemMiB: *memMiB}, flag.Args())
	})
	stop()
	if exit, ok := errors.AsType[*exec.ExitError](err); ok {
		os.Exit(exit.ExitCode())
	} else if err != nil {
		fmt.Fprintln(os.Stderr, "mpi:", err)
		os.Exit(1)
	}
}

func withClient(use func(*client.Client) error) error {
	config, err := client.FindConfig()
	if err != nil {
		return err
	}
	c, err := client.New(config)
	if err != nil {
		return err
	}
	defer c.Close()
	return use(c)
}

func run(ctx context.Context, c *client.Client, ranks int, rank client.Resources, program []string) (err error) {
	app, err := c.Open(ctx, client.AppSpec{Name: "mpi"})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, app.Close(context.WithoutCancel(ctx))) }()
	leases, err := app.AcquireMerged(ctx, client.Request{Size: rank, Count: ranks, Gang: true})
	if err != nil {
		return err
	}
	var ids, hosts []string
	for i, lease := range leases {
		slots := int(lease.Size().DominantShare(rank))
		ids, hosts = append(ids, lease.ID()), append(hosts, fmt.Sprintf("%s%d:%d", hostPrefix, i, slots))
		fmt.Fprintf(os.Stderr, "mpi: %d ranks in %s on %s\n", slots, lease, lease.Host())
	}
	self, err := os.Executable()
	if err != nil {
		return err
	}
	mpirun := exec.CommandContext(ctx, "mpirun", append([]string{
		"-n", strconv.Itoa(ranks), "--host", strings.Join(hosts, ","), "--bind-to", "none",
		"--mca", "plm_rsh_agent", self + " -rsh --",
		// Only this machine has the token to start daemons, and no resolver knows the hosts' names.
		"--mca", "plm_rsh_no_tree_spawn", "1", "--mca", "if_base_do_not_resolve", "1",
	}, program...)...)
	mpirun.Env = append(os.Environ(), leasesVariable+"="+strings.Join(ids, ","))
	mpirun.Stdin, mpirun.Stdout, mpirun.Stderr = os.Stdin, os.Stdout, os.Stderr
	return mpirun.Run()
}

// startDaemon does what ssh would: it has a shell on the host run the words.
func startDaemon(ctx context.Context, c *client.Client, host string, words []string) error {
	ids := strings.Split(os.Getenv(leasesVariable), ",")
	index, err := strconv.Atoi(strings.TrimPrefix(host, hostPrefix))
	if err != nil || index < 0 || index >= len(ids) {
		return fmt.Errorf("%q is not one of this job's hosts", host)
	}
	// With a directory of its own, a daemon cannot meet another's files where agents share a machine.
	script := `export TMPDIR="$SLUICE_DIR"; ` + strings.Join(words, " ")
	process, err := c.Start(ctx, ids[index], client.Command{Args: []string{"sh", "-c", script}, Stdout: os.Stdout, Stderr: os.Stderr})
	if err != nil {
		return err
	}
	ending, err := process.Wait()
	if err == nil && ending.GetExitCode() != 0 {
		err = fmt.Errorf("the daemon in %s: %s", ids[index], ending.GetMessage())
	}
	return err
}
