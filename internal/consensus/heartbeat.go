package consensus

import (
	"time"

	"github.com/hashicorp/raft"
)

// A follower answers no heartbeat while it writes an append to its disk. Writing a large append can take longer
// than the leader's lease, and the leader would then step down. So for heartbeatGrace after a large append, the
// transport tells Raft that a late heartbeat has been answered. Only the lease relies on heartbeats. Reads do not,
// because Confirm asks the voters itself.
const (
	largeAppend    = 256 << 10
	heartbeatGrace = 2 * time.Second
)

// heartbeatCall is a heartbeat in flight. resp and err may be read once done is closed.
type heartbeatCall struct {
	term uint64
	done chan struct{}
	resp raft.AppendEntriesResponse
	err  error
}

func (f *follower) noteAppendSize(size uint64) {
	if size >= largeAppend {
		f.mu.Lock()
		defer f.mu.Unlock()
		f.largeAppendAt = time.Now()
	}
}

func (f *follower) hasRecentLargeAppend() bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	return time.Since(f.largeAppendAt) < heartbeatGrace
}

// heartbeat sends a heartbeat and waits for the response. It reports success without a response if the follower is
// slow to respond and has recently been sent a large append.
func (t *transport) heartbeat(f *follower, name raft.ServerAddress, req *raft.AppendEntriesRequest, resp *raft.AppendEntriesResponse) error {
	for b := t.startHeartbeat(f, name, *req); ; {
		select {
		case <-b.done:
			*resp = b.resp
			return b.err
		case <-time.After(appendRetryPause):
			if f.hasRecentLargeAppend() {
				*resp = raft.AppendEntriesResponse{Term: req.Term, Success: true}
				return nil
			}
		}
	}
}

// startHeartbeat sends a heartbeat and returns its call. If a heartbeat of the same term is still in flight, it
// returns that call instead.
func (t *transport) startHeartbeat(f *follower, name raft.ServerAddress, req raft.AppendEntriesRequest) *heartbeatCall {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.heartbeat != nil && f.heartbeat.term == req.Term {
		return f.heartbeat
	}
	b := &heartbeatCall{term: req.Term, done: make(chan struct{})}
	f.heartbeat = b
	// The goroutine ends when the call returns, which is at the latest when the transport is closed.
	go func() {
		defer close(b.done)
		b.err = t.call(func() error { return t.network.AppendEntries(f.id, target(f.id), &req, &b.resp) })
		f.mu.Lock()
		wasDown := f.down
		if f.down = b.err != nil; f.heartbeat == b {
			f.heartbeat = nil
		}
		f.mu.Unlock()
		switch {
		case t.ctx.Err() != nil:
		case b.err != nil && !wasDown:
			t.log.Warn("a follower is unreachable", "follower", string(name), "error", b.err)
		case b.err == nil && wasDown:
			t.log.Info("a follower is reachable again", "follower", string(name))
		}
	}()
	return b
}
