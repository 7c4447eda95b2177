//go:build linux

package executor

import (
	"context"
	"crypto/tls"
	"io"
	"net/http"
	"sync/atomic"
	"time"

	mesos "github.com/mesos/mesos-go/api/v1/lib"
	v1 "github.com/mesos/mesos-go/api/v1/lib/executor"
	"github.com/mesos/mesos-go/api/v1/lib/executor/calls"

	"github.com/sluice-scheduler/sluice/framework/internal/protohttp"
)

const (
	// A restarted agent waits only two seconds for its executors.
	dialTimeout = time.Second
	callTimeout = 10 * time.Second
)

// agent sends calls to the Mesos agent that started this executor.
type agent struct {
	env           Environment
	plain, secure *protohttp.Client
	// speaksTLS is never unset, so that a token is not sent in the clear to an agent that has been heard to use TLS.
	speaksTLS atomic.Bool
}

func newAgent(env Environment) *agent {
	client := func(socket string, config *tls.Config) *protohttp.Client {
		return protohttp.New(protohttp.Options{DialTimeout: dialTimeout, AnswerTimeout: callTimeout, Socket: socket, TLS: config})
	}
	a := &agent{env: env, plain: client(env.DomainSocket, nil), secure: client("", env.TLS.config())}
	a.speaksTLS.Store(env.TLS.Enabled && env.DomainSocket == "")
	return a
}

func (a *agent) hangUp() {
	a.plain.CloseIdle()
	a.secure.CloseIdle()
}

// open sends a call and returns the body of a successful answer.
func (a *agent) open(ctx context.Context, call *v1.Call, token string) (io.ReadCloser, error) {
	call.FrameworkID, call.ExecutorID = mesos.FrameworkID{Value: a.env.FrameworkID}, mesos.ExecutorID{Value: a.env.ExecutorID}
	header := http.Header{}
	if token != "" {
		header.Set("Authorization", "Bearer "+token)
	}
	path := "/api/v1/executor"
	if a.env.DomainSocket != "" {
		// On its socket, an agent answers only under its own name.
		path = "/" + a.env.AgentProcess + path
	}
	post := func(client *protohttp.Client) (io.ReadCloser, error) {
		response, err := client.Post(ctx, a.env.AgentEndpoint, path, header, call)
		if err != nil {
			return nil, err
		}
		return response.Body, nil
	}
	if a.speaksTLS.Load() {
		return post(a.secure)
	}
	body, err := post(a.plain)
	if status := protohttp.StatusOf(err); err == nil || a.env.DomainSocket != "" || status != 0 && status != http.StatusBadRequest {
		return body, err
	}
	// An agent does not pass its own LIBPROCESS_SSL_ variables on, so the only way to know is to try.
	body, secureErr := post(a.secure)
	if secureErr != nil && protohttp.StatusOf(secureErr) == 0 {
		return nil, err
	}
	a.speaksTLS.Store(true)
	return body, secureErr
}

func (a *agent) send(ctx context.Context, call *v1.Call, token string) error {
	body, err := a.open(ctx, call, token)
	if err != nil {
		return err
	}
	return body.Close()
}

// authenticates reports whether the agent refuses a call that has no token.
func (a *agent) authenticates(ctx context.Context) bool {
	// Without a token of its own, this executor could not have subscribed to an agent that does.
	return a.env.Token != "" && protohttp.StatusOf(a.send(ctx, calls.Heartbeat(), "")) == http.StatusUnauthorized
}
