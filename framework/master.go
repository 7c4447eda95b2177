package framework

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"strings"
	"sync"
	"time"

	"github.com/gogo/protobuf/proto"
)

const (
	schedulerPath = "/api/v1/scheduler"
	operatorPath  = "/api/v1"
	protobufType  = "application/x-protobuf"
	streamHeader  = "Mesos-Stream-Id"
	defaultPort   = "5050"
	callTimeout   = 30 * time.Second
	maxRedirects  = 5
)

// masterClient posts to whichever master it last took for the leader.
type masterClient struct {
	http              *http.Client
	principal, secret string

	mu sync.Mutex
	// known rotates, so that a dead master is not tried for ever. redirected overrides known[0].
	known      []string
	redirected string
}

// statusError is an answer other than success.
type statusError struct {
	code     int
	body     string
	location string
}

func (e *statusError) Error() string {
	if e.code == http.StatusUnauthorized {
		return "401 Unauthorized: it wants a principal and secret that it knows (--mesos-credential-file)"
	}
	return strings.TrimSuffix(fmt.Sprintf("%d %s: %s", e.code, http.StatusText(e.code), e.body), ": ")
}

// ParseMasters reads one or more host:port, separated by commas. The port may be left out.
func ParseMasters(list string) ([]string, error) {
	if strings.HasPrefix(strings.ToLower(strings.TrimSpace(list)), "zk://") {
		return nil, errors.New("this version cannot find masters through ZooKeeper: list them, as in host1:5050,host2:5050")
	}
	var masters []string
	for entry := range strings.SplitSeq(list, ",") {
		address, err := url.Parse("//" + strings.TrimSuffix(strings.TrimPrefix(strings.TrimSpace(entry), "http://"), "/"))
		if err != nil || address.Hostname() == "" || address.Path != "" || address.User != nil {
			return nil, fmt.Errorf("%q is not a Mesos master's address: write it like host:5050", entry)
		}
		masters = append(masters, net.JoinHostPort(address.Hostname(), cmp.Or(address.Port(), defaultPort)))
	}
	return masters, nil
}

func newMasterClient(config Config) (*masterClient, error) {
	known, err := ParseMasters(config.Masters)
	return &masterClient{known: known, principal: config.Principal, secret: config.Secret, http: &http.Client{
		Transport: &http.Transport{
			DialContext:           (&net.Dialer{Timeout: 5 * time.Second}).DialContext,
			ResponseHeaderTimeout: callTimeout,
			MaxIdleConnsPerHost:   2 * parallelCalls,
			DisableCompression:    true,
		},
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}}, err
}

func (c *masterClient) leader() string {
	c.mu.Lock()
	defer c.mu.Unlock()
	return cmp.Or(c.redirected, c.known[0])
}

func (c *masterClient) tryAnother() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.redirected == "" {
		c.known = append(c.known[1:], c.known[0])
	}
	c.redirected = ""
}

// postToLeader follows redirects, and sends later calls where they led.
func (c *masterClient) postToLeader(ctx context.Context, path string, message proto.Message) (*http.Response, error) {
	for redirects := 0; ; redirects++ {
		response, err := c.post(ctx, path, "", message)
		status, refused := errors.AsType[*statusError](err)
		if !refused || status.code != http.StatusTemporaryRedirect || redirects == maxRedirects {
			return response, err
		}
		target, err := url.Parse(status.location)
		if err != nil || target.Host == "" {
			return nil, fmt.Errorf("redirected to %q, which names no master", status.location)
		}
		c.mu.Lock()
		c.redirected = target.Host
		c.mu.Unlock()
	}
}

func (c *masterClient) post(ctx context.Context, path, stream string, message proto.Message) (*http.Response, error) {
	request, err := c.request(ctx, path, message)
	if err != nil {
		return nil, err
	}
	if stream != "" {
		request.Header.Set(streamHeader, stream)
	}
	if c.secret != "" {
		request.SetBasicAuth(c.principal, c.secret)
	}
	return c.do(request)
}

// isOpen reports whether the master lets a scheduler in without credentials.
func (c *masterClient) isOpen(ctx context.Context, harmless proto.Message) bool {
	if c.secret == "" {
		return true
	}
	request, err := c.request(ctx, schedulerPath, harmless)
	if err == nil {
		err = discard(c.do(request))
	}
	status, answered := errors.AsType[*statusError](err)
	return answered && status.code == http.StatusBadRequest
}

func (c *masterClient) request(ctx context.Context, path string, message proto.Message) (*http.Request, error) {
	body, err := proto.Marshal(message)
	if err != nil {
		return nil, err
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, "http://"+c.leader()+path, bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	request.Header.Set("Content-Type", protobufType)
	request.Header.Set("Accept", protobufType)
	return request, nil
}

func (c *masterClient) do(request *http.Request) (*http.Response, error) {
	response, err := c.http.Do(request)
	if failure, ok := errors.AsType[*url.Error](err); ok {
		return nil, failure.Err
	}
	if response.StatusCode == http.StatusOK || response.StatusCode == http.StatusAccepted {
		return response, nil
	}
	defer response.Body.Close()
	body, _ := io.ReadAll(io.LimitReader(response.Body, 1024))
	return nil, &statusError{response.StatusCode, strings.TrimSpace(string(body)), response.Header.Get("Location")}
}

// discard closes a response whose status said it all.
func discard(response *http.Response, err error) error {
	if err != nil {
		return err
	}
	return response.Body.Close()
}
