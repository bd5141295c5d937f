package node

import (
	"slices"
	"sync/atomic"
	"time"

	"github.com/hashicorp/raft"

	"github.com/lapse/lapse/internal/consensus/logstore"
)

// unappliedBytes bounds the committed entries that wait for the state machine.
// Raft holds them in memory, and bounds them only in number.
const unappliedBytes = 32 << 20

// stopwatch times a write to the disk while it is in progress, and adds up those that are over.
type stopwatch struct {
	started atomic.Pointer[time.Time]
	total   atomic.Int64
}

func (s *stopwatch) start() { s.started.Store(new(time.Now())) }

func (s *stopwatch) stop() { s.swap(nil) }

// lap notes that the write has got further, and times it anew.
func (s *stopwatch) lap() { s.swap(new(time.Now())) }

func (s *stopwatch) swap(next *time.Time) {
	if started := s.started.Swap(next); started != nil {
		s.total.Add(int64(time.Since(*started)))
	}
}

func (s *stopwatch) over(d time.Duration) bool {
	started := s.started.Load()
	return started != nil && time.Since(*started) > d
}

// stalled reports whether a write to the log or the state has hung. Raft would
// go on sending heartbeats, and so keep the lead from members that could work.
func (n *Node) stalled() bool {
	longest := 10 * n.config.ElectionTimeout
	return n.appending.over(longest) || n.applying.over(longest)
}

// Stalled implements cluster.Leader.
func (e *engine) Stalled() bool { return e.node.stalled() }

// pacedLog is the log as Raft sees it: timed, and held back for a slow state machine.
type pacedLog struct {
	*logstore.Store
	engine *engine
}

func (l pacedLog) StoreLogs(entries []*raft.Log) error {
	e := l.engine
	<-e.started
	for e.node.ctx.Err() == nil && e.raft.State() != raft.Shutdown &&
		l.Between(e.node.machine.Applied(), e.raft.CommitIndex()) > unappliedBytes {
		time.Sleep(time.Millisecond)
	}
	if err := l.AwaitDurable(entries[0].Index); err != nil {
		return err
	}
	e.node.appending.start()
	changesVoters := slices.ContainsFunc(entries, func(entry *raft.Log) bool { return entry.Type == raft.LogConfiguration })
	if e.raft.State() == raft.Leader && len(e.voters()) > 1 && !changesVoters {
		// Raft counts these as stored here. But it commits nothing without a
		// follower, and the transport holds their answers back until that is true.
		return l.Stage(entries, e.node.appending.stop)
	}
	defer e.node.appending.stop()
	return l.Store.StoreLogs(entries)
}

// AwaitDurable implements cluster.Leader.
func (e *engine) AwaitDurable(index uint64) error { return e.node.store.AwaitDurable(index) }
