package disk

import (
	"testing"
	"time"

	"github.com/lapse/lapse/fsm"
	"github.com/lapse/lapse/internal/consensus"
)

func TestWhatAppliesDuringAFlushCountsTowardsTheNext(t *testing.T) {
	must := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	machine, err := fsm.Open(fsm.Options{Dir: t.TempDir()})
	must(err)
	defer func() { must(machine.Close()) }()
	must(machine.Skip(1)) // This gives the flush something to write.
	timers := &consensus.DiskTimers{}
	k, before := &Keeper{config: Config{Timers: timers}, machine: machine}, machine.Flushes()
	flushes := before
	timers.Apply.Total.Add(int64(replayBudget))
	if must(k.boundReplay(&flushes)); machine.Flushes() == before {
		t.Fatal("the state was not flushed")
	}
	timers.Apply.Total.Add(int64(replayBudget / 2))
	must(k.boundReplay(&flushes))
	if counted := time.Duration(timers.Apply.Total.Load()); counted != replayBudget/2 {
		t.Errorf("%v count, want %v", counted, replayBudget/2)
	}
}
