package integration

import (
	"context"
	"os"
	"os/exec"
	"os/user"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"
)

// shown is a block of commands in the manual, with what a reader would bring to it.
// The other blocks need a real cluster; cmd/sluice checks that their commands and flags exist.
type shown struct {
	// The block is the page's first that has this text.
	page, with string
	// only, if set, picks lines of the block.
	only string
	// dev has more flags for the `sluice dev` around the block. With ownDev, the block starts one itself.
	dev    []string
	ownDev bool
	// before and after are shell. fill has pairs of a placeholder and its value.
	before, after string
	fill          []string
	files         map[string]string
	needs         []string
	// want has patterns that the output must match.
	want []string
}

const (
	fourHellos = `(?s)(\[[0-3]\] hello\n.*){4}`
	// aDaemon stands in for the process that a page calls 4242.
	aDaemon = `sleep 600 >/dev/null 2>&1 & daemon=$!; trap 'kill $daemon' EXIT`
)

func manual(me string) map[string]shown {
	return map[string]shown{
		"demo":    {page: "README.md", with: "--watch", only: "^bin/sluice dev", ownDev: true, want: []string{fourHellos, `(?s)hello.*capacity: 0 CPU`}},
		"install": {page: "docs/install.md", with: "sluice version", ownDev: true, want: []string{fourHellos}},
		"curl":    {page: "docs/frameworks/http.md", with: "call Merge", needs: []string{"curl", "jq"}, want: []string{`"memMib": ?"128"`}},
		"grpcurl": {
			page: "docs/frameworks/http.md", with: "grpcurl", needs: []string{"grpcurl"},
			want: []string{`(?m)^sluice.v1.Backups$`, `(?m)^sluice.v1.Manager$`, "message AcquireRequest", `"admin": true`},
		},
		"api-examples": {
			page: "examples/api/README.md", with: "leases.sh", ownDev: true, needs: []string{"curl", "jq"},
			want: []string{"resized: 250 mCPU, 128 MiB", "(ended: RELEASED\n){2}"},
		},
		"gang": {
			page: "docs/running/commands.md", with: "--gang", dev: []string{"--agent-attributes", "rack:r2"}, needs: []string{"python3"},
			files: map[string]string{"train.py": `import os; print("on", os.environ["CUDA_VISIBLE_DEVICES"])`}, want: []string{`(\[\d\] on \d\n){8}`},
		},
		"detach": {
			page: "docs/running/batch.md", with: "sweep.py", needs: []string{"python3"}, after: "ls results/*/out | wc -l",
			files: map[string]string{"sweep.py": `open("out", "w"); print("swept")`}, want: []string{`\[99\] swept`, `(?m)^100$`},
		},
		"each-line": {
			page: "docs/running/batch.md", with: "--each-line rates.txt", needs: []string{"python3"}, want: []string{`(?m)^1 +0\.01 +failed +1 `},
			files: map[string]string{"rates.txt": "0.1\n0.01", "fit.py": `import sys; sys.exit(sys.argv[2] == "0.01")`},
		},
		"after": {
			page: "docs/running/batch.md", with: "--after-any $train", want: []string{`(?m)^prepare\n(train\n){4}report$`},
			before: `for step in prepare train report; do printf '#!/bin/sh\necho %s >>done\n' $step >$step; chmod +x $step; done`, after: "cat done",
		},
		"reshape": {page: "docs/frameworks/leases.md", with: "lease split", after: "sluice lease list -o json", want: []string{`"milli_cpu": ?2000`}},
		"pool": {
			page: "docs/frameworks/pools.md", with: "pool create", needs: []string{"python3"}, before: `cp "$CHECKOUT/worker/sluice_worker.py" .`,
			files: map[string]string{"app.py": "import sluice_worker\nsluice_worker.serve(lambda job: print(job.args))"},
			want:  []string{`\['some', 'arguments'\]`},
		},
		"delegate": {
			page: "docs/frameworks/leases.md", with: "lease delegate", before: aDaemon, fill: []string{"4242", "$daemon", "--to engine", "--to " + me},
			after: "cat delegation.json", want: []string{`"socket"`},
		},
		"tokens": {
			page: "docs/operating/security.md", with: "token revoke", fill: []string{"revoke ID", "revoke $(jq -r .token alice.json | cut -d_ -f2)"}, needs: []string{"jq"},
			after: "SLUICE_TOKEN_FILE=alice.json sluice status || echo refused", want: []string{"alice +eng", "(?m)^refused$"},
		},
		"flex": {page: "docs/operating/capacity.md", with: "flex up --profile", dev: []string{"--agent-attributes", "rack:r2"}, want: []string{"medium"}},
		"drain": {
			page: "docs/operating/capacity.md", with: "sluice drain", dev: []string{"--agents", "7"}, before: "sluice lease acquire --cpu 1 --node agent7",
			after: "sluice nodes", want: []string{"agent7.*drain"},
		},
		"backup": {
			page: "docs/operating/failover.md", with: "sluice backup", only: "^sluice backup FILE", after: "sluice restore --dir restored FILE; ls restored",
			want: []string{"sluice.db"},
		},
		"myriad": {
			page: "docs/operating/myriad.md", with: "config import", only: "config import", after: "cat sluice.yaml", want: []string{"master:"},
			before: `cp "$CHECKOUT/internal/serve/config/testdata/myriad.yml" myriad-config-default.yml`,
		},
	}
}

func TestTheManualsCommandsRun(t *testing.T) {
	needStandalone(t)
	for name, s := range manual(must(user.Current())(t).Username) {
		t.Run(name, func(t *testing.T) {
			parallel(t)
			needPrograms(t, s.needs...)
			dir := sharedDir(t)
			for name, text := range s.files {
				check(t, os.WriteFile(filepath.Join(dir, name), []byte(text+"\n"), 0o644))
			}
			argv := []string{"bash", "-euo", "pipefail", "-c", s.before + "\n" + s.script(t) + "\n" + s.after}
			if !s.ownDev {
				argv = slices.Concat([]string{binary, "dev", "--agent-resources", "cpus:16;mem:32768;gpus:8"}, s.dev, []string{"--"}, argv)
			}
			output, err := runAsReader(t, dir, nil, argv...)
			if err != nil {
				t.Fatalf("%s: %v from\n%s\n%s", s.page, err, argv[len(argv)-1], output)
			}
			wantOutput(t, output, s.want...)
		})
	}
}

func (s shown) script(t *testing.T) string {
	page := string(must(os.ReadFile(filepath.Join("..", s.page)))(t))
	for _, block := range regexp.MustCompile("(?ms)^```\\w*\n(.*?)^```").FindAllStringSubmatch(page, -1) {
		if !strings.Contains(block[1], s.with) {
			continue
		}
		picked := regexp.MustCompile(s.only)
		script := strings.Join(slices.DeleteFunc(strings.Split(block[1], "\n"), func(line string) bool { return !picked.MatchString(line) }), "\n")
		for pair := range slices.Chunk(s.fill, 2) {
			if !strings.Contains(script, pair[0]) {
				t.Fatalf("%s: the block with %q no longer has %q", s.page, s.with, pair[0])
			}
			script = strings.ReplaceAll(script, pair[0], pair[1])
		}
		return script
	}
	t.Fatalf("%s has no block with %q", s.page, s.with)
	return ""
}

func runAsReader(t *testing.T, dir string, env []string, argv ...string) (string, error) {
	ctx, cancel := context.WithTimeout(t.Context(), 2*patience)
	defer cancel()
	output, err := readerCommand(ctx, t, dir, env, argv...).CombinedOutput()
	return string(output), err
}

// readerCommand runs in a directory that looks like a checkout after `make build`, with sluice on the PATH.
func readerCommand(ctx context.Context, t *testing.T, dir string, env []string, argv ...string) *exec.Cmd {
	checkout, bin := must(filepath.Abs(".."))(t), filepath.Join(dir, "bin")
	check(t, os.Mkdir(bin, 0o755))
	check(t, os.Symlink(binary, filepath.Join(bin, "sluice")))
	check(t, os.Symlink(filepath.Join(checkout, "examples"), filepath.Join(dir, "examples")))
	command := exec.CommandContext(ctx, argv[0], argv[1:]...)
	// The system's Python comes first, since a version manager's is slow to start and needs the real HOME.
	command.Env = append([]string{"PATH=" + bin + ":/usr/bin:" + os.Getenv("PATH"), "HOME=" + dir, "CHECKOUT=" + checkout, "GORACE=atexit_sleep_ms=0"}, env...)
	command.Dir, command.WaitDelay, command.SysProcAttr = dir, patience, &syscall.SysProcAttr{Setpgid: true}
	command.Cancel = func() error { return syscall.Kill(-command.Process.Pid, syscall.SIGTERM) }
	return command
}

func wantOutput(t *testing.T, output string, patterns ...string) {
	t.Helper()
	for _, pattern := range patterns {
		if !regexp.MustCompile(pattern).MatchString(output) {
			t.Errorf("nothing matches %q in:\n%s", pattern, output)
		}
	}
}
