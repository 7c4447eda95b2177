package client_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"os"
	"time"

	"github.com/sluice-scheduler/sluice/client"
)

func Example() {
	if err := hello(context.Background()); err != nil {
		log.Fatal(err)
	}
}

func hello(ctx context.Context) error {
	config, err := client.FindConfig()
	if err != nil {
		return err
	}
	c, err := client.New(config)
	if err != nil {
		return err
	}
	defer c.Close()

	app, err := c.Open(ctx, client.AppSpec{Name: "hello"})
	if err != nil {
		return err
	}
	defer func() { _ = app.Close(ctx) }() // This releases whatever is left.

	// Leases arrive as room appears.
	ask := app.Ask(client.Request{Size: client.Resources{MilliCPU: 500, MemMiB: 128}, Count: 4, Wait: time.Minute})
	for {
		lease, err := ask.Next(ctx)
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		process, err := lease.Start(ctx, client.Command{Args: []string{"hostname"}, Stdout: os.Stdout, EndsLease: true})
		if err != nil {
			return err
		}
		ending, err := process.Wait()
		if err != nil {
			return err
		}
		fmt.Println(lease, "ended with status", ending.GetExitCode())
	}
}
