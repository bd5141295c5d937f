package redis

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/lapse/lapse/internal/base/wait"
	"github.com/lapse/lapse/rpc/redis/batch"
	"github.com/lapse/lapse/rpc/redis/command"
	"github.com/lapse/lapse/rpc/redis/keyspace"
	"github.com/lapse/lapse/rpc/redis/resp"
)

// recheckEvery is how often the first client that is blocked on a key tries again without an event. The feed may be off,
// and a member that has lost its leader has to tell its clients.
const recheckEvery = time.Second

// blockedClients has the clients of one member that wait in BLPOP and its kind. An event for a key wakes only the client that
// has waited longest for it, and that wakes the next when it leaves.
type blockedClients struct {
	mu    sync.Mutex
	byKey map[keyspace.Key][]*blockedClient
}

type blockedClient struct {
	keys  []keyspace.Key
	woken chan struct{}
}

func (b *blockedClients) add(keys []keyspace.Key) *blockedClient {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.byKey == nil {
		b.byKey = map[keyspace.Key][]*blockedClient{}
	}
	client := &blockedClient{keys: keys, woken: make(chan struct{}, 1)}
	for _, key := range keys {
		b.byKey[key] = append(b.byKey[key], client)
	}
	return client
}

func (b *blockedClients) remove(client *blockedClient) {
	b.mu.Lock()
	defer b.mu.Unlock()
	for _, key := range client.keys {
		wasFirst := b.isFirstFor(key, client)
		waiting := slices.DeleteFunc(b.byKey[key], func(other *blockedClient) bool { return other == client })
		if b.byKey[key] = waiting; len(waiting) == 0 {
			delete(b.byKey, key)
		} else if wasFirst {
			wait.Nudge(waiting[0].woken)
		}
	}
}

// isFirstFor reports whether a client has waited longest for a key. The caller holds b.mu.
func (b *blockedClients) isFirstFor(key keyspace.Key, client *blockedClient) bool {
	return len(b.byKey[key]) > 0 && b.byKey[key][0] == client
}

// isFirst reports whether a client has waited longest for any of its keys.
func (b *blockedClients) isFirst(client *blockedClient) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	return slices.ContainsFunc(client.keys, func(key keyspace.Key) bool { return b.isFirstFor(key, client) })
}

// wake is called when a key has been written.
func (b *blockedClients) wake(key keyspace.Key) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if waiting := b.byKey[key]; len(waiting) > 0 {
		wait.Nudge(waiting[0].woken)
	}
}

// block answers a command that waits while its reply would be null.
func (c *connection) block(call command.Call) {
	unit := &command.Unit{Calls: []command.Call{call}}
	results := c.runUnits([]*command.Unit{unit})
	if results != nil && isEmpty(results[0]) {
		results = c.retryUntilServed(unit)
	}
	if results != nil {
		c.writeLarge(results[0].Reply.Size(), func() { c.writeResult(call.Name, unit, results[0]) })
	}
}

func isEmpty(result batch.Result) bool {
	return result.Err == nil && (result.Reply.Kind == resp.KindNull || result.Reply.Kind == resp.KindNullArray)
}

// retryUntilServed runs the unit of a blocking command again, each time that one of its keys may have got an element. It returns
// as runUnits does.
func (c *connection) retryUntilServed(unit *command.Unit) []batch.Result {
	call := unit.Calls[0]
	c.request.Send(c.out.Buffered())
	flushErr := c.out.Flush()
	if c.request.Resume(); flushErr != nil {
		c.closing = true
		return nil
	}
	if err := c.request.MakeLongLived(c.ctx, c.requestSize); err != nil {
		return []batch.Result{{Err: err}}
	}
	ctx := context.Background()
	if timeout := call.Timeout(); timeout > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, timeout)
		defer cancel()
	}
	var keys []keyspace.Key
	for _, name := range call.AwaitedKeys() {
		keys = append(keys, keyspace.Key{Database: call.Database, Name: name})
	}
	defer c.feed.use()()
	client := c.blocked.add(keys)
	defer c.blocked.remove(client)
	defer c.socket.readAhead(c.hangUp)()
	c.socket.mayReadAhead = false
	defer func() { c.socket.mayReadAhead = true }()
	// An element may have come between the first attempt and add. If another client is ahead, it is that one's.
	for retry := c.blocked.isFirst(client); ; retry = c.awaitElement(ctx, client) {
		switch {
		case c.connected.Err() != nil:
			c.closing = true
			return nil
		case c.Accepting.Err() != nil:
			return []batch.Result{{Err: context.Canceled}}
		case ctx.Err() != nil:
			return []batch.Result{{Result: command.Result{Reply: resp.NullArray}}}
		case !retry:
			continue
		}
		// A key that has got a value of another type is waited for like an empty one.
		if results := c.runUnits([]*command.Unit{unit}); results == nil || !isEmpty(results[0]) && !call.StillBlocks(results[0].Reply) {
			return results
		}
	}
}

// awaitElement waits until something has happened to a blocked client, and reports whether that should try again.
func (c *connection) awaitElement(timeout context.Context, client *blockedClient) (retry bool) {
	c.request.Suspend()
	if c.subscription != nil {
		c.busy.Unlock() // Messages can be written meanwhile.
		defer c.busy.Lock()
	}
	select {
	case <-client.woken:
		return true
	case <-time.After(recheckEvery):
		return c.blocked.isFirst(client)
	case <-timeout.Done():
	case <-c.connected.Done():
	case <-c.Accepting.Done():
	}
	return false
}
