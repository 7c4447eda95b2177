// Package fleet simulates a large cluster under a real `sluice serve`: a Mesos master that speaks the scheduler API,
// its agents, and for each anchor a node that speaks the real link and runs nothing.
//
// It keeps Mesos's rules for allocation, filters and updates, but checks no credentials, and gives a framework one role.
package fleet

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"slices"
	"strings"
	"time"
)

// Role is the argument on which a program that calls Start must call Host.
const Role = "host-fleet"

// Config has the size of each agent.
type Config []Size

// Size is an agent's resources, besides its ports.
type Size struct{ MilliCPU, MemMiB, GPUs int64 }

// Alike describes agents that are all of one size, and have no GPUs.
func Alike(agents int, milliCPU, memMiB int64) Config {
	return slices.Repeat(Config{{MilliCPU: milliCPU, MemMiB: memMiB}}, agents)
}

// Fleet is a process of its own, so that its CPU time can be told from the manager's and the clients'.
type Fleet struct {
	// Addr is the master's host:port.
	Addr string
	PID  int
	// Close ends the process.
	Close func() error
}

// Start runs this program again, as a fleet.
func Start(config Config) (*Fleet, error) {
	host := exec.Command("/proc/self/exe", Role)
	host.Stderr = os.Stderr
	stdin, inErr := host.StdinPipe()
	stdout, outErr := host.StdoutPipe()
	if err := errors.Join(inErr, outErr, host.Start()); err != nil {
		return nil, err
	}
	f := &Fleet{PID: host.Process.Pid, Close: func() error { return errors.Join(stdin.Close(), host.Wait()) }}
	if err := json.NewEncoder(stdin).Encode(config); err != nil {
		return nil, errors.Join(err, f.Close())
	}
	line, err := bufio.NewReader(stdout).ReadString('\n')
	if err != nil {
		return nil, errors.Join(err, f.Close())
	}
	f.Addr = strings.TrimSpace(line)
	return f, nil
}

// Host serves the fleet that standard input describes, until that closes.
func Host() error {
	var config Config
	if err := json.NewDecoder(os.Stdin).Decode(&config); err != nil {
		return err
	}
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return err
	}
	agents, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return err
	}
	m := newMaster(config)
	m.agentPID = "slave(1)@" + agents.Addr().String()
	go m.keepTime()
	ended := make(chan error, 3)
	go func() {
		ended <- (&http.Server{Handler: http.HandlerFunc(serveAgent), ReadHeaderTimeout: time.Minute}).Serve(agents)
	}()
	go func() { ended <- (&http.Server{Handler: m.handler(), ReadHeaderTimeout: time.Minute}).Serve(listener) }()
	go func() {
		_, err := io.Copy(io.Discard, os.Stdin)
		ended <- err
	}()
	fmt.Println(listener.Addr())
	return <-ended
}

// Books returns the master's account of each framework, by name.
func (f *Fleet) Books(ctx context.Context) (books map[string]Account, err error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://"+f.Addr+booksPath, nil)
	if err != nil {
		return nil, err
	}
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	return books, json.NewDecoder(response.Body).Decode(&books)
}
