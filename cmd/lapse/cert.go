package main

import (
	"errors"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/lapse/lapse/internal/base/certs"
)

func certCommand() *cobra.Command {
	var hosts []string
	life := 365 * day
	command := &cobra.Command{
		Use: "cert [DIR]", Short: "Make or renew the certificates, cluster key and root token of a cluster", Args: cobra.MaximumNArgs(1),
		Long: `Make a working set in DIR, or ./certs: an authority, a certificate for every
member, a cluster key and a root token. Run again, it renews the certificate and
keeps the rest. Running members take up a new one by themselves.`,
		Example: "  lapse cert certs --hosts db1.example.com,db2.example.com,10.0.0.3\n  lapse serve --certs certs",
		RunE: func(command *cobra.Command, args []string) error {
			dir := append(args, "certs")[0]
			if life <= 0 {
				return errors.New("--valid-for must be above zero")
			}
			made, err := certs.Make(dir, hosts, life)
			if err != nil {
				return exitError{exitUsage, err}
			}
			var p printer
			p.start(command.OutOrStdout(), command.ErrOrStderr())
			p.printCertificate(dir, made)
			return p.flush()
		},
	}
	command.Flags().Var(listValue(&hosts, "HOST,HOST"), "hosts", "the names and IP addresses by which clients reach the members, beside loopback")
	command.Flags().Var(durationValue(&life), "valid-for", "how long the members' certificate lasts")
	return command
}

func (p *printer) printCertificate(dir string, made certs.Made) {
	verb := "made"
	if made.Renewed {
		verb = "renewed"
	}
	p.printf("%s a certificate in %s for %s, until %s\n\n", verb, quoted(dir), strings.Join(made.Hosts, ", "), made.Expiry.UTC().Format(time.DateOnly))
	p.table([][]string{
		{"ca.crt", "for clients (--ca) and members"},
		{"tls.crt, tls.key, cluster.key", "for members, in the directory given to serve --certs"},
		{"root.token", "may do anything (--token-file); make others with: lapse token create"},
		{"ca.key", "only renews; keep it away from the members"},
	})
	if made.Renewed && made.NewKey {
		p.printf("\ncluster.key and root.token are new. Give them out only to replace the key, and then restart every member together.\n")
	}
}
