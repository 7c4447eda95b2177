//go:build manpages

package main

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/sluice-scheduler/sluice/internal/version"
)

// Cobra's own generator would show a flag's default where the name of its value belongs, and read help as Markdown.
func init() {
	buildTools = append(buildTools, &cobra.Command{
		Use: "manpages DIR", Hidden: true, Args: takes(1, 1),
		RunE: func(cmd *cobra.Command, args []string) error { return writeManPages(cmd.Root(), args[0]) },
	})
}

func writeManPages(cmd *cobra.Command, dir string) error {
	children := slices.DeleteFunc(slices.Clone(cmd.Commands()), func(c *cobra.Command) bool { return !c.IsAvailableCommand() })
	for _, child := range children {
		if err := writeManPages(child, dir); err != nil {
			return err
		}
	}
	return os.WriteFile(filepath.Join(dir, manName(cmd)+".1"), []byte(manPage(cmd, children)), 0o644)
}

func manName(cmd *cobra.Command) string { return strings.ReplaceAll(cmd.CommandPath(), " ", "-") }

// flagLine splits a line of --help into the flag with its value, and its meaning with its default.
var flagLine = regexp.MustCompile(`(?s)^ *(.*?) {2,}(.*)\n$`)

func manPage(cmd *cobra.Command, children []*cobra.Command) string {
	var page strings.Builder
	put := func(format string, texts ...string) {
		escaped := make([]any, len(texts))
		for i, text := range texts {
			escaped[i] = roff(text)
		}
		fmt.Fprintf(&page, format+"\n", escaped...)
	}
	put(`.TH %s 1 "" "Sluice %s" "Sluice Manual"`, strings.ToUpper(manName(cmd)), version.String())
	put(".nh\n.ad l\n.SH NAME\n%s \\- %s\n.SH SYNOPSIS\n\\fB%s\\fR", manName(cmd), cmd.Short, cmd.UseLine())
	if cmd.Long != "" {
		put(".SH DESCRIPTION\n%s", strings.TrimSpace(cmd.Long))
	}
	if len(children) > 0 {
		put(".SH COMMANDS")
	}
	for _, child := range children {
		put(".TP\n\\fB%s\\fR(1)\n%s", manName(child), child.Short)
	}
	cmd.InitDefaultHelpFlag()
	put(".SH OPTIONS")
	cmd.Flags().VisitAll(func(flag *pflag.Flag) {
		var alone pflag.FlagSet
		alone.AddFlag(flag)
		if parts := flagLine.FindStringSubmatch(alone.FlagUsages()); parts != nil {
			put(".TP\n\\fB%s\\fR\n%s", parts[1], parts[2])
		}
	})
	if cmd.Example != "" {
		put(".SH EXAMPLES\n.nf\n%s\n.fi", cmd.Example)
	}
	if cmd.HasParent() {
		put(".SH SEE ALSO\n\\fB%s\\fR(1)", manName(cmd.Parent()))
	} else {
		put(".SH SEE ALSO\nThe manual, in %s.", "/usr/share/doc/sluice")
	}
	return page.String()
}

var roff = strings.NewReplacer(`\`, `\e`, "-", `\-`, "'", `\(aq`, "`", `\(ga`, "~", `\(ti`, "^", `\(ha`, "\n.", "\n\\&.").Replace
