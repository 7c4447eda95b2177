// Package transport is how Sluice's own processes reach each other: HTTP/2, in the clear only on loopback.
package transport

import (
	"bytes"
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"strings"
	"time"
)

// Pings find a dead peer behind a quiet stream within half a minute.
var keepalive = http.HTTP2Config{SendPingTimeout: 15 * time.Second, PingTimeout: 15 * time.Second}

const (
	connectTimeout = 10 * time.Second
	maxStreams     = 4096
	// maxFrameBytes lets a piece of output go as one frame, and so as one write.
	maxFrameBytes = 512 << 10
)

// IsLoopback reports whether a host name or address can only mean this machine.
func IsLoopback(host string) bool {
	address, err := netip.ParseAddr(host)
	return strings.EqualFold(host, "localhost") || err == nil && address.IsLoopback()
}

// Trust says which certificate a server may present. The zero value trusts the system's roots.
type Trust struct {
	// CA is PEM.
	CA string
	// CertificateSHA256 pins one certificate, whatever names it bears.
	CertificateSHA256 []byte
}

// NewClient returns a client for the server at baseURL. It refuses to speak in the clear beyond loopback.
func NewClient(baseURL string, trust Trust) (*http.Client, error) {
	server, err := url.Parse(baseURL)
	if err != nil {
		return nil, err
	}
	http2 := keepalive
	http2.MaxReadFrameSize = maxFrameBytes
	transport := &http.Transport{
		Protocols:           new(http.Protocols),
		HTTP2:               &http2,
		DialContext:         (&net.Dialer{Timeout: connectTimeout}).DialContext,
		TLSHandshakeTimeout: connectTimeout,
		DisableCompression:  true,
	}
	switch {
	case server.Scheme == "https":
		transport.Protocols.SetHTTP2(true)
		transport.TLSClientConfig, err = trust.config()
	case server.Scheme == "http" && IsLoopback(server.Hostname()):
		transport.Protocols.SetUnencryptedHTTP2(true)
	default:
		err = fmt.Errorf("%s: the address must be https://, or http:// on loopback", baseURL)
	}
	if err != nil {
		return nil, err
	}
	return &http.Client{Transport: transport}, nil
}

func (t Trust) config() (*tls.Config, error) {
	config := &tls.Config{MinVersion: tls.VersionTLS13}
	switch {
	case len(t.CertificateSHA256) > 0:
		config.InsecureSkipVerify = true // The pin stands in for a chain and a name.
		config.VerifyConnection = func(state tls.ConnectionState) error {
			if digest := sha256.Sum256(state.PeerCertificates[0].Raw); !bytes.Equal(digest[:], t.CertificateSHA256) {
				return errors.New("the node's certificate is not the one that the manager vouched for")
			}
			return nil
		}
	case t.CA != "":
		config.RootCAs = x509.NewCertPool()
		if !config.RootCAs.AppendCertsFromPEM([]byte(t.CA)) {
			return nil, errors.New("the CA holds no PEM certificate")
		}
	}
	return config, nil
}

// Server speaks HTTP/2 and, for curl, HTTP/1.1.
type Server struct{ http.Server }

// NewServer returns a server that uses TLS if it is given a certificate.
func NewServer(handler http.Handler, certificate *tls.Certificate, log *slog.Logger) *Server {
	http2 := keepalive
	http2.MaxConcurrentStreams = maxStreams
	s := &Server{http.Server{
		Handler:           handler,
		Protocols:         new(http.Protocols),
		HTTP2:             &http2,
		ReadHeaderTimeout: connectTimeout,
		MaxHeaderBytes:    64 << 10,
		ErrorLog:          slog.NewLogLogger(log.Handler(), slog.LevelDebug),
	}}
	s.Protocols.SetHTTP1(true)
	s.Protocols.SetUnencryptedHTTP2(true)
	if certificate != nil {
		s.Secure([]tls.Certificate{*certificate}, false)
	}
	return s
}

// Secure has the server use TLS, with the first certificate that has the name which a client asks for, or else the first.
// With alsoClear, which is for loopback, clients may still do without.
func (s *Server) Secure(certificates []tls.Certificate, alsoClear bool) {
	s.Protocols.SetHTTP2(true)
	s.Protocols.SetUnencryptedHTTP2(alsoClear)
	s.TLSConfig = &tls.Config{MinVersion: tls.VersionTLS12, Certificates: certificates}
}

// Serve serves until Close, and then returns nil.
func (s *Server) Serve(listener net.Listener) error {
	var err error
	switch {
	case s.TLSConfig == nil:
		err = s.Server.Serve(listener)
	case s.Protocols.UnencryptedHTTP2():
		s.TLSConfig.NextProtos = []string{"h2", "http/1.1"}
		err = s.Server.Serve(listenForEither(listener, s.TLSConfig.Clone()))
	default:
		err = s.ServeTLS(listener, "", "")
	}
	if errors.Is(err, http.ErrServerClosed) {
		return nil
	}
	return err
}

// BearerToken returns the token in a request's Authorization header, or "".
func BearerToken(header http.Header) string {
	scheme, token, _ := strings.Cut(header.Get("Authorization"), " ")
	if !strings.EqualFold(scheme, "Bearer") {
		return ""
	}
	return strings.TrimSpace(token)
}
