package integration

import (
	"bufio"
	"context"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"
)

// A tutorial is a page whose `console` blocks are typed, in order, into one shell. Each command must print what the page shows.
// The first command starts that shell, and so ends with "-- bash". A block that follows "Save this as `NAME`:" is a file.

var (
	tutorialBlock = regexp.MustCompile("(?ms)(?:[Ss]ave this as `([^`]+)`:\n\n)?^```(\\w*)\n(.*?)^```")
	// typedCommand is a prompt's line with those that continue it.
	typedCommand = regexp.MustCompile(`(?m)^\$ ((?:.*\\\n)*.*)\n`)
	// looksOnly matches commands that change nothing, and so may be repeated until the cluster has caught up with the page.
	looksOnly = regexp.MustCompile(`^(sluice (status|nodes|apps|queues|why|copies|logs|usage|doctor|lease list)\b|cat |grep )`)
	// waitingNotice is what a command says once it has waited a second for its lease, as it may on a slow machine.
	waitingNotice = regexp.MustCompile(`(?m)^sluice: waiting: .*\n(sluice:   .*\n)*`)
	// varying is what differs from run to run in printed text, most specific first.
	varying = []string{
		`\.\.\.`, // The page leaves something out.
		`\d{4}-\d\d-\d\d`, `\d\d:\d\d:\d\d`, `127\.0\.0\.1:\d+`,
		`\b[a-z2-7]{14}\b`,                    // An id.
		`\b(?:\d+(?:\.\d+)?(?:ms|[dhms]))+\b`, // A span of time.
		`\s+`,
	}
	anyVarying = regexp.MustCompile("(" + strings.Join(varying, ")|(") + ")")
)

// patternOf returns what a command may print, given what the page shows.
func patternOf(shown string) *regexp.Regexp {
	shown = strings.TrimSpace(shown)
	pattern, done := `(?s)^\s*`, 0
	for _, match := range anyVarying.FindAllStringSubmatchIndex(shown, -1) {
		pattern += regexp.QuoteMeta(shown[done:match[0]])
		done = match[1]
		for kind, each := range varying {
			switch {
			case match[2+2*kind] < 0:
			case kind == 0:
				pattern += ".*"
			default:
				pattern += each
			}
		}
	}
	return regexp.MustCompile(pattern + regexp.QuoteMeta(shown[done:]) + `\s*$`)
}

// readerShell runs each command that it is sent, and answers with its output and its status. A NUL ends each of those.
const readerShell = `printf '\0'; status=0
while IFS= read -r -d '' typed; do (exit $status); eval "$typed" </dev/null 2>&1; status=$?; printf '\0%d\0' $status; done`

// typist types into a tutorial's shell.
type typist struct {
	t       *testing.T
	keys    io.Writer
	printed *bufio.Reader
}

func startTypist(t *testing.T, dir, first string) typist {
	launcher, isShell := strings.CutSuffix(first, "-- bash")
	if !isShell {
		t.Fatalf("a tutorial must begin by starting a shell, not with %q", first)
	}
	ctx, cancel := context.WithTimeout(context.Background(), 5*patience)
	shell := readerCommand(ctx, t, dir, goCaches(t), "bash", "-c", "exec "+launcher+`-- bash -c "$0"`, readerShell)
	keys, printed := must(shell.StdinPipe())(t), must(shell.StdoutPipe())(t)
	shell.Stderr = t.Output()
	check(t, shell.Start())
	t.Cleanup(func() {
		defer cancel()
		_ = keys.Close()
		if t.Failed() {
			cancel()
		}
		if err := shell.Wait(); err != nil && !t.Failed() {
			t.Errorf("the shell: %v", err)
		}
	})
	reader := typist{t, keys, bufio.NewReader(printed)}
	reader.next()
	return reader
}

// goCaches lets a reader with a new home directory compile Go without fetching anything, and reuse what `make build` compiled.
func goCaches(t *testing.T) []string {
	values := strings.Fields(outputOf(t, exec.Command("go", "env", "GOCACHE", "GOMODCACHE")))
	return []string{"GOCACHE=" + values[0], "GOMODCACHE=" + values[1], "GOPROXY=off", "GOFLAGS=-buildvcs=false -trimpath", "CGO_ENABLED=0"}
}

func (r typist) next() string {
	return strings.TrimSuffix(must(r.printed.ReadString(0))(r.t), "\x00")
}

// enter types a command, and checks what it prints. It may fail only if the page goes on to show its status.
func (r typist) enter(command, shown string, mayFail bool) {
	r.t.Helper()
	try := func() string {
		must(io.WriteString(r.keys, command+"\x00"))(r.t)
		output := waitingNotice.ReplaceAllString(r.next(), "")
		status := r.next()
		return unless(patternOf(shown).MatchString(output) && (status == "0" || mayFail),
			"$ %s\nexited with %s, and printed\n%s\nwhere the page has\n%s", command, status, output, shown)
	}
	if looksOnly.MatchString(command) {
		within(r.t, patience, 200*time.Millisecond, try)
	} else if complaint := try(); complaint != "" {
		r.t.Fatal(complaint)
	}
}

func followTutorial(t *testing.T, page string) {
	dir, typed := sharedDir(t), 0
	var reader typist
	for _, block := range tutorialBlock.FindAllStringSubmatch(string(must(os.ReadFile("../docs/"+page))(t)), -1) {
		file, language, text := block[1], block[2], block[3]
		if file != "" {
			check(t, os.MkdirAll(filepath.Dir(filepath.Join(dir, file)), 0o755))
			check(t, os.WriteFile(filepath.Join(dir, file), []byte(text), 0o644))
		}
		if language != "console" {
			continue
		}
		commands, outputs := typedCommand.FindAllStringSubmatch(text, -1), typedCommand.Split(text, -1)[1:]
		for i, command := range commands {
			switch {
			case typed == 0:
				reader = startTypist(t, dir, command[1])
			case command[1] != "exit":
				reader.enter(command[1], outputs[i], i+1 < len(commands) && commands[i+1][1] == "echo $?")
			}
			typed++
		}
	}
	if typed < 5 {
		t.Errorf("only %d commands were found", typed)
	}
}

func TestTheTutorialsPrintWhatTheyShow(t *testing.T) {
	needStandalone(t)
	for _, page := range []string{"running/tutorial.md", "operating/tutorial.md", "frameworks/tutorial.md", "concepts.md"} {
		t.Run(strings.TrimSuffix(strings.TrimSuffix(page, ".md"), "/tutorial"), func(t *testing.T) {
			parallel(t)
			followTutorial(t, page)
		})
	}
}

func TestOnlyIdsTimesAndSpacingMayDifferFromATutorial(t *testing.T) {
	const shown = "ID  STATE  TIME\nl4mejl7mm7yo3j.1.0  running  1.5s\n...\n2 CPU\n"
	for printed, want := range map[string]bool{
		"ID STATE TIME\nabcdefgh234567.1.0 running 1m20s\nmore\nlines\n2 CPU": true,
		"ID STATE TIME\nabcdefgh234567.1.0 waiting 1m20s\nmore\n2 CPU":        false,
		"ID STATE TIME\nabcdefgh234567.1.0 running 1m20s\nmore\n3 CPU":        false,
		"ID STATE TIME\nabcdefgh234567.1.0 running 1m20s\nmore\n2 CPU\nmore":  false,
	} {
		if patternOf(shown).MatchString(printed) != want {
			t.Errorf("%q: want %v", printed, want)
		}
	}
}
