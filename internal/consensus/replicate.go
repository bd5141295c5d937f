package consensus

import (
	"math"
	"sync"
	"time"

	"github.com/hashicorp/raft"

	"github.com/lapse/lapse/internal/base/wait"
	"github.com/lapse/lapse/internal/consensus/logstore"
)

const (
	// appendBytes bounds the size of one append. A single entry that is larger is sent alone.
	appendBytes      = 2 << 20
	appendRetryPause = 25 * time.Millisecond
	// announcePause is how long a busy leader waits before it announces a commit. See announceCommit.
	announcePause = 2 * time.Millisecond
)

// follower is what the leader knows of one follower.
type follower struct {
	id   raft.ServerID
	wake chan struct{}

	mu        sync.Mutex
	down      bool           // the last heartbeat failed
	appends   int            // appends in progress
	heartbeat *heartbeatCall // the heartbeat in flight, if any
	// largeAppendAt is when the follower was last sent a large append.
	largeAppendAt time.Time
	// next is an append with no entries. It follows the last entry that the follower is known to have, and
	// carries the commit index that the follower was last told. The method announcement builds its request from
	// next.
	next raft.AppendEntriesRequest
	// committed is the last entry of committedTerm that the leader has applied.
	committed, committedTerm uint64
	// needs is the index of the entry that the follower's next append must follow, as of the term needsTerm. The
	// leader's log should keep that entry.
	needs, needsTerm uint64
}

func (t *transport) follower(id raft.ServerID) *follower {
	t.mu.Lock()
	defer t.mu.Unlock()
	f := t.followers[id]
	if f == nil {
		f = &follower{id: id, wake: make(chan struct{}, 1)}
		// The map is nil once the transport is closed. The follower is then not kept, and gets no announcer.
		if t.followers != nil {
			t.followers[id] = f
			t.tasks.Go(func() { t.runAnnouncer(f) })
		}
	}
	return f
}

func (f *follower) isUp() bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	return !f.down
}

func (f *follower) setNeeded(term, index uint64) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.needs, f.needsTerm = index, term
}

// oldestNeeded returns the oldest entry that any reachable follower needs in the given term, or math.MaxUint64 if
// no follower needs any.
func (t *transport) oldestNeeded(term uint64) uint64 {
	t.mu.Lock()
	defer t.mu.Unlock()
	first := uint64(math.MaxUint64)
	for id, f := range t.followers {
		f.mu.Lock()
		if !f.down && f.needsTerm == term && t.local.replicatesTo(term, string(id)) {
			first = min(first, f.needs)
		}
		f.mu.Unlock()
	}
	return first
}

// AppendEntries sends the entries in pieces of bounded size. It retries a piece that fails for as long as this
// member leads and the follower is a member. If Raft saw the failure, it would back off for up to ten seconds, and
// a follower that has returned would wait that long.
func (t *transport) AppendEntries(id raft.ServerID, name raft.ServerAddress, req *raft.AppendEntriesRequest, resp *raft.AppendEntriesResponse) error {
	f := t.follower(id)
	// Raft's heartbeat is an append that has no entries, no previous entry and no commit index.
	if req.PrevLogEntry == 0 && len(req.Entries) == 0 && req.LeaderCommitIndex == 0 {
		return t.heartbeat(f, name, req, resp)
	}
	f.addAppends(+1)
	defer f.addAppends(-1)
	for rest := *req; ; {
		piece, size := cutPiece(&rest)
		f.noteAppendSize(size)
		for {
			err := t.append(f, &piece, resp)
			if err == nil {
				break
			}
			if !t.awaitRetry(req.Term, id) {
				return err
			}
		}
		if !resp.Success || len(rest.Entries) == 0 {
			return nil
		}
	}
}

// cutPiece removes up to appendBytes of entries from the front of rest, and returns them as an append of their
// own.
func cutPiece(rest *raft.AppendEntriesRequest) (piece raft.AppendEntriesRequest, size uint64) {
	piece = *rest
	n := 0
	for _, entry := range rest.Entries {
		if size+logstore.Size(entry) > appendBytes && n > 0 {
			break
		}
		n, size = n+1, size+logstore.Size(entry)
		rest.PrevLogEntry, rest.PrevLogTerm = entry.Index, entry.Term
	}
	piece.Entries, rest.Entries = rest.Entries[:n], rest.Entries[n:]
	// A follower commits up to the lesser of this index and the end of its own log. Beyond this piece, that log
	// may still hold entries of a deposed leader, which must not commit.
	piece.LeaderCommitIndex = min(piece.LeaderCommitIndex, rest.PrevLogEntry)
	return piece, size
}

// append sends one append. It returns a successful response only once the leader's own copy of the entries is
// durable.
func (t *transport) append(f *follower, req *raft.AppendEntriesRequest, resp *raft.AppendEntriesResponse) error {
	if *resp = (raft.AppendEntriesResponse{}); t.local.stalled() {
		return errStalled
	}
	sent := req
	if t.cluster.Self().Format >= 2 {
		sent = split(req)
	}
	if err := t.network.AppendEntries(f.id, target(f.id), sent, resp); err != nil || !resp.Success {
		return err
	}
	next := *req
	if next.Entries = nil; len(req.Entries) > 0 {
		last := req.Entries[len(req.Entries)-1]
		next.PrevLogEntry, next.PrevLogTerm = last.Index, last.Term
		// Raft counts the leader's own copy as stored, but pacedLog may still be writing it. Raft must not see
		// this response, which could complete a majority, until that write is durable.
		if err := t.local.awaitDurable(last.Index); err != nil {
			return err
		}
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	if next.Term > f.next.Term || next.Term == f.next.Term && next.PrevLogEntry >= f.next.PrevLogEntry {
		f.next = next
		if next.Term != f.needsTerm || next.PrevLogEntry > f.needs {
			f.needs, f.needsTerm = next.PrevLogEntry, next.Term
		}
	}
	return nil
}

// awaitRetry pauses before a retry. It reports whether this member still leads in term, with id as a member.
func (t *transport) awaitRetry(term uint64, id raft.ServerID) bool {
	select {
	case <-time.After(appendRetryPause):
		return t.local.replicatesTo(term, string(id))
	case <-t.ctx.Done():
		return false
	}
}

// addAppends changes the count of appends in progress, and wakes runAnnouncer if an announcement is due.
func (f *follower) addAppends(change int) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.appends += change
	if _, due := f.announcement(); due {
		wait.Nudge(f.wake)
	}
}

// announceCommit tells the followers at once that an entry of the given term has committed. Raft leaves that to
// the next append, which an idle leader sends late, and a follower's watchers and readers would wait for it. If
// the leader is busy, the next append is about to be sent, so the announcement waits for announcePause first.
func (t *transport) announceCommit(term, index uint64, busy bool) {
	t.busy.Store(busy)
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, f := range t.followers {
		f.mu.Lock()
		f.committed, f.committedTerm = index, term
		f.mu.Unlock()
		// Adding 0 leaves the count of appends as it is, and wakes runAnnouncer if an announcement is due.
		f.addAppends(0)
	}
}

// announcement returns the empty append that would tell the follower of the latest commit, and reports whether it
// should be sent. The append is a copy of f.next with a higher commit index. It is sent only if f.next is of the same
// term as the committed entry, so it claims nothing new about the follower's log. The caller holds mu.
func (f *follower) announcement() (req raft.AppendEntriesRequest, due bool) {
	req = f.next
	req.LeaderCommitIndex = min(f.committed, req.PrevLogEntry)
	return req, f.appends == 0 && !f.down && req.Term == f.committedTerm && req.LeaderCommitIndex > f.next.LeaderCommitIndex
}

// runAnnouncer sends a follower its announcements of commits, until the transport is closed.
func (t *transport) runAnnouncer(f *follower) {
	for {
		select {
		case <-f.wake:
		case <-t.ctx.Done():
			return
		}
		if t.busy.Load() {
			wait.For(t.ctx, announcePause)
		}
		f.mu.Lock()
		req, due := f.announcement()
		f.mu.Unlock()
		if due {
			_ = t.append(f, &req, &raft.AppendEntriesResponse{}) // If this fails, Raft's next append carries the commit index.
		}
	}
}
