package client_test

import (
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"testing"
)

// serverSide matches what belongs to the manager, the nodes, Mesos and Hadoop, in this module or in others.
var serverSide = regexp.MustCompile(`(?i)mesos|gogo|cgroup|procfs|hadoop|hdfs|krb5|bbolt|/sluice/(framework|nm|rm|yarn|myriad|offers|elastic)(/|$)`)

func serverSideImports(t *testing.T, packages string) []string {
	output, err := exec.Command("go", "list", "-deps", "-f", "{{if not .Standard}}{{.ImportPath}}{{end}}", packages).Output()
	if err != nil {
		t.Fatalf("listing the imports of %s: %v", packages, err)
	}
	return slices.DeleteFunc(strings.Fields(string(output)), func(path string) bool { return !serverSide.MatchString(path) })
}

func TestImportingTheClientPullsInNothingOfTheServers(t *testing.T) {
	if found := serverSideImports(t, "./..."); len(found) > 0 {
		t.Errorf("the client imports %q", found)
	}
	if len(serverSideImports(t, "../cmd/sluice")) == 0 {
		t.Error("the check finds nothing even in the server")
	}
}
