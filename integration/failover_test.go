package integration

import (
	"bytes"
	"cmp"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"io/fs"
	"log/slog"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/go-zookeeper/zk"

	"github.com/sluice-scheduler/sluice/api"
	"github.com/sluice-scheduler/sluice/client"
	"github.com/sluice-scheduler/sluice/internal/transport"
	"github.com/sluice-scheduler/sluice/internal/zookeeper"
	"github.com/sluice-scheduler/sluice/internal/zookeeper/zktest"
)

// sharedStore is a place in a ZooKeeper of its own.
type sharedStore struct {
	*zktest.Server
	address, keyFile string
}

func startSharedStore(t *testing.T) sharedStore {
	s := sharedStore{Server: zktest.Start(t), keyFile: filepath.Join(t.TempDir(), "key")}
	s.address = "zk://sluice:hush-hush@" + s.Addr + "/clusters/a"
	check(t, os.WriteFile(s.keyFile, []byte(rand.Text()+rand.Text()+"\n"), 0o600))
	return s
}

func (s sharedStore) flags() []string {
	return []string{"--store", s.address, "--store-key-file", s.keyFile}
}

func (s sharedStore) connect(t *testing.T, address string) *zookeeper.Conn {
	conn := must(zookeeper.Connect(t.Context(), must(zookeeper.Parse(address))(t), patience, nil))(t)
	t.Cleanup(conn.Close)
	return conn
}

// The timeout grows with the patience, for machines so slow that a leader would lose a shorter one.
func startOnZooKeeper(t *testing.T) (*cluster, sharedStore) {
	s := startSharedStore(t)
	return startClusterOn(t, oneAgent(t), append(s.flags(), "--zookeeper-timeout", max(patience/15, 3*time.Second).String())...), s
}

// another starts a manager on a new address, with an empty directory.
func (c *cluster) another(flags ...string) (p *process, address string) {
	address = restartableAddress()
	return startProcess(c.t, nil, slices.Concat(c.flags, []string{"--dir", c.t.TempDir(), "--listen", address}, flags)...), address
}

func (c *cluster) standby() (*process, string) {
	p, address := c.another()
	p.awaitLog(c.t, `msg="standing by"`)
	return p, address
}

// gatedJob has three copies. It notes each one's start, and runs it until the gate opens.
type gatedJob struct {
	*cluster
	id, dir string
}

func (c *cluster) submitGated() gatedJob {
	j := gatedJob{cluster: c, dir: sharedDir(c.t)}
	j.id = must(c.Submit(c.ctx, client.Job{Size: size(250, 64), Copies: 3, Parallel: 1, Command: client.Command{
		Args: []string{"sh", "-c", "echo $SLUICE_INDEX >>started; until [ -e go ]; do sleep 0.05; done"}, Dir: j.dir,
	}}))(c.t).GetId()
	eventually(c.t, func() string { return unless(j.started() == "0", "started: %q", j.started()) })
	return j
}

func (j gatedJob) started() string {
	text, _ := os.ReadFile(filepath.Join(j.dir, "started"))
	return strings.ReplaceAll(string(text), "\n", "")
}

func (j gatedJob) finish(want api.App_State) {
	j.t.Helper()
	const started = "012"
	check(j.t, os.WriteFile(filepath.Join(j.dir, "go"), nil, 0o600))
	if ended := must(j.Wait(j.ctx, j.id))(j.t).GetApp(); ended.GetState() != want || j.started() != started {
		j.t.Errorf("the job is %v, and started %q; want %v and %q", ended, j.started(), want, started)
	}
}

// underWork does something to a cluster with a running lease, a waiting ask and a detached job, and checks that all go on.
func (c *cluster) underWork(disturb func()) {
	c.t.Helper()
	app, framework := c.open(), c.status().GetFrameworkId()
	lease := c.acquire(app, size(250, 64), 1)[0]
	pid, job, node := c.sleeper(lease), c.submitGated(), c.nodes()[0].GetId()
	most := size(c.status().GetTotal().GetMilliCpu()*6/10, 64)
	hog := c.acquire(app, most, 1)[0]
	// It is larger, so that the node must grow for it.
	waiting := app.Ask(client.Request{Size: most.Add(size(0, 512))})

	disturb()

	hog.Release()
	must(waiting.Next(c.ctx))(c.t).Release()
	job.finish(api.App_FINISHED)
	output, _ := c.sh(lease, "echo alive")
	// The room that the node holds already can serve all of that before a new leader has connected.
	eventually(c.t, func() string { return unless(c.status().GetSubscribed(), "the status is %v", c.status()) })
	if nodes := c.nodes(); output != "alive" || !running(pid) || c.status().GetFrameworkId() != framework || nodes[0].GetId() != node {
		c.t.Errorf("afterwards: output %q, process running %v, nodes %v, status %v", output, running(pid), nodes, c.status())
	}
	check(c.t, app.Close(c.ctx))
}

func (c *cluster) awaitAnswer(through *client.Client) {
	c.t.Helper()
	eventually(c.t, func() string { _, err := through.Status(c.ctx); return unless(err == nil, "%v", err) })
}

func TestAStandbyTakesOverFromAKilledLeader(t *testing.T) {
	parallel(t)
	c, _ := startOnZooKeeper(t)
	standby, address := c.standby()
	issued, _, err := c.IssueToken(c.ctx, client.TokenSpec{User: "alice"})
	check(t, err)
	listed := c.connect(client.Config{Addr: c.flags[slices.Index(c.flags, "--listen")+1] + ", " + address, CA: issued.CA, Token: issued.Token})
	must(listed.Status(c.ctx))(t)
	c.underWork(func() {
		c.serve.stop(syscall.SIGKILL)
		c.serve = standby
	})
	must(c.connect(issued).Status(c.ctx))(t)
	c.awaitAnswer(listed)
	if text := standby.log(t) + issued.Addr + c.login.Addr; strings.Contains(text, "hush") {
		t.Errorf("ZooKeeper's secret is shown in %s", text)
	}
}

func TestAStandbyPassesOnCallsAndStreams(t *testing.T) {
	parallel(t)
	c, _ := startOnZooKeeper(t)
	_, address := c.standby()
	through := c.connect(client.Config{Addr: "https://" + address, CA: c.login.CA, Token: c.login.Token})
	if output, _ := c.sh(c.acquire(c.openAs(through), size(250, 64), 1)[0], "echo hello"); output != "hello" {
		t.Errorf("got %q", output)
	}
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM([]byte(c.login.CA))
	curl := http.Client{Transport: &http.Transport{TLSClientConfig: &tls.Config{RootCAs: roots}, DisableKeepAlives: true}}
	for token, want := range map[string]string{c.login.Token: c.status().GetFrameworkId(), "wrong": "unauthenticated"} {
		if _, body := c.fetchThrough(&curl, http.MethodPost, "https://"+address+api.ManagerStatusProcedure, token, "{}"); !strings.Contains(body, want) {
			t.Errorf("got %s; want %s", body, want)
		}
	}
	for path, want := range map[string]string{"/healthz": "standing by\n", "/readyz": "ready\n", "/metrics": "\nsluice_leading 0\n"} {
		if status, body := c.fetchThrough(&curl, http.MethodGet, "https://"+address+path, "", ""); status != http.StatusOK || !strings.HasSuffix(body, want) {
			t.Errorf("%s gives %d: %s", path, status, body)
		}
	}
}

func TestAPausedLeaderIsReplacedAndThenStandsBy(t *testing.T) {
	parallel(t)
	c, _ := startOnZooKeeper(t)
	standby, _ := c.standby()
	first, connected := c.serve, forOuterManager("subscribed to Mesos", "connected to Kubernetes")
	c.underWork(func() {
		check(t, first.Process.Signal(syscall.SIGSTOP))
		defer func() { check(t, first.Process.Signal(syscall.SIGCONT)) }()
		// The node leaves it although its connections stay open.
		standby.awaitLog(t, "a node joined")
		standby.awaitLog(t, connected)
	})
	first.awaitLog(t, `msg="standing by"`)
	if strings.Count(first.log(t), connected) != 1 || strings.Contains(standby.log(t), "stopped leading") {
		t.Error("the deposed leader disturbed its successor")
	}
	c.underWork(func() { standby.stop(syscall.SIGTERM) })
}

func TestAManagerOnAnotherAddressWithAnEmptyDiskCarriesOn(t *testing.T) {
	parallel(t)
	c, _ := startOnZooKeeper(t)
	c.underWork(func() {
		c.serve.stop(syscall.SIGKILL)
		check(t, os.RemoveAll(c.dir))
		c.serve, _ = c.another()
	})
}

func TestALeaderStopsWithoutZooKeeperAndResumesWithIt(t *testing.T) {
	parallel(t)
	c, s := startOnZooKeeper(t)
	c.standby()
	c.underWork(func() {
		s.Kill()
		late, _ := c.another()
		c.serve.awaitLog(t, "has not heard from ZooKeeper")
		late.awaitLog(t, "waiting for ZooKeeper")
		check(t, s.Restart())
		late.awaitLog(t, "address=")
	})
}

func TestZooKeeperGivesNothingAwayAndTakesOnlyTheRightKey(t *testing.T) {
	parallel(t)
	c, s := startOnZooKeeper(t)
	secrets := []string{"launch-codes", "job-of-mine", c.status().GetFrameworkId(), c.login.Token, "Sluice CA"}
	job := must(c.Submit(c.ctx, client.Job{App: client.AppSpec{Name: secrets[1]}, Size: size(250, 64),
		Command: client.Command{Args: []string{"true", secrets[0]}}}))(t)
	must(c.Wait(c.ctx, job.GetId()))(t)
	var all []byte
	check(t, filepath.WalkDir(s.Dir, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() {
			all = append(all, must(os.ReadFile(path))(t)...)
		}
		return err
	}))
	for _, secret := range append(secrets, job.GetId()) {
		if bytes.Contains(all, []byte(secret)) || !bytes.Contains(all, []byte("/clusters/a/log/0")) {
			t.Errorf("ZooKeeper's files have %q, or lack the store", secret)
		}
	}
	stranger := s.connect(t, s.URL("/"))
	_, _, readErr := stranger.Get("/clusters/a/head")
	wantError(t, readErr, zk.ErrNoAuth.Error())
	wantError(t, stranger.Delete("/clusters/a/leader", -1), zk.ErrNoAuth.Error())

	otherKey := filepath.Join(t.TempDir(), "key")
	check(t, os.WriteFile(otherKey, bytes.Repeat([]byte("k"), 32), 0o600))
	for want, flags := range map[string][]string{
		"is encrypted with the key": {"--store-key-file", otherKey},
		"head -c 32 /dev/urandom":   {"--store-key-file", otherKey + ".absent"},
		"needs the user:secret@":    {"--store", s.URL("/clusters/a")},
	} {
		p, _ := c.another(flags...)
		p.awaitRefusal(t, want)
	}
}

func (p *process) awaitRefusal(t *testing.T, want string) {
	t.Helper()
	p.awaitLog(t, want)
	<-p.exited
	if p.ProcessState.ExitCode() != 1 {
		t.Errorf("it ended with %v", p.ProcessState)
	}
}

func TestAWrongLeaderRecordIsSentNoToken(t *testing.T) {
	parallel(t)
	c, s := startOnZooKeeper(t)
	conn := s.connect(t, s.address)
	leader, _, err := conn.Leader(c.ctx)
	check(t, err)
	for scheme, certificate := range map[string]*tls.Certificate{"http": nil, "https": must(transport.NewCertificate(nil, transport.AnyManager))(t)} {
		var calls, connections atomic.Int32
		listener := must(net.Listen("tcp", "127.0.0.1:0"))(t)
		server := transport.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { calls.Add(1) }), certificate, slog.New(slog.DiscardHandler))
		server.ConnState = func(_ net.Conn, state http.ConnState) {
			if state == http.StateClosed {
				connections.Add(1)
			}
		}
		go func() { _ = server.Serve(listener) }()
		must(conn.Set("/clusters/a/leader", []byte(scheme+"://"+listener.Addr().String()), -1))(t)
		answered, fresh := make(chan error, 1), c.connect(c.login)
		go func() { _, err := fresh.Status(c.ctx); answered <- err }()
		eventually(t, func() string { return unless(connections.Load() > 0, "the client has not tried it") })
		must(conn.Set("/clusters/a/leader", []byte(leader), -1))(t)
		if err := cmp.Or(<-answered, server.Close()); err != nil || calls.Load() > 0 {
			t.Errorf("%s: got %v, after %d calls to the wrong server", scheme, err, calls.Load())
		}
	}
}
