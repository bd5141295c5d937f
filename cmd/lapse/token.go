package main

import (
	"cmp"
	"context"
	"errors"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/lapse/lapse/client"
)

func tokenCommand() *cobra.Command {
	return commandGroup("token", "Create, list, revoke or resume tokens", tokenCreateCommand(), tokenListCommand(), tokenRevokeCommand(), tokenResumeCommand())
}

func tokenCreateCommand() *cobra.Command {
	s := newSession("create [NAME]", "Make a token, and print it this once",
		"  lapse token create web --role write --collections sessions,'app.*' --ttl 90d > web.token")
	var grant client.Grant
	var role string
	flags := s.Flags()
	flags.Var(wordValue(&role, "ROLE"), "role", "read, write or admin")
	flags.Var(listValue(&grant.Collections, "COLL,COLL"), "collections", "only these; one that ends with * is a prefix (default: all)")
	flags.Var(durationValue(&grant.TTL), "ttl", "expire this long from now (default: never)")
	s.Args = cobra.MaximumNArgs(1)
	s.PreRunE = func(*cobra.Command, []string) error {
		// Refuse empty values. An unset shell variable must not make a token that covers every collection, or
		// never expires.
		switch {
		case role == "":
			return errors.New("a token needs a --role: read, write or admin")
		case flags.Changed("collections") && len(grant.Collections) == 0:
			return errors.New("--collections is empty; for all, leave it out")
		case flags.Changed("ttl") && grant.TTL <= 0:
			return errors.New("--ttl must be above zero; for a token that does not expire, leave it out")
		}
		return nil
	}
	return s.withConnectedAction(func(ctx context.Context, args []string) error {
		grant.Name, grant.Role = append(args, "")[0], client.Role(role)
		token, info, err := s.db.CreateToken(ctx, grant)
		// This is no error, because a collection's name may have a * in it.
		for _, name := range info.Collections {
			if strings.Contains(strings.TrimSuffix(name, "*"), "*") {
				s.remark("warning: in %q, a * that is not at the end is no wildcard, and matches only a * in a collection's name", name)
			}
		}
		out := newTokenJSON(info)
		out.Token, out.Secret = token, strings.TrimPrefix(token, info.ID+":")
		return s.result(err, out, "%s", token)
	})
}

type tokenJSON struct {
	ID          string      `json:"id"`
	Name        string      `json:"name"`
	Role        client.Role `json:"role"`
	Collections []string    `json:"collections"`
	CreatedAt   *string     `json:"created_at"`
	ExpiresAt   *string     `json:"expires_at"`
	Expired     bool        `json:"expired"`
	Suspended   bool        `json:"suspended"`
	Token       string      `json:"token,omitempty"`
	Secret      string      `json:"secret,omitempty"`
}

func newTokenJSON(t client.TokenInfo) tokenJSON {
	return tokenJSON{
		ID: t.ID, Name: t.Name, Role: t.Role, Collections: t.Collections, CreatedAt: timeJSON(t.CreatedAt), ExpiresAt: timeJSON(t.ExpiresAt), Expired: t.Expired,
		Suspended: t.Suspended,
	}
}

func tokenListCommand() *cobra.Command {
	s := newSession("list", "List the tokens, without their secrets", "")
	return s.withConnectedAction(func(ctx context.Context, _ []string) error {
		all, err := s.db.Tokens(ctx)
		rows := [][]string{{"ID", "NAME", "ROLE", "COLLECTIONS", "EXPIRES"}}
		for _, t := range all {
			if s.json {
				s.object(newTokenJSON(t))
			}
			expires := "never"
			if t.Expired {
				expires = "expired"
			} else if !t.ExpiresAt.IsZero() {
				expires = t.ExpiresAt.Format(time.RFC3339)
			}
			if t.Suspended {
				expires += " (suspended)"
			}
			rows = append(rows, []string{t.ID, quoted(t.Name), string(t.Role), cmp.Or(printable(strings.Join(t.Collections, ", "), ""), "(all)"), expires})
		}
		if err == nil && !s.json {
			s.table(rows)
		}
		return err
	})
}

func tokenRevokeCommand() *cobra.Command {
	s := newSession("revoke ID", "End a token, and the watches that were opened with it", "")
	return s.withConnectedAction(func(ctx context.Context, args []string) error {
		id, _, _ := strings.Cut(args[0], ":")
		err := s.db.RevokeToken(ctx, id)
		return s.result(err, map[string]string{"id": id}, "revoked %s", quoted(id))
	})
}

func tokenResumeCommand() *cobra.Command {
	s := newSession("resume ID", "Make a token work again that a restore or a recovery has suspended",
		"  lapse token list\n  lapse token revoke ID    # each that had been revoked since the backup\n  lapse token resume --all")
	all := s.Flags().Bool("all", false, "resume every token; give no ID")
	s.Args = func(command *cobra.Command, args []string) error {
		if !*all {
			return checkArgumentsByUsage(command, args)
		}
		if len(args) > 0 {
			return errors.New("give an ID or --all, not both")
		}
		return nil
	}
	return s.withConnectedAction(func(ctx context.Context, args []string) error {
		if *all {
			err := s.db.ResumeAllTokens(ctx)
			return s.result(err, map[string]bool{"all": true}, "resumed every token")
		}
		id, _, _ := strings.Cut(args[0], ":")
		err := s.db.ResumeToken(ctx, id)
		return s.result(err, map[string]string{"id": id}, "resumed %s", quoted(id))
	})
}
