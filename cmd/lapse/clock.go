package main

import (
	"context"

	"github.com/spf13/cobra"
)

func clockCommand() *cobra.Command {
	return parent("clock", "Manage the cluster's clock", clockAcceptCommand(), clockResetCommand())
}

func clockAcceptCommand() *cobra.Command {
	s := newSession("accept", "Tell a lone node that the forward step of its clock was right", "")
	s.Long = `A node that is the only voter doubts a forward step of more than a minute, for five
minutes. This ends the doubt. Every record that is due by the new time is then removed.`
	return s.connected(func(ctx context.Context, _ []string) error {
		step, err := s.db.AcceptClock(ctx)
		message := "accepted a step of " + formatDuration(step)
		if step == 0 {
			message = "no step of the clock is in doubt; nothing was changed"
		}
		return s.result(err, map[string]int64{"step_ms": step.Milliseconds()}, "%s", message)
	})
}

func clockResetCommand() *cobra.Command {
	s := newSession("reset", "Lower the cluster's clock after the machines' clocks were set back", "")
	s.Long = `Sweep what is due, and lower the cluster's clock to the leader's wall clock.
A TTL keeps the time that it has left. An absolute deadline, or one in a field, stays as it is.`
	return s.connected(func(ctx context.Context, _ []string) error {
		by, err := s.db.ResetClock(ctx)
		message := "lowered the cluster's clock by " + formatDuration(by)
		if by == 0 {
			message = "the cluster's clock is not ahead; nothing was changed"
		}
		return s.result(err, map[string]int64{"lowered_by_ms": by.Milliseconds()}, "%s", message)
	})
}
