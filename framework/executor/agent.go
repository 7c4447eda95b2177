//go:build linux

package executor

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"time"

	mesos "github.com/mesos/mesos-go/api/v1/lib"
	v1 "github.com/mesos/mesos-go/api/v1/lib/executor"
	"github.com/mesos/mesos-go/api/v1/lib/executor/calls"
)

const (
	protobuf = "application/x-protobuf"
	// A restarted agent waits only two seconds for its executors.
	dialTimeout = time.Second
	callTimeout = 10 * time.Second
)

// agent sends calls to the Mesos agent that started this executor.
type agent struct {
	env    Environment
	client *http.Client
}

// refusal is an HTTP status other than success.
type refusal struct {
	status int
	text   string
}

func (r *refusal) Error() string {
	return fmt.Sprintf("the agent answered %d %s: %s", r.status, http.StatusText(r.status), r.text)
}

func newAgent(env Environment) agent {
	network, address := "tcp", env.AgentEndpoint
	if env.DomainSocket != "" {
		network, address = "unix", env.DomainSocket
	}
	dialer := &net.Dialer{Timeout: dialTimeout}
	return agent{env: env, client: &http.Client{Transport: &http.Transport{
		DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
			return dialer.DialContext(ctx, network, address)
		},
		ResponseHeaderTimeout: callTimeout,
		DisableCompression:    true,
	}}}
}

// open sends a call and returns the body of a successful answer.
func (a agent) open(ctx context.Context, call *v1.Call, token string) (io.ReadCloser, error) {
	call.FrameworkID, call.ExecutorID = mesos.FrameworkID{Value: a.env.FrameworkID}, mesos.ExecutorID{Value: a.env.ExecutorID}
	body, err := call.Marshal()
	if err != nil {
		return nil, err
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodPost,
		"http://"+a.env.AgentEndpoint+"/api/v1/executor", bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	request.Header.Set("Content-Type", protobuf)
	request.Header.Set("Accept", protobuf)
	if token != "" {
		request.Header.Set("Authorization", "Bearer "+token)
	}
	response, err := a.client.Do(request)
	if err != nil {
		return nil, err
	}
	if response.StatusCode == http.StatusOK || response.StatusCode == http.StatusAccepted {
		return response.Body, nil
	}
	defer response.Body.Close()
	text, _ := io.ReadAll(io.LimitReader(response.Body, 1024)) // The status says enough without it.
	return nil, &refusal{response.StatusCode, strings.TrimSpace(string(text))}
}

func (a agent) send(ctx context.Context, call *v1.Call, token string) error {
	body, err := a.open(ctx, call, token)
	if err != nil {
		return err
	}
	return body.Close()
}

// authenticates reports whether the agent refuses a call that has no token.
func (a agent) authenticates(ctx context.Context) bool {
	// Without a token of its own, this executor could not have subscribed to an agent that does.
	return a.env.Token != "" && statusOf(a.send(ctx, calls.Heartbeat(), "")) == http.StatusUnauthorized
}

// statusOf returns the HTTP status of a refusal, or zero.
func statusOf(err error) int {
	if r, ok := errors.AsType[*refusal](err); ok {
		return r.status
	}
	return 0
}
