package myriad

import (
	"maps"
	"strconv"
	"strings"

	"github.com/sluice-scheduler/sluice/api"
	"github.com/sluice-scheduler/sluice/internal/resource"
	"github.com/sluice-scheduler/sluice/internal/serve"
	"github.com/sluice-scheduler/sluice/internal/zookeeper"
)

// Config is what /api/config shows, under Myriad's names. It lists what is shown, and not what is hidden, so
// that a new setting cannot leak. A service's command and environment stay out, since they often hold secrets.
type Config struct {
	MesosMaster     string `json:"mesosMaster"`
	FrameworkName   string `json:"frameworkName"`
	FrameworkRole   string `json:"frameworkRole"`
	FailoverTimeout int64  `json:"frameworkFailoverTimeout"`
	HAEnabled       bool   `json:"haEnabled"`
	CgroupEnabled   bool   `json:"cgroupEnabled"`
	// Profiles has cpu and mem as text.
	Profiles  map[string]map[string]string `json:"profiles"`
	Instances map[string]uint32            `json:"nmInstances"`
	Services  map[string]Service           `json:"services"`
}

// Service is one entry of [Config.Services].
type Service struct {
	TaskName     string  `json:"taskName"`
	CPUs         float64 `json:"cpus"`
	MemoryMB     int64   `json:"jvmMaxMemoryMB"`
	MaxInstances int     `json:"maxInstances,omitempty"`
}

// ConfigOf picks from a manager's configuration.
func ConfigOf(from serve.Config) Config {
	scaling := from.Manager.Scaling.WithDefaults()
	c := Config{
		MesosMaster: zookeeper.Redact(from.Mesos.Masters), FrameworkName: from.Mesos.Name, FrameworkRole: strings.Join(from.Mesos.Roles, ","),
		FailoverTimeout: from.Mesos.FailoverTimeout.Milliseconds(), HAEnabled: from.Store != "", CgroupEnabled: !from.Manager.Unenforced,
		Profiles: map[string]map[string]string{}, Instances: map[string]uint32{}, Services: map[string]Service{},
	}
	maps.Copy(c.Instances, scaling.Startup)
	for name, size := range scaling.Profiles {
		c.Profiles[name] = map[string]string{"cpu": resource.FormatCPU(size.MilliCPU), "mem": strconv.FormatInt(size.MemMiB, 10)}
	}
	for name, service := range scaling.Services {
		c.Services[name] = Service{name, float64(service.Size.MilliCPU) / 1000, service.Size.MemMiB, int(service.MaxInstances)}
	}
	return c
}

func showConfig(x exchange) error {
	// The call is only for the manager to check the token.
	if _, err := x.manager.Status(x.Context(), &api.StatusRequest{}); err != nil {
		return err
	}
	x.sendJSON(x.config)
	return nil
}
