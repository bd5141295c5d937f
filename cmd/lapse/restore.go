package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"time"

	"filippo.io/age"
	"github.com/spf13/cobra"

	"github.com/lapse/lapse/fsm/apply"
	"github.com/lapse/lapse/internal/base/backup"
	"github.com/lapse/lapse/internal/offline"
)

func restoreCommand() *cobra.Command {
	o := newOfflineRun("restore FILE", "Make the data directory of a new cluster from a backup", "the directory to make, which may exist if it is empty",
		"encrypt the directory with the key in this file")
	o.Long = `Make a data directory from a backup in FILE or, for -, on standard input. lapse serve
starts it as a new cluster of one member, which others can join.

Deadlines stay as they were, so what has fallen due since the backup is swept at
the start, unless --paused is given.`
	o.Example = `  lapse restore monday.lapse --data /var/lib/lapse
  lapse serve --name n1 --data /var/lib/lapse`
	paused := o.Flags().Bool("paused", false, "pause the sweep of every collection, so that no due record is removed")
	var identityFile string
	o.Flags().Var(text("FILE")(&identityFile), "identity", "decrypt the backup with the age secret key in this file")
	return o.withAction(func(ctx context.Context, args []string) error {
		identities, err := readIdentities(identityFile)
		if err != nil {
			return fmt.Errorf("--identity: %w", err)
		}
		r, err := o.restore(ctx, args[0], identities, apply.Reseed{Now: time.Now(), Pause: *paused})
		switch {
		case err != nil:
			return fmt.Errorf("cannot restore %s: %w", args[0], err)
		case o.json:
			o.object(restoredJSON{o.dir, r.Backup.Cluster, timeJSON(r.Backup.Time), r.Backup.Revision, r.Revision, r.Collections, r.Records, r.Due, *paused, r.SuspendedTokens, r.PausedActions, r.Backup.TestClock})
		default:
			o.printRestored(r, *paused)
		}
		return nil
	})
}

// readIdentities reads an age identity file, unless path is empty.
func readIdentities(path string) ([]age.Identity, error) {
	if path == "" {
		return nil, nil
	}
	if backup.IsSecretKey(path) {
		return nil, errors.New("give the name of a file that holds the secret key, and not the key itself")
	}
	data, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	// The file is ASCII, so removing zero bytes also decodes UTF-16 that has no byte-order mark.
	identities, err := backup.ParseIdentities(strings.ReplaceAll(string(decodeText(data)), "\x00", ""))
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return identities, nil
}

func (o *offlineRun) restore(ctx context.Context, path string, identities []age.Identity, reseed apply.Reseed) (offline.Restored, error) {
	in, size := o.InOrStdin(), int64(unknownSize)
	if path != "-" {
		file, err := os.Open(path)
		if err != nil {
			return offline.Restored{}, errors.Unwrap(err)
		}
		defer func() { _ = file.Close() }() // It was only read.
		if info, err := file.Stat(); err == nil && info.Mode().IsRegular() {
			size = info.Size()
		}
		in = file
	}
	if onTerminal(in) {
		return offline.Restored{}, errors.New("it is a terminal; redirect the input, or name a file")
	}
	metered := &progressReader{ctx: ctx, in: in, progressBar: newProgressBar(o.errOut, "restoring", size)}
	defer metered.clear()
	plain, err := backup.Decrypt(metered, identities...)
	if err != nil {
		return offline.Restored{}, err
	}
	return offline.Restore(ctx, plain, o.dir, thisVersion().Version, reseed, o.key)
}

type restoredJSON struct {
	Dir             string  `json:"data"`
	ClusterID       string  `json:"backup_cluster_id"`
	Time            *string `json:"backup_time"`
	BackupRevision  uint64  `json:"backup_revision"`
	Revision        uint64  `json:"revision"`
	Collections     uint64  `json:"collections"`
	Records         uint64  `json:"records"`
	Due             uint64  `json:"due"`
	Paused          bool    `json:"paused"`
	SuspendedTokens int     `json:"suspended_tokens"`
	PausedActions   int     `json:"paused_actions,omitempty"`
	TestClock       bool    `json:"test_clock,omitempty"`
}

func (o *offlineRun) printRestored(r offline.Restored, paused bool) {
	due, sweep := "none", "running"
	if r.Due > 0 {
		due = records(r.Due)
		sweep = "removes them at the start; to keep them, restore into another directory with --paused"
	}
	if paused {
		sweep = "paused in every collection; see: lapse scan --include-expired, lapse rescue, lapse policy resume"
	}
	o.table([][]string{
		{"backup", fmt.Sprintf("cluster %s at revision %d, as of %s", printable(r.Backup.Cluster, ""), r.Backup.Revision, *timeJSON(r.Backup.Time))},
		{"collections", itoa(r.Collections)},
		{"records", itoa(r.Records)},
		{"fallen due since", due},
		{"sweep", sweep},
		{"revisions", "go on from " + itoa(r.Revision)},
	})
	o.explainSuspended(r.SuspendedTokens, r.PausedActions)
	flags := "--data " + quoted(o.dir)
	if o.key != nil {
		flags += " --data-key " + quoted(o.keyFile)
	}
	if r.Backup.TestClock {
		o.printf("\nThe backup has a test clock, which stands at the backup's time. Start it with: lapse serve --test-clock %s\n", flags)
		return
	}
	o.printf("\nStart it alone, and let others join it: lapse serve %s\n", flags)
}

func (o *offlineRun) explainSuspended(tokens, actions int) {
	if actions > 0 {
		o.printf("\nEvery action is paused (%d), since it would repeat events, and may delete objects that are in use; see: lapse action resume --help\n", actions)
	}
	if tokens > 0 {
		o.printf("\nEvery token but the root is suspended (%d), since it may have been revoked later; see: lapse token resume --help\n", tokens)
	}
}
