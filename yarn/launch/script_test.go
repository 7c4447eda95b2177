//go:build linux

package launch

import (
	"errors"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/sluice-scheduler/sluice/yarn/hadoop"
)

func TestScriptHasBothShellPasses(t *testing.T) {
	p := &Plan{
		Env: []Variable{
			{"CLASSPATH", "{{LIB}}/a<CPS>${BASE}/b"}, {"LIB", "$BASE/lib"}, {"BASE", "old"}, {"BASE", "/opt"}, {"PATH", "$PATH:/more"}, {"USER", "other"},
		},
		Above:   []string{"USER=alice"},
		Command: `printf '[%s]' {{CLASSPATH}} '$LIB' '\$LIB' \"two words\" <LOG_DIR>/x $PATH $USER <ADD_OPENS>`,
	}
	cmd := exec.Command(shell, "-c", p.script("/logs", "--opens"))
	cmd.Env = append([]string{"PATH=/bin"}, p.Above...)
	got, err := cmd.CombinedOutput()
	if want := "[/opt/lib/a:/opt/b][/opt/lib][$LIB][two words][/logs/x][/bin:/more][alice][--opens]"; err != nil || string(got) != want {
		t.Errorf("got %s (%v), want %s", got, err, want)
	}
}

func TestOpensFollowJavasVersion(t *testing.T) {
	for version, want := range map[string]string{"1.8.0_402": "", "11.0.2": "", "17.0.9": addOpens, "21": addOpens} {
		home := t.TempDir()
		err := errors.Join(os.WriteFile(home+"/release", []byte("A=b\nJAVA_VERSION=\""+version+"\"\n"), 0o600),
			os.Mkdir(home+"/bin", 0o700), os.WriteFile(home+"/bin/java", nil, 0o700))
		for _, entry := range []string{"JAVA_HOME=" + home, "PATH=" + home + "/bin"} {
			if got := new(Plan).opensFor([]string{entry}); err != nil || got != want {
				t.Errorf("Java %s by %s: %q (%v)", version, entry, got, err)
			}
		}
	}
}

func TestPlanRefusals(t *testing.T) {
	for want, context := range map[string]*hadoop.ContainerLaunchContextProto{
		"no command":         {},
		"NUL":                {Command: []string{"a\x00"}},
		"131072 bytes":       {Command: []string{strings.Repeat("a", maxTextBytes)}},
		"cannot be the name": {Command: []string{"true"}, Environment: []*hadoop.StringStringMapProto{{Key: new("a b")}}},
	} {
		if _, err := NewPlan(context); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

// FuzzScript never runs what it makes. Whatever B and C say, each is exported once, and A after B.
func FuzzScript(f *testing.F) {
	f.Add("{{C}}<CPS>", `\$A`, "x <LOG_DIR>")
	f.Add("${A}", "$C$B", "{{{}}}")
	f.Fuzz(func(t *testing.T, b, c, command string) {
		env := []Variable{{"A", "$B"}, {"B", b}, {"C", c}}
		ordered := byReference(env)
		if len(ordered) != 3 || slices.Index(ordered, env[0]) < slices.Index(ordered, env[1]) || !slices.Contains(ordered, env[1]) || !slices.Contains(ordered, env[2]) {
			t.Errorf("the order is %q", ordered)
		}
		script := (&Plan{Env: env, Command: command}).script("/logs", "")
		if !strings.ContainsAny(command, "<{}") && !strings.HasSuffix(script, ` -c "`+command+"\"\n") {
			t.Errorf("%q became %q", command, script)
		}
	})
}
