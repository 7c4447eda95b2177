package integration

import (
	"crypto/rand"
	"encoding/json"
	"math"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/sluice-scheduler/sluice/framework/standalone"
	"github.com/sluice-scheduler/sluice/internal/resource"
)

// defaultAgent is the least that the tests expect of a real cluster's first agent.
var defaultAgent = standalone.Agent{Hostname: "agent1", Resources: "cpus:4;mem:3072"}

// parallel lets a test run beside others, unless they would share a real Mesos.
func parallel(t *testing.T) {
	if realMaster == "" {
		t.Parallel()
	}
}

// mesos is the cluster under a test. The standalone one is nil on a real Mesos.
type mesos struct {
	*standalone.Cluster
	addr, credentialFile, dir string
}

func startMesos(t *testing.T, config standalone.Config) *mesos {
	if ownCgroup != nil {
		config.Cgroups = must(ownCgroup.Child("sluice-test-" + rand.Text()))(t)
		t.Cleanup(func() { check(t, config.Cgroups.Destroy()) })
	}
	return startMesosAsIs(t, config)
}

func startMesosAsIs(t *testing.T, config standalone.Config) *mesos {
	if realMaster != "" {
		m := &mesos{addr: realMaster, credentialFile: realCredential}
		m.awaitUse(t, resource.Vector{})
		return m
	}
	m := &mesos{dir: sharedDir(t)}
	config.Dir = m.dir
	if config.Agents == nil {
		config.Agents = []standalone.Agent{defaultAgent}
	}
	m.Cluster = must(standalone.Start(config))(t)
	t.Cleanup(func() { check(t, m.Close()) })
	principal, secret := m.Credential()
	m.addr, m.credentialFile = m.Addr(), filepath.Join(t.TempDir(), "credential")
	check(t, os.WriteFile(m.credentialFile, []byte(principal+" "+secret+"\n"), 0o600))
	return m
}

// flags returns what `serve` or `dev` needs to use this Mesos.
func (m *mesos) flags() []string {
	flags := []string{"--master", m.addr, "--mesos-credential-file", m.credentialFile}
	if !enforcing {
		flags = append(flags, "--enforce=false")
	}
	return flags
}

type scalars struct{ Cpus, Mem float64 }

func (s scalars) vector() resource.Vector {
	return resource.Vector{MilliCPU: int64(math.Round(s.Cpus * 1000)), MemMiB: int64(s.Mem)}
}

// books returns what is in use and on offer over all agents, in the master's own words.
func (m *mesos) books(t *testing.T) (used, offered resource.Vector) {
	response, err := http.Get("http://" + m.addr + "/slaves")
	check(t, err)
	defer response.Body.Close()
	var answer struct {
		Slaves []struct {
			Used    scalars `json:"used_resources"`
			Offered scalars `json:"offered_resources"`
		}
	}
	check(t, json.NewDecoder(response.Body).Decode(&answer))
	for _, agent := range answer.Slaves {
		used, offered = used.Add(agent.Used.vector()), offered.Add(agent.Offered.vector())
	}
	return used, offered
}

// awaitUse waits until exactly want is in use, and nothing is on offer.
func (m *mesos) awaitUse(t *testing.T, want resource.Vector) {
	t.Helper()
	eventually(t, func() string {
		used, offered := m.books(t)
		return unless(used == want && offered.IsZero(), "Mesos has %v in use and %v on offer; want %v and nothing", used, offered, want)
	})
}

// tearDown clears a real Mesos for the next test, as an operator would.
func (m *mesos) tearDown(t *testing.T, frameworkID string) {
	response, err := http.PostForm("http://"+m.addr+"/teardown", url.Values{"frameworkId": {frameworkID}})
	check(t, err)
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		t.Errorf("tearing down %s: %s", frameworkID, response.Status)
	}
}

// blocks returns the ids of the blocks that the standalone Mesos runs.
func (m *mesos) blocks(t *testing.T) []string {
	request := must(http.NewRequest(http.MethodPost, "http://"+m.addr+"/api/v1", strings.NewReader(`{"type":"GET_TASKS"}`)))(t)
	request.Header.Set("Content-Type", "application/json")
	request.SetBasicAuth(m.Credential())
	response, err := http.DefaultClient.Do(request)
	check(t, err)
	defer response.Body.Close()
	var answer struct {
		Get struct {
			Tasks []struct {
				Name string
				ID   struct{ Value string } `json:"task_id"`
			}
		} `json:"get_tasks"`
	}
	check(t, json.NewDecoder(response.Body).Decode(&answer))
	var ids []string
	for _, task := range answer.Get.Tasks {
		if task.Name == "sluice block" {
			ids = append(ids, task.ID.Value)
		}
	}
	return ids
}
