package main

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/spf13/cobra"
)

var manualPages = []string{"*.md", "docs/*.md", "docs/*/*.md", "examples/*/*.md"}

var (
	fencedBlock = regexp.MustCompile("(?ms)^ *```(\\w*)\n(.*?)^ *```")
	codeSpan    = regexp.MustCompile("`([^`]+)`")
	// commandStart matches the program where a shell would run it, and not a path, a user or a message of that name.
	commandStart = regexp.MustCompile(`(?:^|\$ |[(|;&] ?|-- |sudo (?:-u \S+ )?|exec |=\S+ )(?:\S*bin/|\./)?sluice +`)
	commandEnd   = regexp.MustCompile(`[)|;&<>#]| -- `)
	quoted       = regexp.MustCompile(`'[^']*'`)
	flagWord     = regexp.MustCompile(`^(--[a-z][\w-]*|-[a-zA-Z]\b)`)
	commandWord  = regexp.MustCompile(`^[a-z][a-z-]*$`)
)

// shownCommands returns the arguments of each `sluice` command in a page's code.
func shownCommands(page string) (commands []string) {
	var lines []string
	for _, block := range fencedBlock.FindAllStringSubmatch(page, -1) {
		if slices.Contains([]string{"", "sh", "bash", "console", "ini", "json"}, block[1]) {
			lines = append(lines, strings.Split(strings.ReplaceAll(block[2], "\\\n", " "), "\n")...)
		}
	}
	for _, span := range codeSpan.FindAllStringSubmatch(fencedBlock.ReplaceAllString(page, ""), -1) {
		lines = append(lines, strings.ReplaceAll(span[1], "\n", " "))
	}
	for _, line := range lines {
		line = quoted.ReplaceAllString(line, "TEXT")
		for _, start := range commandStart.FindAllStringIndex(line, -1) {
			commands = append(commands, commandEnd.Split(line[start[1]:], 2)[0])
		}
	}
	return commands
}

// tabledCommands returns the commands in tables headed "Command", which leave out the program's name.
func tabledCommands(page string) (commands []string) {
	for _, table := range regexp.MustCompile(`(?m)^\| Command \|.*\n(\|.*\n)+`).FindAllString(page, -1) {
		for row := range strings.Lines(strings.ReplaceAll(table, `\|`, " ")) {
			for _, span := range codeSpan.FindAllStringSubmatch(strings.Split(row, "|")[1], -1) {
				commands = append(commands, commandEnd.Split(span[1], 2)[0])
			}
		}
	}
	return commands
}

// checkCommand returns an error if the arguments name a command or a flag that there is not.
func checkCommand(arguments string) error {
	cmd, words := rootCommand(), strings.Fields(strings.NewReplacer("[", " ", "]", " ").Replace(arguments))
	cmd.InitDefaultHelpCmd()
	cmd.InitDefaultCompletionCmd()
	for ; len(words) > 0 && cmd.HasSubCommands() && commandWord.MatchString(words[0]); words = words[1:] {
		i := slices.IndexFunc(cmd.Commands(), func(c *cobra.Command) bool { return c.Name() == words[0] || c.HasAlias(words[0]) })
		if i < 0 {
			// A command that has others may still take arguments of its own.
			if err := cmd.ValidateArgs(words[:1]); err != nil {
				return err
			}
			break
		}
		cmd = cmd.Commands()[i]
	}
	cmd.InitDefaultHelpFlag()
	cmd.InitDefaultVersionFlag()
	for _, word := range words {
		flag := flagWord.FindString(word)
		name := strings.TrimLeft(flag, "-")
		if len(flag) == 2 && cmd.Flags().ShorthandLookup(name) == nil || len(flag) > 2 && cmd.Flags().Lookup(name) == nil {
			return fmt.Errorf("%s has no flag %s", cmd.CommandPath(), flag)
		}
	}
	return nil
}

func read(t *testing.T, path string) string {
	text, err := os.ReadFile(filepath.Join("../..", path))
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}

func TestTheManualShowsOnlyCommandsAndFlagsThatExist(t *testing.T) {
	for _, pattern := range manualPages {
		pages, _ := filepath.Glob("../../" + pattern)
		found := 0
		for _, path := range pages {
			path = strings.TrimPrefix(path, "../../")
			commands := shownCommands(read(t, path))
			if path == "docs/reference/cli.md" {
				commands = append(commands, tabledCommands(read(t, path))...)
			}
			for _, command := range commands {
				if err := checkCommand(command); err != nil {
					t.Errorf("%s: `sluice %s`: %v", path, command, err)
				}
			}
			found += len(commands)
		}
		if found == 0 {
			t.Errorf("no command was found in %s", pattern)
		}
	}
}

func TestWrongCommandsInAPageAreCaught(t *testing.T) {
	for page, want := range map[string]string{
		"Try `sluice statsu`.":                                      `unknown command "statsu"`,
		"Try `sluice lease\ngrab`.":                                 `unknown command "grab"`,
		"```sh\nid=$(sluice lease acquire --cpus 1)\n```":           "lease acquire has no flag --cpus",
		"```console\n$ bin/sluice dev -- sluice run \\\n  -z\n```":  "run has no flag -z",
		"```sh\nsudo sluice token alice --grop eng\n```":            "token has no flag --grop",
		"| Command | Does |\n|---|---|\n| `apps [--every]` | x |\n": "apps has no flag --every",
	} {
		var complaints []error
		for _, command := range append(shownCommands(page), tabledCommands(page)...) {
			complaints = append(complaints, checkCommand(command))
		}
		if !strings.Contains(fmt.Sprint(complaints), want) {
			t.Errorf("%q: got %v, want %s", page, complaints, want)
		}
	}
}

func TestTheManualShowsThePackagesUnit(t *testing.T) {
	if !strings.Contains(read(t, "docs/operating/mesos.md"), "```ini\n"+read(t, "packaging/sluice.service")+"```") {
		t.Error("the unit in docs/operating/mesos.md is not packaging/sluice.service")
	}
}
