package consensus

import (
	"time"

	"github.com/hashicorp/raft"
)

// A follower answers no heartbeat while it writes an append to its disk. For a
// large one that can outlast the leader's lease, and the leader would step
// down. So for a while after one, a late heartbeat is reported as answered.
// Nothing rests on that but the lease: reads ask the voters themselves.
const (
	largeAppend    = 256 << 10
	heartbeatGrace = 2 * time.Second
)

// heartbeatCall is one heartbeat on its way. The rest is set once done is closed.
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

// startHeartbeat sends a heartbeat, unless one of the same term is still on its way.
func (t *transport) startHeartbeat(f *follower, name raft.ServerAddress, req raft.AppendEntriesRequest) *heartbeatCall {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.heartbeat != nil && f.heartbeat.term == req.Term {
		return f.heartbeat
	}
	b := &heartbeatCall{term: req.Term, done: make(chan struct{})}
	f.heartbeat = b
	// It ends with its call, and so at the latest with the transport.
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
