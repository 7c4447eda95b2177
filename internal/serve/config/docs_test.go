package config

import (
	"flag"
	"fmt"
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/spf13/pflag"
)

var update = flag.Bool("update", false, "write the table of settings in docs/reference/configuration.md")

func TestTheManualListsEverySetting(t *testing.T) {
	const page, header = "../../../docs/reference/configuration.md", "| Key | Flag | Variable | Default | Meaning |\n"
	s, table := New(Serve), header+"|---|---|---|---|---|\n"
	s.flags.VisitAll(func(f *pflag.Flag) {
		_, usage := pflag.UnquoteUsage(f)
		initial := strings.Trim(f.DefValue, "[]")
		if meaning, described, found := strings.Cut(usage, " (default: "); found {
			usage, initial = meaning, strings.TrimSuffix(described, ")")
		}
		if s.serveOnly[f.Name] {
			usage += " (`serve` only)"
		}
		table += fmt.Sprintf("| `%s` | `--%s` | `%s` | %s | %s |\n", keyOf(f), f.Name, variableOf(f), initial, usage)
	})
	text, err := os.ReadFile(page)
	if err == nil && *update {
		text = regexp.MustCompile(regexp.QuoteMeta(header)+`(\|.*\n)*`).ReplaceAllLiteral(text, []byte(table))
		err = os.WriteFile(page, text, 0o644)
	}
	if err != nil || !strings.Contains(string(text), table+"\n") {
		t.Errorf("the table is out of date (%v): run `go test ./internal/serve/config -update`", err)
	}
}

func TestTheManualsExamplesLoad(t *testing.T) {
	for _, page := range []string{"reference/configuration", "operating/capacity", "operating/mesos"} {
		text, err := os.ReadFile("../../../docs/" + page + ".md")
		examples := regexp.MustCompile("(?s)```yaml\n(.*?)```").FindAllSubmatch(text, -1)
		if err != nil || len(examples) == 0 {
			t.Fatalf("%s has no examples: %v", page, err)
		}
		for _, example := range examples {
			s := New(Serve)
			if err := s.read(page, example[1]); err != nil {
				t.Error(err)
			} else if err := s.check(); err != nil {
				t.Error(err)
			}
		}
	}
}
