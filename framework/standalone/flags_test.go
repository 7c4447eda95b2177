package standalone

import (
	"fmt"
	"net"
	"strings"
	"testing"
)

func TestAgentSyntax(t *testing.T) {
	tc := startCluster(t, Config{Agents: []Agent{{
		Hostname:   "a",
		Resources:  " cpus : 1.5 ; cpus( batch ):2;cpus(*):0.5; mem:0; ports:[ 31005-31009, 31000 - 31004, 40-40 ]; seats:{b, a};",
		Attributes: "rack: r1 ;ssd:1; slots:[1-2];",
	}}})
	slave := tc.slaves()[0]
	for field, want := range map[string]string{
		"resources":            "map[cpus:4 disk:0 gpus:0 mem:0 ports:[40-40, 31000-31009] seats:{a, b}]",
		"reserved_resources":   "map[batch:map[cpus:2 disk:0 gpus:0 mem:0]]",
		"unreserved_resources": "map[cpus:2 disk:0 gpus:0 mem:0 ports:[40-40, 31000-31009] seats:{a, b}]",
		"attributes":           "map[rack:r1 slots:[1-2] ssd:1]",
	} {
		equal(t, field, fmt.Sprint(slave[field]), want)
	}
}

func TestBadAgentsAreExplained(t *testing.T) {
	for resources, cause := range map[string]string{
		"cpus":             `"cpus" is not of the form name:value`,
		"cpus:":            `"cpus:" is not of the form name:value`,
		"cpus:four":        `cpus: "four" is not a plain number`,
		"mem:4G":           `mem: "4G" is not a plain number`,
		"cpus:4,mem:512":   `separate resources with ';'`,
		"cpus:NaN":         `"NaN" is not a plain number`,
		"cpus:-1":          `"cpus" is negative`,
		"cpus:0.0001":      `below 0.001`,
		"mem:1e30":         `up to 1e12`,
		"cpus(a b):1":      `whitespace`,
		"cpus():1":         `cpus()`,
		"cpus(batch:1":     `is not a name or name(role)`,
		"ports:80":         `ports must be RANGES`,
		"x:1;x:[1-2]":      `x must be SCALAR`,
		"ports:[9-1]":      `"9-1" is not a range`,
		"ports:[1-2":       `brackets do not match`,
		"ports:[":          `brackets do not match`,
		"cpus:1;ports:[x]": `"x" is not a range`,
	} {
		_, err := Start(Config{Dir: t.TempDir(), Agents: []Agent{{Hostname: "a", Resources: resources}}})
		if err == nil || !strings.Contains(err.Error(), cause) {
			t.Errorf("%s: got %v, want an error with %s", resources, err, cause)
		}
	}
	for cause, agents := range map[string][]Agent{
		"hostname of its own": {{Hostname: "a"}, {Hostname: "a"}},
		`attributes: "rack"`:  {{Hostname: "a", Attributes: "rack"}},
	} {
		if _, err := Start(Config{Dir: t.TempDir(), Agents: agents}); err == nil || !strings.Contains(err.Error(), cause) {
			t.Errorf("%v: got %v, want an error with %s", agents, err, cause)
		}
	}
}

func TestOmittedResourcesComeFromTheMachine(t *testing.T) {
	tc := startCluster(t, Config{Agents: []Agent{{Hostname: "a"}, {Hostname: "b"}}})
	offered, bound := map[uint64]bool{}, 0
	for _, a := range tc.agents {
		equal(t, "has cpus and mem", a.total.scalar("cpus") >= 1000 && a.total.scalar("mem") >= 32000, true)
		for _, r := range a.info.Resources {
			for _, span := range r.GetRanges().GetRange() {
				for port := span.Begin; port <= span.End; port++ {
					offered[port] = true
					if listener, err := net.Listen("tcp", address(int(port))); err == nil {
						bound++
						check(t, listener.Close())
					}
				}
			}
		}
	}
	equal(t, "distinct ports", len(offered), 2*defaultPortCount)
	// Another process may have taken one since.
	equal(t, "nearly all ports are free", bound >= len(offered)-2, true)
}
