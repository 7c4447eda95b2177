package simulation

import (
	"bufio"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
)

// simPlants are faults, each under the invariant that must catch it. In with, FAULT is true only while that fault is tried.
var simPlants = []struct{ invariant, file, text, with string }{
	{"Backed", "../elastic/agent.go", "|| !size.Fits(a.young", "|| !FAULT && !size.Fits(a.young"},
	{"Returned", "../elastic/shrink.go", "if a.mayShrink {", "if a.mayShrink && !FAULT {"},
	{"Neighbourly", "../elastic/shrink.go", "if !a.old.IsZero() {", "if !a.old.IsZero() && !FAULT {"},
	{"Neighbourly", "../elastic/renewal.go", "r.due = r.waitingSince.Add(a.emptyingWait(now))", "r.due = r.waitingSince.Add(a.emptyingWait(now)); if FAULT { r.due = now }"},
	{"Busy", "../elastic/shrink.go", "a.renewIfDue(now)", "if FAULT { a.renewal = renewal{} }; a.renewIfDue(now)"},
	{"Busy", "../rm/fair/gather.go", "if limit == nil ||", "if FAULT || limit == nil ||"},
	{"Busy", "../framework/provider/quota.go", "if p.quota.covers(resource.Vector{}, elastic.Overhead) ||", "if FAULT || p.quota.covers(resource.Vector{}, elastic.Overhead) ||"},
	{"Ceiling", "../elastic/ceiling.go", "excess > 0 {", "excess > 0 && !FAULT {"},
	{"Exclusive", "../rm/ledger/node.go", "if n.busyDevices[device] == 0 {", "if n.busyDevices[device] == 0 || FAULT {"},
	{"Kept", "../rm/sessions/resume.go", "case claim != nil:", "case claim != nil && !FAULT:"},
	{"Kept", "../rm/jobs/job.go", "verdict := j.state.End(tryOf(l), outcome)", "verdict := j.state.End(tryOf(l), outcome); if FAULT { j.state.Stopped(tryOf(l)) }"},
	{"Limited", "../rm/ledger/merge.go", "if l.Shape.TimeLimit > 0 {", "if l.Shape.TimeLimit > 0 && !FAULT {"},
	{"Billed", "../rm/ledger/reshape.go", "g.Scheduler.Release(r.growth)", "if !FAULT { g.Scheduler.Release(r.growth) }"},
	{"Backed", "../kubernetes/provider/node.go", "needed := h.promised.Max(n.inUse).Add(Overhead); {", "needed := h.promised.Max(n.inUse).Add(Overhead); { case FAULT: requests = h.promised.Add(Overhead)"},
	{"Returned", "../kubernetes/provider/host.go", "h.promise(atMost(h.promised, h.peak))", "if !FAULT { h.promise(atMost(h.promised, h.peak)) }"},
	{"Neighbourly", "../kubernetes/provider/rivals.go", "c.apply(1)", "if FAULT { continue }; c.apply(1)"},
	{"Explained", "../rm/explain/explain.go", "e := x.ledger.Scheduler.Explain(&k.Ask)", `e := x.ledger.Scheduler.Explain(&k.Ask); if FAULT { e.Reason = "wait" }`},
}

// buildPlanted builds this package's tests once, over copies of the sources that have all the faults.
func buildPlanted(t *testing.T) (binary string) {
	const declaration = "package %s\n\nimport \"os\"\n\nvar planted = os.Getenv(\"SLUICE_PLANTED\")\n"
	sources := map[string]string{}
	for i, plant := range simPlants {
		dir := filepath.Dir(plant.file)
		sources[filepath.Join(dir, "planted.go")] = fmt.Sprintf(declaration, filepath.Base(dir))
		source, err := os.ReadFile(plant.file)
		if earlier, changed := sources[plant.file]; changed {
			source = []byte(earlier)
		}
		if count := strings.Count(string(source), plant.text); err != nil || count != 1 {
			t.Fatalf("%s has %q %d times, not once (%v)", plant.file, plant.text, count, err)
		}
		with := strings.ReplaceAll(plant.with, "FAULT", "(planted == "+strconv.Quote(strconv.Itoa(i))+")")
		sources[plant.file] = strings.Replace(string(source), plant.text, with, 1)
	}
	dir, replace := t.TempDir(), map[string]string{}
	var problems []error
	for file, source := range sources {
		replace[file] = filepath.Join(dir, strconv.Itoa(len(replace))+".go")
		problems = append(problems, os.WriteFile(replace[file], []byte(source), 0o600))
	}
	overlay, err := json.Marshal(map[string]any{"Replace": replace})
	binary, overlayFile := filepath.Join(dir, "planted.test"), filepath.Join(dir, "overlay.json")
	if err := errors.Join(append(problems, err, os.WriteFile(overlayFile, overlay, 0o600))...); err != nil {
		t.Fatal(err)
	}
	build := exec.CommandContext(t.Context(), "go", "test", "-c", "-vet=off", "-overlay", overlayFile, "-o", binary)
	build.Env = append(os.Environ(), "CGO_ENABLED=0") // As in `make build`, whose compiled dependencies then serve.
	if output, err := build.CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, output)
	}
	return binary
}

func TestSimulationCatchesPlantedFaults(t *testing.T) {
	binary := buildPlanted(t)
	for i, plant := range simPlants {
		t.Run(plant.invariant+" in "+filepath.Base(plant.file), func(t *testing.T) {
			// A fault may break other invariants too, so the seeds go on until its own is reported.
			outer := simOnMesos
			if strings.HasPrefix(plant.file, "../kubernetes/") {
				outer = simOnKubernetes
			}
			run := exec.CommandContext(t.Context(), binary, "-test.run", outer.test+"$", "-test.v")
			run.Env = append(os.Environ(), "SLUICE_PLANTED="+strconv.Itoa(i), "TMPDIR="+t.TempDir()) // It is killed before it can clear up.
			output, err := run.StdoutPipe()
			if err := cmp.Or(err, run.Start()); err != nil {
				t.Fatal(err)
			}
			t.Cleanup(func() { _ = run.Wait() }) // The test's context has killed it by then.
			for lines := bufio.NewScanner(output); lines.Scan(); {
				if strings.Contains(lines.Text(), plant.invariant+": at ") {
					return
				}
			}
			t.Errorf("the fault in %s was not caught as a breach of %s", plant.file, plant.invariant)
		})
	}
}
