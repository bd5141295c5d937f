package main

import (
	"context"

	"github.com/spf13/cobra"
)

func clockCommand() *cobra.Command {
	s := newSession("reset", "Lower the cluster's clock after the machines' clocks were set back", "")
	s.Long = `Sweep what is due, and lower the cluster's clock to the leader's wall clock.
Deadlines stay as they are, so live records last longer by as much as it is lowered.`
	return parent("clock", "Manage the cluster's clock", s.connected(func(ctx context.Context, _ []string) error {
		by, err := s.db.ResetClock(ctx)
		switch {
		case err != nil:
		case s.json:
			s.object(map[string]int64{"lowered_by_ms": by.Milliseconds()})
		case by == 0:
			s.printf("the cluster's clock is not ahead; nothing was changed\n")
		default:
			s.printf("lowered the cluster's clock by %s\n", formatDuration(by))
		}
		return err
	}))
}
