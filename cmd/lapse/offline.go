package main

import (
	"context"
	"errors"

	"github.com/spf13/cobra"

	"github.com/lapse/lapse/internal/base/datadir"
	"github.com/lapse/lapse/internal/base/encryption"
)

// offlineRun is one run of a command that works on a data directory, and needs no cluster.
type offlineRun struct {
	*cobra.Command
	printer
	dir, keyFile string
	// key is nil without --data-key.
	key *encryption.Key
}

func newOfflineRun(use, short, dirUsage, keyUsage string) *offlineRun {
	o := &offlineRun{Command: &cobra.Command{Use: use, Short: short, Args: checkArgumentsByUsage}}
	o.Flags().SortFlags = false
	o.Flags().Var(text("DIR")(&o.dir), "data", dirUsage+" (or LAPSE_DATA)")
	o.Flags().Var(text("FILE")(&o.keyFile), "data-key", keyUsage+" (or LAPSE_DATA_KEY)")
	return o
}

func (o *offlineRun) withAction(action func(ctx context.Context, args []string) error) *cobra.Command {
	o.Flags().BoolVar(&o.json, "json", false, "print one JSON object")
	o.RunE = func(command *cobra.Command, args []string) error {
		if err := fromEnvironment(o.Flags(), "data", "data-key"); err != nil {
			return err
		}
		if o.dir == "" {
			return errors.New("name the data directory with --data")
		}
		err := refuseEmpty(o.Flags(), "data-key")
		if o.keyFile != "" {
			o.key, err = datadir.ReadKey(o.dir, "--data-key", o.keyFile)
		}
		if err != nil {
			return fileError(err)
		}
		o.start(command.OutOrStdout(), command.ErrOrStderr())
		return errors.Join(fileError(action(command.Context(), args)), o.flush())
	}
	return o.Command
}
