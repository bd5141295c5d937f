package main

import (
	"testing"
	"time"

	"github.com/lapse/lapse/client"
)

func TestLedgerCatchesEachBrokenPromise(t *testing.T) {
	deadline := time.Unix(1000, 0)
	gone := func(key string, cause client.Cause, after time.Duration) removal {
		return removal{client.Event{Key: key, Cause: cause, ExpiresAt: deadline, Time: deadline.Add(after)}, deadline.Add(after)}
	}
	l := &removalCheck{
		expected: map[string]client.Cause{
			"fine": client.Expired, "lost": client.Expired, "twice": client.Expired, "early": client.Expired,
			"taken": client.Deleted, "renewed": "", "kept": "",
		},
		removals: []removal{
			gone("fine", client.Expired, 0), gone("twice", client.Expired, 0), gone("twice", client.Expired, 1),
			gone("early", client.Expired, -time.Millisecond), gone("taken", client.Expired, 0), gone("renewed", client.Expired, 0),
		},
	}
	if b := l.compare(); b.due != 4 || b.lost != 1 || b.doubled != 1 || b.early != 1 || b.mistaken != 2 {
		t.Fatalf("the balance is %+v", b)
	}
}
