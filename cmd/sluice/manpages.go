//go:build manpages

package main

import (
	"github.com/spf13/cobra"
	"github.com/spf13/cobra/doc"

	"github.com/sluice-scheduler/sluice/internal/version"
)

// The build tag keeps a Markdown renderer out of the program that ships.
func init() {
	buildTools = append(buildTools, &cobra.Command{
		Use: "manpages DIR", Hidden: true, Args: takes(1, 1),
		RunE: func(cmd *cobra.Command, args []string) error {
			cmd.Root().DisableAutoGenTag = true
			return doc.GenManTree(cmd.Root(), &doc.GenManHeader{Source: "Sluice " + version.String(), Manual: "Sluice Manual"}, args[0])
		},
	})
}
