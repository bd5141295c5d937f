package main

import (
	"errors"
	"fmt"

	"github.com/lapse/lapse/testkit/sample"
)

func (s *scenario) report() error {
	fmt.Printf("\n%-16s %8s %8s %14s   %s\n", "", "written", "to expire", "expiry events", "from deadline to event: median, p99, most")
	var total comparison
	for _, l := range s.removalChecks() {
		b := l.compare()
		fmt.Printf("%-16s %8d %9d %14d   %.1f ms, %.1f ms, %.1f ms\n", l.Name(), len(l.expected), b.due, b.expired,
			sample.Millis(b.lags.Percentile(50)), sample.Millis(b.lags.Percentile(99)), sample.Millis(b.lags.Percentile(100)))
		total.lost, total.doubled = total.lost+b.lost, total.doubled+b.doubled
		total.mistaken, total.early = total.mistaken+b.mistaken, total.early+b.early
	}
	bySuccessor := 0
	for _, r := range s.exports.removals {
		if r.Time.After(s.killedAt) {
			bySuccessor++
		}
	}
	fmt.Println("\nThe codes expired before the kill. The lag of the others includes the failover and the backlog.")
	fmt.Printf("Failover, from the kill to the next acknowledged write: %.0f ms\n\n", sample.Millis(s.failover))

	broken := false
	promise := func(kept bool, format string, args ...any) {
		verdict := "ok    "
		if !kept {
			verdict, broken = "BROKEN", true
		}
		fmt.Println(verdict, fmt.Sprintf(format, args...))
	}
	promise(bySuccessor > 0, "mid-sweep: %d of the export requests were left for the next leader", bySuccessor)
	promise(s.lateReads == 0, "never late: %d of %d reads after the deadline showed a record", s.lateReads, s.reads)
	promise(total.early == 0 && s.liveSessions == sessionCount/2,
		"never early: %d records went before their deadline, and %d of %d renewed sessions live", total.early, s.liveSessions, sessionCount/2)
	promise(total.lost+total.doubled+total.mistaken == 0,
		"exactly one event: %d lost, %d doubled, %d with the wrong cause", total.lost, total.doubled, total.mistaken)
	promise(s.verification.Complete() && !s.verification.Differs(),
		"replicated: the states of %d members were compared at log index %d", len(s.verification.Audits), s.verification.Index)
	if broken {
		return errors.New("a promise broke")
	}
	return nil
}
