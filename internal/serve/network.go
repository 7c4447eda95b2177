package serve

import (
	"cmp"
	"crypto/tls"
	"fmt"
	"net"
	"strconv"

	"github.com/sluice-scheduler/sluice/internal/transport"
)

// DefaultPort is the API's. Nodes fetch the program from the next one.
const DefaultPort = 7650

// Network says where the manager listens, and how it proves itself.
type Network struct {
	// Listen is host:port. If empty, it is the address that leads to the master, at DefaultPort.
	Listen string
	// AnyPort replaces DefaultPort with one that is free.
	AnyPort bool
	// Advertise is the host that others should call, if that is not Listen's.
	Advertise string
	// FetchPort serves the program to the Mesos fetcher. If zero, it follows Listen's port.
	FetchPort int
	// CertFile and KeyFile replace the generated certificate. CAFile is what signed it, if not a system root.
	CertFile, KeyFile, CAFile string
}

// site is where the manager can be reached.
type site struct {
	host       string
	api, fetch net.Listener
	// certificates is empty if the API is in the clear.
	certificates []tls.Certificate
}

func portOf(listener net.Listener) uint32 { return uint32(listener.Addr().(*net.TCPAddr).Port) }

func (s site) address(listener net.Listener) string {
	return net.JoinHostPort(s.host, fmt.Sprint(portOf(listener)))
}

func (s site) fetchURL() string { return "http://" + s.address(s.fetch) }

func (s site) isLoopback() bool {
	return s.api.Addr().(*net.TCPAddr).IP.IsLoopback() && transport.IsLoopback(s.host)
}

// listen opens the ports, and sets URL and CA.
func (s *Server) listen(master string) (site, error) {
	network := s.config.Network
	fallback := ":" + strconv.Itoa(DefaultPort)
	if network.AnyPort {
		fallback = ":0"
	}
	host, portText, err := net.SplitHostPort(cmp.Or(network.Listen, fallback))
	port, portErr := strconv.ParseUint(portText, 10, 16)
	if err != nil || portErr != nil {
		return site{}, fmt.Errorf("--listen %q is not an address: write it like host:%d or :%[2]d", network.Listen, DefaultPort)
	}
	if _, _, err := net.SplitHostPort(network.Advertise); err == nil {
		return site{}, fmt.Errorf("--advertise %q must be a host without a port", network.Advertise)
	}
	here := site{host: cmp.Or(network.Advertise, host)}
	if here.host == "" || net.ParseIP(here.host).IsUnspecified() {
		if here.host, err = addressTowards(master); err != nil {
			return site{}, fmt.Errorf("finding the way to the Mesos master: %w", err)
		}
		if network.Listen == "" {
			host = here.host
		}
	}
	if network.FetchPort == 0 && port != 0 {
		network.FetchPort = int(port) + 1
	}
	if here.api, err = s.bind(host, int(port), "--listen"); err == nil {
		here.fetch, err = s.bind(host, network.FetchPort, "--fetch-port")
	}
	if err == nil {
		here.certificates, err = s.secure(here)
	}
	return here, err
}

func (s *Server) bind(host string, port int, flag string) (net.Listener, error) {
	listener, err := net.Listen("tcp", net.JoinHostPort(host, strconv.Itoa(port)))
	if err != nil {
		return nil, fmt.Errorf("%w; choose another with %s", err, flag)
	}
	s.closers = append(s.closers, listener.Close)
	return listener, nil
}

// addressTowards returns this machine's address on the route to a peer. It sends nothing.
func addressTowards(peer string) (string, error) {
	route, err := net.Dial("udp", peer)
	if err != nil {
		return "", err
	}
	return route.LocalAddr().(*net.UDPAddr).IP.String(), route.Close()
}
