package consensus

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/raft"
)

// startConfirming returns the Leadership of n1, one of three voters, as it would be if n1 led. Each question to
// another voter arrives on the channel, and is answered with the term that the test sends back.
func startConfirming(t *testing.T) (*Leadership, <-chan chan<- uint64) {
	config := raft.DefaultConfig()
	config.LocalID, config.Logger = "n1", hclog.NewNullLogger()
	config.HeartbeatTimeout, config.ElectionTimeout = time.Hour, time.Hour // No election changes the term.
	store, snapshots := raft.NewInmemStore(), raft.NewInmemSnapshotStore()
	_, network := raft.NewInmemTransport("n1")
	voters := raft.Configuration{Servers: []raft.Server{{ID: "n1", Address: "n1"}, {ID: "n2", Address: "n2"}, {ID: "n3", Address: "n3"}}}
	must(t, raft.BootstrapCluster(config, store, store, snapshots, network, voters))
	lib, err := raft.NewRaft(config, &raft.MockFSM{}, store, store, snapshots, network)
	must(t, err)

	l, questions := NotRunning(), make(chan chan<- uint64, 16)
	l.Raft = &Raft{self: Member{ID: "n1"}, lib: lib, config: Config{
		AskTermTimeout: time.Hour,
		AskTerm: func(ctx context.Context, _ string) (uint64, error) {
			response := make(chan uint64, 1)
			questions <- response
			select {
			case term := <-response:
				return term, nil
			case <-ctx.Done():
				return 0, ctx.Err()
			}
		},
	}}
	l.OwnTerm, l.confirmer = lib.CurrentTerm(), newConfirmer(l)
	l.Go(l.confirmer.run)
	t.Cleanup(func() {
		l.end()
		l.tasks.Wait()
		must(t, lib.Shutdown().Error())
	})
	return l, questions
}

// The voters' answers to an earlier read are on their way when a later one arrives.
func TestAnswersFromBeforeAReadDoNotConfirmIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l, questions := startConfirming(t)
		read := func() chan error {
			done := make(chan error, 1)
			go func() { done <- l.Confirm(t.Context()) }()
			synctest.Wait()
			return done
		}
		earlier := read()
		first, second := <-questions, <-questions
		later := read()
		first <- l.OwnTerm
		second <- l.OwnTerm
		must(t, <-earlier)
		if synctest.Wait(); len(later) > 0 {
			t.Fatalf("a read gave %v, although no question that left after it arrived was answered", <-later)
		}
		(<-questions) <- l.OwnTerm
		must(t, <-later)
	})
}
