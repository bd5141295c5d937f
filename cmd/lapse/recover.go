package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/lapse/lapse/internal/offline"
)

func recoverCommand() *cobra.Command {
	o := newOfflineRun("recover", "Make a new cluster from a survivor, after a majority is lost for good", "the survivor's data directory",
		"the key's file, if the directory is encrypted")
	o.Long = `Make a stopped member the one member of a new cluster, with all that it holds.
Use it only if a majority of the voters will not come back: writes that only
they held are lost.

Of several survivors, recover the one whose --dry-run shows the highest term, and
then the highest entry. The others join it with empty directories.`
	o.Example = `  lapse recover --data /var/lib/lapse --dry-run
  lapse recover --data /var/lib/lapse --yes`
	dryRun := o.Flags().Bool("dry-run", false, "say what the survivor holds, and change nothing")
	yes := o.Flags().Bool("yes", false, "go ahead")
	o.PreRunE = func(*cobra.Command, []string) error { return atMostOne(o.Flags(), "dry-run", "yes") }
	return o.withAction(func(ctx context.Context, _ []string) (err error) {
		survivor, err := offline.Examine(o.dir, thisVersion().Version, o.key)
		if err != nil {
			return err
		}
		defer func() { err = errors.Join(err, survivor.Close()) }()
		if !*yes {
			if o.printRecovery(survivor.Inventory, nil); !*dryRun {
				return errors.New("nothing was changed; stop every other member of the old cluster, and go ahead with --yes")
			}
			return nil
		}
		r, err := survivor.Recover(ctx, time.Now())
		if err != nil {
			return fmt.Errorf("the recovery has not finished: %w; run it again", err)
		}
		o.printRecovery(survivor.Inventory, &r)
		return nil
	})
}

type recoveryJSON struct {
	Recovered       bool     `json:"recovered"`
	Member          string   `json:"member"`
	OldClusterID    string   `json:"old_cluster_id"`
	Others          []string `json:"other_members"`
	HasLog          bool     `json:"has_log"`
	Term            uint64   `json:"last_term"`
	Index           uint64   `json:"last_index"`
	Time            *string  `json:"last_time"`
	Unapplied       uint64   `json:"unapplied_entries"`
	ClusterID       string   `json:"cluster_id,omitempty"`
	LastRevision    *uint64  `json:"last_revision,omitempty"`
	Revision        uint64   `json:"revision,omitempty"`
	SuspendedTokens int      `json:"suspended_tokens,omitempty"`
	PausedActions   int      `json:"paused_actions,omitempty"`
}

// printRecovery prints what a survivor holds and, unless r is nil, what has been made of it.
func (o *offlineRun) printRecovery(f offline.Inventory, r *offline.Recovered) {
	at := timeJSON(f.Time)
	if o.json {
		out := recoveryJSON{
			Member: f.Member, OldClusterID: f.Cluster, Others: append([]string{}, f.Others...), HasLog: f.HasLog,
			Term: f.Term, Index: f.Index, Time: at, Unapplied: f.Unapplied,
		}
		if r != nil {
			out.Recovered, out.ClusterID, out.LastRevision, out.Revision = true, r.Cluster, &r.LastRevision, r.Revision
			out.SuspendedTokens, out.PausedActions = r.SuspendedTokens, r.PausedActions
		}
		o.object(out)
		return
	}
	log, kept := fmt.Sprintf("ends in term %d, at entry %d", f.Term, f.Index), "nothing uncommitted: the log holds no entry beyond the state"
	if !f.HasLog {
		log, kept = fmt.Sprintf("is missing; the state ends at entry %d", f.Index), "nothing uncommitted"
	}
	if f.Unapplied > 0 {
		kept = fmt.Sprintf("writes that were never acknowledged, in the last of the log entries beyond the state (%d)", f.Unapplied)
	}
	rows := [][]string{
		{"survivor", printable(f.Member+", of cluster "+f.Cluster, "")},
		{"other members", printable(cmp.Or(strings.Join(f.Others, ", "), "none known"), "")},
		{"log", log},
		{"may be lost", "writes, deletes and renewals that were acknowledged after " + *at},
		{"may be kept", kept},
	}
	if r == nil {
		o.table(rows)
		return
	}
	o.table(append(rows, []string{"new cluster", r.Cluster}, []string{"revisions", fmt.Sprintf("kept up to %d, and go on from %d", r.LastRevision, r.Revision)}))
	o.explainSuspended(r.SuspendedTokens, r.PausedActions)
	o.printf("\nStart %s as before. The others join it with empty directories.\n", printable(f.Member, ""))
}
