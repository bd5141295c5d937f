package cluster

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

func (l *follower) noteAppendSize(size uint64) {
	if size >= largeAppend {
		l.mu.Lock()
		defer l.mu.Unlock()
		l.largeAppendAt = time.Now()
	}
}

func (l *follower) hasRecentLargeAppend() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return time.Since(l.largeAppendAt) < heartbeatGrace
}

func (t *Transport) heartbeat(l *follower, name raft.ServerAddress, req *raft.AppendEntriesRequest, resp *raft.AppendEntriesResponse) error {
	for b := t.startHeartbeat(l, name, *req); ; {
		select {
		case <-b.done:
			*resp = b.resp
			return b.err
		case <-time.After(appendRetryPause):
			if l.hasRecentLargeAppend() {
				*resp = raft.AppendEntriesResponse{Term: req.Term, Success: true}
				return nil
			}
		}
	}
}

// startHeartbeat sends a heartbeat, unless one of the same term is still on its way.
func (t *Transport) startHeartbeat(l *follower, name raft.ServerAddress, req raft.AppendEntriesRequest) *heartbeatCall {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.heartbeat != nil && l.heartbeat.term == req.Term {
		return l.heartbeat
	}
	b := &heartbeatCall{term: req.Term, done: make(chan struct{})}
	l.heartbeat = b
	// It ends with its call, and so at the latest with the Transport.
	go func() {
		defer close(b.done)
		b.err = t.call(func() error { return t.network.AppendEntries(l.id, target(l.id), &req, &b.resp) })
		l.mu.Lock()
		wasDown := l.down
		if l.down = b.err != nil; l.heartbeat == b {
			l.heartbeat = nil
		}
		l.mu.Unlock()
		switch {
		case t.ctx.Err() != nil:
		case b.err != nil && !wasDown:
			t.cluster.log.Warn("a follower is unreachable", "follower", string(name), "error", b.err)
		case b.err == nil && wasDown:
			t.cluster.log.Info("a follower is reachable again", "follower", string(name))
		}
	}()
	return b
}
