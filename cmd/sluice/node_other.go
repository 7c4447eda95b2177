//go:build !linux

package main

import (
	"errors"

	"github.com/spf13/cobra"
)

func nodeCommand() *cobra.Command {
	return &cobra.Command{
		Use:    "node",
		Hidden: true,
		RunE:   func(*cobra.Command, []string) error { return errors.New("a node manager runs only on Linux") },
	}
}
