//go:build linux

package executor

import (
	"fmt"
	"os"
	"strings"

	"github.com/mesos/mesos-go/api/v1/lib/executor/config"
)

// Environment is what an agent tells an executor that it starts.
type Environment struct {
	config.Config
	// Token and DomainSocket may be empty.
	Token, DomainSocket string
	// AgentProcess is the agent's name within its program, such as "slave(1)".
	AgentProcess string
	TLS          TLS
}

// FromEnvironment reads the MESOS_ variables.
func FromEnvironment() (Environment, error) {
	basics, err := config.FromEnv()
	if err != nil {
		return Environment{}, fmt.Errorf("only a Mesos agent can start a node: %w", err)
	}
	secure, err := tlsFromEnvironment()
	return Environment{
		Config: basics, TLS: secure,
		Token: os.Getenv("MESOS_EXECUTOR_AUTHENTICATION_TOKEN"), DomainSocket: os.Getenv("MESOS_DOMAIN_SOCKET"),
		AgentProcess: strings.Split(os.Getenv("MESOS_SLAVE_PID"), "@")[0],
	}, err
}
