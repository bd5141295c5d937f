package consensus

import (
	"runtime"
	"slices"
	"time"

	"github.com/hashicorp/raft"

	"github.com/lapse/lapse/internal/consensus/logstore"
)

// MaxUnappliedBytes bounds the committed entries that wait for the state machine.
// Raft holds them in memory, and bounds only their number.
const MaxUnappliedBytes = 32 << 20

// pacedLog wraps the log store's appends. It delays them while the state machine is far behind, times them, and
// lets a leader write its log while its followers write theirs.
type pacedLog struct {
	*logstore.Store
	raft *Raft
}

func (l pacedLog) StoreLogs(entries []*raft.Log) error {
	r := l.raft
	<-r.started
	for r.stopping.Err() == nil && r.lib.State() != raft.Shutdown &&
		l.Between(r.config.State.Applied(), r.CommitIndex()) > MaxUnappliedBytes {
		time.Sleep(time.Millisecond)
	}
	// Wait for the previous append, if Stage is still writing it in the background. Timers.Append, which
	// detects a hung disk, can time only one append at once.
	if err := l.AwaitDurable(entries[0].Index); err != nil {
		return err
	}
	timer := &r.config.Timers.Append
	timer.start()
	changesVoters := slices.ContainsFunc(entries, func(entry *raft.Log) bool { return entry.Type == raft.LogConfiguration })
	if r.lib.State() == raft.Leader && len(r.Voters()) > 1 && !changesVoters {
		// Stage returns before the entries are durable, and Raft then counts the leader as having stored them.
		// That is safe because Raft cannot commit them without a follower, and transport.append holds back
		// every follower's response until the leader's write is durable.
		return l.Stage(entries, timer.stop)
	}
	defer timer.stop()
	return l.Store.StoreLogs(entries)
}

// failStopStore is the store that Raft is given. Raft panics if it cannot save a term or read a committed entry,
// and it would be unsafe to report success instead. So after such a failure the calling goroutine exits, and
// never returns to Raft. The log store has recorded the failure, and the member stops with that error.
type failStopStore struct{ pacedLog }

func (s failStopStore) SetUint64(key []byte, value uint64) error {
	err := s.pacedLog.SetUint64(key, value)
	s.exitIfFailed(err)
	return err
}

func (s failStopStore) GetLog(index uint64, into *raft.Log) error {
	err := s.pacedLog.GetLog(index, into)
	s.exitIfFailed(err)
	return err
}

func (s failStopStore) exitIfFailed(err error) {
	if err != nil && s.Err() != nil {
		runtime.Goexit()
	}
}
