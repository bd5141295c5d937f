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

// recheckEvery is how often the longest-waiting client that is blocked on a key retries its command even though no
// event has woken it. That is needed because the feed may be off, and because a member that has lost its leader has to
// tell its clients.
const recheckEvery = time.Second

// blockedClients has the clients of one member that are waiting in a blocking command, such as BLPOP. An event for a
// key wakes only the client that has waited longest for that key. When that client stops waiting, it wakes the next
// one.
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

// wake wakes the client that has waited longest for a key. It is called when the key has been written.
func (b *blockedClients) wake(key keyspace.Key) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if waiting := b.byKey[key]; len(waiting) > 0 {
		wait.Nudge(waiting[0].woken)
	}
}

// block answers a blocking command, such as BLPOP. It waits for as long as the command's reply would be null, up to the
// command's timeout.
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

// retryUntilServed runs the unit of a blocking command again each time that an element may have been added to one of
// its keys. Like runUnits, it returns nil if the connection is to be closed without a reply.
func (c *connection) retryUntilServed(unit *command.Unit) []batch.Result {
	call := unit.Calls[0]
	c.request.Send(c.out.Buffered())
	flushErr := c.out.Flush()
	if c.request.EndAwaitClient(); flushErr != nil {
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
	// An element may have arrived between the first attempt and the call of add, so retry at once. But if other clients
	// have waited longer for all the keys, such an element is theirs.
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
		// If a key has been given a value of another type, the client keeps waiting, as it does for an empty key.
		if results := c.runUnits([]*command.Unit{unit}); results == nil || !isEmpty(results[0]) && !call.StillBlocks(results[0].Reply) {
			return results
		}
	}
}

// awaitElement waits until a blocked client is woken, recheckEvery has passed, the timeout has ended, or the connection
// or the server is closing. It reports whether the client should retry its command.
func (c *connection) awaitElement(timeout context.Context, client *blockedClient) (retry bool) {
	c.request.Suspend()
	if c.subscription != nil {
		c.busy.Unlock() // This lets published messages be written during the wait.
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
