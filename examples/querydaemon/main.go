//go:build linux

// Command querydaemon is a small query engine that borrows CPU and memory for each query, and bills the query's queue.
package main

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"flag"
	"fmt"
	"net"
	"net/http"
	"os"
	"os/signal"
	"strings"
	"syscall"
	"time"

	"github.com/sluice-scheduler/sluice/client"
	"github.com/sluice-scheduler/sluice/client/lend"
)

// unit is small, so that small queries are billed little. One thread cannot use a unit of more than a CPU.
var unit = client.Resources{MilliCPU: 250, MemMiB: 16}

const shutdownTime = 10 * time.Second

func main() {
	host, _ := os.Hostname() // Without one, the lender says that a node is needed.
	node := flag.String("node", cmp.Or(os.Getenv("SLUICE_NODE"), host), "this `host`, as Mesos names it, or its node's id")
	port := flag.Int("port", 0, "the loopback `port` to serve on; any free one if 0")
	queues := flag.String("queues", "etl,adhoc", "the `queues` that queries may name")
	idle := flag.Duration("idle", 10*time.Second, "how long unused units are kept")
	flag.Parse()
	if err := serve(*node, *port, strings.Fields(strings.ReplaceAll(*queues, ",", " ")), *idle); err != nil {
		fmt.Fprintln(os.Stderr, "querydaemon:", err)
		os.Exit(1)
	}
}

func serve(node string, port int, queues []string, idle time.Duration) error {
	config, err := client.FindConfig()
	if err != nil {
		return err
	}
	c, err := client.New(config)
	if err != nil {
		return err
	}
	defer c.Close()
	lender, err := lend.New(c, lend.Config{Name: "querydaemon", Unit: unit, Idle: idle, Prepare: prepare})
	if err != nil {
		return err
	}
	listener, err := net.Listen("tcp", fmt.Sprint("127.0.0.1:", port))
	if err != nil {
		return err
	}

	// Loopback is open to all the host's users, and queries spend this one's share. So the URL is a secret.
	secret := "/" + rand.Text()
	server := &http.Server{Handler: http.StripPrefix(secret, (&engine{lender, node, queues}).routes()), ReadHeaderTimeout: time.Minute}
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGINT, syscall.SIGTERM)
	defer stop()
	failed := make(chan error, 1)
	go func() { failed <- server.Serve(listener) }()
	fmt.Printf("http://%s%s\n", listener.Addr(), secret)
	select {
	case err = <-failed:
	case <-ctx.Done():
	}

	ctx, cancel := context.WithTimeout(context.Background(), shutdownTime)
	defer cancel()
	return errors.Join(err, lender.Close(ctx), server.Shutdown(ctx))
}
