// Package zktest runs a real ZooKeeper on loopback, for tests and benchmarks.
package zktest

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
	"time"

	"github.com/sluice-scheduler/sluice/internal/zookeeper"
)

const (
	// Tick is how often the server looks for sessions that have expired.
	Tick = 100 * time.Millisecond

	jar       = "/usr/share/java/zookeeper.jar"
	startTime = 2 * time.Minute
)

// ErrAbsent means that there is no ZooKeeper to start.
var ErrAbsent = errors.New("ZooKeeper is not installed (on Debian: apt-get install zookeeper)")

// Server is one ZooKeeper. It takes session timeouts from two ticks to two minutes.
type Server struct {
	// Addr is host:port, and Dir has the data. Both stay the same over restarts.
	Addr, Dir string

	process *exec.Cmd
	exited  chan struct{}
}

// Start runs a server until the test ends. If there is none to run it skips the test, or under CI=true fails it.
func Start(t testing.TB) *Server {
	t.Helper()
	s, err := Launch(t.TempDir())
	if errors.Is(err, ErrAbsent) && os.Getenv("CI") != "true" {
		t.Skip(err)
	} else if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(s.Kill)
	return s
}

// Launch runs a server with its data in dir, until Kill.
func Launch(dir string) (*Server, error) {
	_, noJava := exec.LookPath("java")
	if _, noJar := os.Stat(jar); noJar != nil || noJava != nil {
		return nil, ErrAbsent
	}
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return nil, err
	}
	s := &Server{Addr: listener.Addr().String(), Dir: dir}
	config := fmt.Appendf(nil, "dataDir=%s\nclientPortAddress=127.0.0.1\nclientPort=%d\ntickTime=%d\n"+
		"maxSessionTimeout=120000\nmaxClientCnxns=0\nadmin.enableServer=false\n", dir, listener.Addr().(*net.TCPAddr).Port, Tick.Milliseconds())
	if err := errors.Join(listener.Close(), os.WriteFile(filepath.Join(dir, "zoo.cfg"), config, 0o600)); err != nil {
		return nil, err
	}
	return s, s.Restart()
}

// URL returns the zk:// address of a path, such as "/sluice".
func (s *Server) URL(path string) string { return "zk://" + s.Addr + path }

// Kill ends the server at once, if it runs.
func (s *Server) Kill() {
	if s.process != nil {
		_ = s.process.Process.Kill() // It may have ended.
		<-s.exited
		s.process = nil
	}
}

// Restart kills the server if it runs, starts it on the same port and data, and waits until it answers.
func (s *Server) Restart() error {
	s.Kill()
	output, err := os.Create(filepath.Join(s.Dir, "output"))
	if err != nil {
		return err
	}
	defer func() { _ = output.Close() }()
	process := exec.Command("java", "-Xmx256m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1", "-XX:-UsePerfData",
		"-Dzookeeper.preAllocSize=1024", "-Dzookeeper.jmx.log4j.disable=true", "-cp", jar,
		"org.apache.zookeeper.server.ZooKeeperServerMain", filepath.Join(s.Dir, "zoo.cfg"))
	process.Stdout, process.Stderr, process.SysProcAttr = output, output, dieWithParent()
	if err := process.Start(); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(context.Background(), startTime)
	exited := make(chan struct{})
	s.process, s.exited = process, exited
	go func() {
		_ = process.Wait() // Its output says why.
		cancel()
		close(exited)
	}()
	for ctx.Err() == nil {
		if conn, err := zookeeper.Connect(ctx, zookeeper.Address{Servers: []string{s.Addr}, Path: "/"}, 3*Tick, nil); err == nil {
			conn.Close()
			return nil
		}
	}
	s.Kill()
	said, _ := os.ReadFile(output.Name())
	return fmt.Errorf("ZooKeeper did not start:\n%s", said)
}
