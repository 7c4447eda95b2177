package main

import (
	"errors"
	"fmt"
	"os"

	"github.com/spf13/cobra"

	"github.com/sluice-scheduler/sluice/client"
	"github.com/sluice-scheduler/sluice/internal/zookeeper"
)

func tokenCommand() *cobra.Command {
	var spec client.TokenSpec
	var out string
	cmd := clusterAction(&cobra.Command{
		Use:   "token [flags] USER",
		Short: "Issue the file that lets a user call the cluster (administrators only)",
		Args:  takes(1, 1),
	}, func(in invocation, c *client.Client) error {
		spec.User = in.args[0]
		issued, info, err := c.IssueToken(in.ctx, spec)
		if err != nil {
			return err
		}
		if out == "" {
			return in.printJSON(issued)
		}
		if err := issued.Save(out); err != nil {
			_ = c.RevokeToken(in.ctx, info.GetId()) // Nobody has it, so it would only clutter the list.
			return fmt.Errorf("cannot write %s: %w", out, err)
		}
		view := viewToken(info)
		return in.print(view, view.header(), view.row())
	})
	flags := cmd.Flags()
	flags.StringSliceVar(&spec.Groups, "group", nil, "a group that the user is in (repeatable)")
	flags.BoolVar(&spec.Admin, "admin", false, "make the user an administrator")
	flags.Var(spanValue(&spec.TTL), "ttl", "how long the token works (default 90d)")
	flags.StringVar(&out, "out", "", "write the file here, for its owner's eyes only, instead of printing it")
	cmd.AddCommand(tokenListCommand(), tokenRevokeCommand())
	return cmd
}

func tokenListCommand() *cobra.Command {
	return clusterAction(&cobra.Command{
		Use:   "list",
		Short: "List the issued tokens",
		Args:  takes(0, 0),
	}, func(in invocation, c *client.Client) error {
		tokens, err := c.Tokens(in.ctx)
		if err != nil {
			return err
		}
		return printList(in, tokens, viewToken)
	})
}

func tokenRevokeCommand() *cobra.Command {
	return clusterAction(&cobra.Command{
		Use:   "revoke ID",
		Short: "Stop a token from working",
		Args:  takes(1, 1),
	}, func(in invocation, c *client.Client) error {
		return c.RevokeToken(in.ctx, in.args[0])
	})
}

func loginCommand() *cobra.Command {
	return localAction(&cobra.Command{
		Use:   "login FILE|-",
		Short: "Check a file that `sluice token` issued, and use it from now on",
		Args:  takes(1, 1),
	}, login)
}

func login(in invocation) error {
	config, err := readIssued(in.args[0])
	if err != nil {
		return err
	}
	c, err := client.New(config)
	if err != nil {
		return err
	}
	status, err := c.Status(in.ctx)
	if err != nil {
		return err
	}
	path, err := client.LoginConfigPath()
	if err != nil {
		return err
	}
	if err := config.Save(path); err != nil {
		return err
	}
	if os.Getenv("SLUICE_ADDR") != "" || os.Getenv("SLUICE_TOKEN_FILE") != "" {
		in.Sayf("SLUICE_ADDR and SLUICE_TOKEN_FILE come first: unset them to use this login")
	}
	address := zookeeper.Redact(config.Addr)
	return in.print(
		map[string]any{"address": address, "user": status.GetUser(), "admin": status.GetAdmin(), "file": path},
		[]string{fmt.Sprintf("Logged in to %s as %s", address, viewStatus(status).caller())},
	)
}

func readIssued(path string) (config client.Config, err error) {
	if path == "-" {
		config, err = client.ReadConfig(os.Stdin)
	} else {
		config, err = client.LoadConfig(path)
	}
	if err == nil && config.Addr == "" {
		err = errors.New("that is a bare token, with no address: give the whole file that `sluice token` issued")
	}
	return config, err
}
