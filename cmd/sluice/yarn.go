package main

import (
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/sluice-scheduler/sluice/client"
	"github.com/sluice-scheduler/sluice/yarn/site"
)

func yarnCommand() *cobra.Command {
	var dir string
	env := clusterAction(&cobra.Command{
		Use:   "env [flags]",
		Short: "Write the files that Hadoop and Spark need, and print what to export",
		Long: `Write the files with which stock Hadoop and Spark clients reach this cluster as you, and print what to export.
The settings in your present HADOOP_CONF_DIR, such as those for HDFS, stay in force. YARN's ports are not encrypted.`,
		Example: `  eval "$(sluice yarn env)" && spark-submit --master yarn job.py`,
		Args:    takes(0, 0),
	}, func(in invocation, c *client.Client) error {
		access, err := c.YarnAccess(in.ctx)
		if err != nil {
			return err
		}
		if dir == "" {
			base, err := os.UserConfigDir()
			if err != nil {
				return fmt.Errorf("%w; name a directory with --dir", err)
			}
			dir = filepath.Join(base, "sluice", "yarn")
		}
		variables, err := site.Write(in.ctx, dir, access, os.Getenv)
		if err != nil {
			return err
		}
		if in.format == jsonFormat {
			return in.printJSON(variables)
		}
		for _, name := range slices.Sorted(maps.Keys(variables)) {
			if _, err := fmt.Fprintf(in.Stdout(), "export %s='%s'\n", name, strings.ReplaceAll(variables[name], "'", `'\''`)); err != nil {
				return err
			}
		}
		return nil
	})
	env.Flags().StringVar(&dir, "dir", "", "`DIR` for the files (default: sluice/yarn in your configuration directory)")
	cmd := group("yarn", "Use the cluster with Hadoop's and Spark's own clients")
	cmd.AddCommand(env)
	return cmd
}
