package integration

import (
	"context"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"connectrpc.com/connect"

	"github.com/sluice-scheduler/sluice/api"
	"github.com/sluice-scheduler/sluice/client"
	"github.com/sluice-scheduler/sluice/internal/transport"
)

// withHeaders is a caller with no retries of its own.
type withHeaders struct {
	http    *http.Client
	headers map[string]string
}

func (h withHeaders) Do(request *http.Request) (*http.Response, error) {
	for name, value := range h.headers {
		request.Header.Set(name, value)
	}
	return h.http.Do(request)
}

func (c *cluster) bareCaller(headers map[string]string) api.ManagerClient {
	headers["Authorization"] = "Bearer " + c.login.Token
	return api.NewManagerClient(withHeaders{must(transport.NewClient(c.login.Addr, transport.Trust{}))(c.t), headers}, c.login.Addr)
}

func TestAUserPastItsCallRateSlowsOnlyItself(t *testing.T) {
	parallel(t)
	c := startCluster(t, "--call-rate", "5")
	noisy, _, err := c.IssueToken(c.ctx, client.TokenSpec{User: "noisy"})
	check(t, err)
	quiet, _, err := c.IssueToken(c.ctx, client.TokenSpec{User: "quiet"})
	check(t, err)
	eventually(t, func() string {
		for range 20 {
			if status, body := c.curl(noisy.Token, "Status", "{}"); status == http.StatusTooManyRequests {
				return unless(strings.Contains(body, "more than 5 calls a second") && strings.Contains(body, "try again in 1s"), "%s", body)
			}
		}
		return "no call was refused"
	})
	if status, body := c.curl(quiet.Token, "Status", "{}"); status != http.StatusOK {
		t.Errorf("another user got %d %s", status, body)
	}
	patient := c.connect(noisy)
	var calls sync.WaitGroup
	for range 6 {
		calls.Go(func() {
			app, err := patient.Open(c.ctx, client.AppSpec{})
			if err == nil {
				_, err = patient.Queues(c.ctx)
			}
			if err == nil {
				err = app.Close(c.ctx)
			}
			if err != nil {
				t.Errorf("the client did not wait its turn: %v", err)
			}
		})
	}
	calls.Wait()
}

func TestAClientThatNeverReadsIsDroppedBesideOneThatWorks(t *testing.T) {
	parallel(t)
	c := startCluster(t)
	app := c.openAs(c.as("alice"))
	ctx, cancel := context.WithCancel(c.ctx)
	defer cancel()
	deaf := must(c.bareCaller(map[string]string{}).Session(ctx))(t)
	request := &api.SessionRequest{Hello: &api.Hello{App: &api.AppSpec{Key: "deaf"}}}
	for id := range uint64(150_000) {
		request.Asks = append(request.Asks, &api.Ask{Id: id + 1})
	}
	check(t, deaf.Send(request))
	c.acquire(app, size(100, 32), 1)
	c.serve.awaitLog(t, "dropping a stream that is not being read")
	eventually(t, func() string { return unless(c.status().GetApps() == 1, "%v", c.status()) })
	c.acquire(app, size(100, 32), 1)
}

func TestALeaseThatFloodsItsDirectoryOrOutputCostsOnlyItself(t *testing.T) {
	parallel(t)
	c := startCluster(t, "--disk-limit", "4M")
	leases := c.acquire(c.open(), size(250, 64), 3)
	c.sh(leases[0], "echo kept >file")
	c.sh(leases[1], "yes &")
	c.sh(leases[2], "head -c 6000000 /dev/zero >flood")
	if why := c.awaitEnding(leases[2], api.Ending_KILLED).GetMessage(); !strings.Contains(why, "over 4 MiB") {
		t.Errorf("the reason is %q", why)
	}
	if output, _ := c.sh(leases[0], "cat file"); output != "kept" || leases[1].Ending() != nil {
		t.Errorf("a neighbour has %q, and the talker's ending is %v", output, leases[1].Ending())
	}
}

func TestTheAuditLogHasChangesAndNoSecrets(t *testing.T) {
	parallel(t)
	file := filepath.Join(t.TempDir(), "audit.log")
	check(t, os.WriteFile(file, nil, 0o644))
	c := startCluster(t, "--audit-log", file)
	login, info, err := c.IssueToken(c.ctx, client.TokenSpec{User: "bob"})
	check(t, err)
	app := c.open()
	lease := c.acquire(app, size(100, 32), 1)[0]
	delegated := must(lease.Delegate(c.ctx, "nobody", 0))(t)
	wantCode(t, c.connect(login).Kill(c.ctx, lease.ID()), connect.CodePermissionDenied)
	wantCode(t, c.RevokeToken(c.ctx, login.Token), connect.CodeNotFound)
	job := must(c.Submit(c.ctx, client.Job{Size: size(100, 32), Command: client.Command{Args: []string{"echo", "hunter2"}, Env: []string{"A=hunter2"}}}))(t)
	c.curl("wrong", "Kill", "{}")
	c.curl(login.Token, "Move", `{"hunter2":1}`)
	check(t, app.Close(c.ctx))
	var text string
	eventually(t, func() string {
		text = string(must(os.ReadFile(file))(t))
		for _, want := range []string{
			`"result":{"info":{"id":"` + info.GetId(), `"call":"Session","event":"open"`, `"call":"Session","event":"end"`,
			`"call":"Kill","user":"bob","token":"` + info.GetId() + `","peer":"127.0.0.1:`, `"named":{"id":"` + lease.ID() + `"},"outcome":"permission_denied"`,
			`"result":{"id":"` + job.GetId(), delegated.GetDelegation().GetId(), `"outcome":"unauthenticated"`, `"outcome":"invalid_argument"`,
		} {
			if !strings.Contains(text, want) {
				return "the log lacks " + want + ":\n" + text
			}
		}
		return ""
	})
	for _, unwanted := range []string{login.Token, c.login.Token, delegated.GetToken(), "hunter2", `"Status"`} {
		if strings.Contains(text, unwanted) {
			t.Errorf("the log has %q:\n%s", unwanted, text)
		}
	}
	if mode := must(os.Stat(file))(t).Mode(); mode != 0o600 {
		t.Errorf("the mode is %v", mode)
	}
}

func TestChangesRepeatedAfterARestartHaveTheSameAnswer(t *testing.T) {
	parallel(t)
	c := startCluster(t)
	leases := must(c.Acquire(c.ctx, client.AppSpec{}, client.Request{Size: size(100, 32), Count: 4}))(t)
	kept, released, killed, late := leases[0], leases[1].GetId(), leases[2].GetId(), leases[3].GetId()
	_, doomed, err := c.IssueToken(c.ctx, client.TokenSpec{User: "doomed"})
	check(t, err)
	must(c.CreatePool(c.ctx, client.PoolSpec{Name: "p", Size: size(100, 32), Command: client.Command{Args: []string{"true"}}, Max: 1}))(t)
	issue := &api.IssueTokenRequest{User: "carol"}
	changeAll := func(m api.ManagerClient, release ...string) (token *api.IssueTokenResponse, delegation string) {
		must(m.Release(c.ctx, &api.ReleaseRequest{Leases: release}))(t)
		must(m.Kill(c.ctx, &api.KillRequest{Id: killed}))(t)
		must(m.Renew(c.ctx, &api.RenewRequest{Leases: []string{kept.GetId()}}))(t)
		must(m.Move(c.ctx, &api.MoveRequest{App: kept.GetApp(), Queue: "elsewhere"}))(t)
		must(m.DeletePool(c.ctx, &api.DeletePoolRequest{Name: "p"}))(t)
		must(m.RevokeToken(c.ctx, &api.RevokeTokenRequest{Id: doomed.GetId()}))(t)
		return must(m.IssueToken(c.ctx, issue))(t), must(m.Delegate(c.ctx, &api.DelegateRequest{Lease: kept.GetId(), User: "nobody"}))(t).GetToken()
	}
	token, delegation := changeAll(c.bareCaller(map[string]string{api.KeyHeader: "k"}), released)

	c.serve.stop(syscall.SIGKILL)
	renewed := make(chan error)
	go func() {
		_, err := c.Renew(c.ctx, time.Hour, kept.GetId())
		renewed <- err
	}()
	c.start()
	check(t, <-renewed)

	wantCode(t, c.Release(c.ctx, released), connect.CodeNotFound)
	repeater := c.bareCaller(map[string]string{api.KeyHeader: "k", api.RepeatHeader: "true"})
	if again, delegatedAgain := changeAll(repeater, released, late); again.GetToken() != token.GetToken() || delegatedAgain != delegation {
		t.Error("a repeat made another token")
	}
	if lease := must(c.GetLease(c.ctx, kept.GetId()))(t); len(lease.GetDelegations()) != 1 || c.status().GetLeases() != 1 {
		t.Errorf("the lease is %v, and the status %v", lease, c.status())
	}
	check(t, c.RevokeToken(c.ctx, token.GetInfo().GetId()))
	must(repeater.IssueToken(c.ctx, issue))(t)
	if status, _ := c.curl(token.GetToken(), "Status", "{}"); status != http.StatusUnauthorized {
		t.Errorf("a repeat brought a revoked token back: %d", status)
	}
}
