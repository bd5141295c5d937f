package proposer

import (
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/lapse/lapse/model/limit"
	"github.com/lapse/lapse/model/pb"
)

func TestSmallWritesAndTheSweepGoFirstAndLargeOnesAreNotStarved(t *testing.T) {
	p := &Proposer{work: make(chan struct{}, 1)}
	names := map[*Proposal]string{}
	add := func(name string, size int, rank Priority) {
		next := &Proposal{command: &pb.Command{}, size: size, rank: rank}
		p.queue, p.bytes, names[next] = append(p.queue, next), p.bytes+size, name
	}
	expect := func(want string) {
		t.Helper()
		var got []string
		for _, one := range p.take(false) {
			got = append(got, names[one])
		}
		if fmt.Sprint(got) != want {
			t.Fatalf("the entry has %v, want %s", got, want)
		}
	}
	add("large1", 4<<20, Ordinary)
	add("large2", 4<<20, Ordinary)
	add("small1", 100, Ordinary)
	add("sweep1", 100, Urgent)
	expect("[sweep1 small1]")
	add("small2", 100, Ordinary)
	expect("[small2 large1]")
	add("small3", 100, Ordinary)
	expect("[small3]")
	expect("[large2]")
	add("medium1", 600<<10, Ordinary)
	add("medium2", 600<<10, Ordinary)
	add("small4", 100, Ordinary)
	expect("[small4 medium1]")
	if expect("[medium2]"); p.bytes != 0 {
		t.Errorf("%d bytes are still counted", p.bytes)
	}
}

func TestLargeWritesPauseAfterASlowEntryOnlyBesideSmallRequests(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := &Proposer{work: make(chan struct{}, 1)}
		large, small := &Proposal{command: &pb.Command{}, size: limit.Body}, &Proposal{command: &pb.Command{}, size: 100}
		p.queue = []*Proposal{large}
		if p.pauseLargeWrites([]*Proposal{large}, time.Second); len(p.take(false)) != 1 {
			t.Fatal("a large write rests for nobody's sake")
		}
		began := time.Now()
		p.readAt.Store(began.UnixNano())
		p.pauseLargeWrites([]*Proposal{large}, quickEntry+10*time.Millisecond)
		p.queue = []*Proposal{large, small}
		if taken := p.take(false); len(taken) != 1 || taken[0] != small {
			t.Fatalf("during a rest the entry has %d writes", len(taken))
		}
		if <-p.work; time.Since(began) != pauseFactor*10*time.Millisecond || len(p.take(false)) != 1 {
			t.Errorf("the rest took %v, and %d writes are left", time.Since(began), len(p.queue))
		}
	})
}

func TestSlowEntriesLengthenAPauseOnlyUpToItsLimit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := &Proposer{work: make(chan struct{}, 1)}
		large, small := &Proposal{command: &pb.Command{}, size: limit.Body}, &Proposal{command: &pb.Command{}, size: 100}
		began := time.Now()
		p.readAt.Store(began.UnixNano())
		p.pauseLargeWrites([]*Proposal{large}, quickEntry)
		for p.queue = []*Proposal{large}; len(p.queue) > 0; p.take(false) {
			time.Sleep(2 * quickEntry)
			p.pauseLargeWrites([]*Proposal{small}, 2*quickEntry)
		}
		if rested := time.Since(began); rested < maxPause || rested > maxPause+2*quickEntry {
			t.Errorf("a large write rested for %v", rested)
		}
	})
}
