// Package protohttp posts protobuf messages to Mesos's v1 HTTP APIs, on masters and agents alike.
package protohttp

import (
	"bytes"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"maps"
	"net"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/gogo/protobuf/proto"
)

const (
	contentType     = "application/x-protobuf"
	maxRefusalBytes = 1024
	// idleTimeout keeps calls to many agents from leaving a connection to each.
	idleTimeout = 90 * time.Second
	// maxIdle does the same for calls that recur sooner than that.
	maxIdle = 256
)

// Options says how a Client connects.
type Options struct {
	// AnswerTimeout bounds the wait for an answer's header only, since its body may be a stream of events.
	DialTimeout, AnswerTimeout time.Duration
	// Socket, if set, is a Unix socket that is dialled whatever the address.
	Socket string
	// TLS, if set, makes every call over HTTPS.
	TLS *tls.Config
	// IdlePerHost is how many connections to keep. Zero is net/http's default.
	IdlePerHost int
}

// Client uses no proxy and follows no redirect.
type Client struct {
	http   *http.Client
	scheme string
}

// Refusal is an answer other than success.
type Refusal struct {
	Status int
	Text   string
	// Location is set in a redirect.
	Location string
}

func (r *Refusal) Error() string {
	return strings.TrimSuffix(fmt.Sprintf("%d %s: %s", r.Status, http.StatusText(r.Status), r.Text), ": ")
}

// StatusOf returns the HTTP status of a Refusal, or zero for any other error.
func StatusOf(err error) int {
	if r, ok := errors.AsType[*Refusal](err); ok {
		return r.Status
	}
	return 0
}

// IsFinal reports whether a refusal will be repeated however often the call is. That holds for the 4xx statuses, but
// for three. A master or an agent answers 404 from when it listens until it has set up its routes, and Mesos's own
// clients try again. A proxy in front of a master may answer 408 or 429.
func IsFinal(err error) bool {
	switch status := StatusOf(err); status {
	case http.StatusNotFound, http.StatusRequestTimeout, http.StatusTooManyRequests:
		return false
	default:
		return status >= http.StatusBadRequest && status < http.StatusInternalServerError
	}
}

// New returns a Client.
func New(options Options) *Client {
	dialer := &net.Dialer{Timeout: options.DialTimeout}
	c := &Client{scheme: "http://", http: &http.Client{
		Transport: &http.Transport{
			DialContext: func(ctx context.Context, network, address string) (net.Conn, error) {
				if options.Socket != "" {
					network, address = "unix", options.Socket
				}
				return dialer.DialContext(ctx, network, address)
			},
			TLSClientConfig:       options.TLS,
			TLSHandshakeTimeout:   options.AnswerTimeout,
			ResponseHeaderTimeout: options.AnswerTimeout,
			MaxIdleConnsPerHost:   options.IdlePerHost,
			MaxIdleConns:          maxIdle,
			IdleConnTimeout:       idleTimeout,
			DisableCompression:    true,
		},
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}}
	if options.TLS != nil {
		c.scheme = "https://"
	}
	return c
}

// CloseIdle closes the connections that no call is using.
func (c *Client) CloseIdle() { c.http.CloseIdleConnections() }

// Post sends a message to a path at host:port. The caller closes the body of a successful answer.
func (c *Client) Post(ctx context.Context, address, path string, header http.Header, message proto.Message) (*http.Response, error) {
	body, err := proto.Marshal(message)
	if err != nil {
		return nil, err
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, c.scheme+address+path, bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	maps.Copy(request.Header, header)
	request.Header.Set("Content-Type", contentType)
	request.Header.Set("Accept", contentType)
	response, err := c.http.Do(request)
	if failure, ok := errors.AsType[*url.Error](err); ok {
		return nil, failure.Err
	}
	if response.StatusCode == http.StatusOK || response.StatusCode == http.StatusAccepted {
		return response, nil
	}
	defer response.Body.Close()
	text, _ := io.ReadAll(io.LimitReader(response.Body, maxRefusalBytes)) // The status says enough without it.
	return nil, &Refusal{response.StatusCode, strings.TrimSpace(string(text)), response.Header.Get("Location")}
}

// Send is Post for a call whose status says it all.
func (c *Client) Send(ctx context.Context, address, path string, header http.Header, message proto.Message) error {
	response, err := c.Post(ctx, address, path, header, message)
	if err != nil {
		return err
	}
	return response.Body.Close()
}

// Ask is Post for a call that has one message for an answer.
func (c *Client) Ask(ctx context.Context, address, path string, header http.Header, message, answer proto.Message) error {
	response, err := c.Post(ctx, address, path, header, message)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	if err != nil {
		return err
	}
	return proto.Unmarshal(body, answer)
}
