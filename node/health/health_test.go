package health

import (
	"testing"
	"time"

	"github.com/lapse/lapse/fsm/query"
	"github.com/lapse/lapse/model/pb"
	"github.com/lapse/lapse/ttl"
)

func TestSummaryListsEveryProblemMostSeriousFirst(t *testing.T) {
	const now ttl.Time = 100_000
	busy := query.Summary{Settings: &pb.Collection{Name: "busy"}, Backlog: 7, BacklogSince: now - 1}
	paused := func(name string) query.Summary {
		return query.Summary{Settings: &pb.Collection{Name: name, Paused: true, SweepRate: 1}, Paced: true, Backlog: 10, Invalid: 1}
	}
	cascade := query.Summary{Settings: &pb.Collection{Name: "lines", SweepRate: 10}, Paced: true, Backlog: 51, BacklogSince: ttl.Never}
	confirmed := func(backlog uint64, age time.Duration, collections ...query.Summary) Evidence {
		return Evidence{Self: "n1", Confirmed: true, Now: now, Backlog: backlog, BacklogAge: age, Collections: collections}
	}
	for _, test := range []struct {
		evidence Evidence
		want     Expiry
	}{
		{confirmed(7, 0, busy), Expiry{KeepingUp, "working, with 7 due and being removed"}},
		{confirmed(0, 0, cascade), Expiry{RateLimited, "working, but a sweep rate holds back 51 due in lines"}},
		{confirmed(0, time.Minute, paused("a"), paused("b"), busy), Expiry{Behind,
			"working, but the sweeper is 1m0s behind, with 7 due; the sweep is paused in a and 1 more, with 20 due; " +
				"a rule cannot expire 2 with an invalid value, in a and 1 more (lapse policy invalid a)"}},
		// Its own backlog says nothing of a cluster whose other members serve.
		{Evidence{Self: "n1", BacklogAge: time.Minute, Voters: 1, VotersReached: 1, AnyServing: true},
			Expiry{Unknown, "unknown: n1 could not confirm with a leader that it is up to date; ask again, or ask another member"}},
	} {
		if got := Assess(test.evidence); got != test.want {
			t.Errorf("got %v, want %v", got, test.want)
		}
	}
}
