package workload

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/lapse/lapse/client"
	"github.com/lapse/lapse/internal/base/wait"
	"github.com/lapse/lapse/jepsen/history"
)

// lastKey expires after the workers have stopped. A subscriber ends when it is told of that.
const lastKey = "last"

// subscription is what one connection has received on the channel of expiries.
type subscription struct {
	member string
	// began is when the member confirmed the subscription.
	began time.Time
	keys  []string
}

// subscribeRepeatedly subscribes to one member's expiries, and again whenever the connection ends.
func (r *Redis) subscribeRepeatedly(ctx context.Context, m redisMember) {
	for configured := false; wait.For(ctx, failurePause); {
		if configured = configured || m.ConfigSet(ctx, "notify-keyspace-events", "Ex").Err() == nil; !configured {
			continue
		}
		s := subscribe(ctx, m)
		r.mu.Lock()
		r.subscriptions = append(r.subscriptions, s)
		r.mu.Unlock()
		if slices.Contains(s.keys, lastKey) {
			return
		}
	}
}

// subscribe receives on one connection until that fails or falls silent, or lastKey expires.
func subscribe(ctx context.Context, m redisMember) subscription {
	s, channel := subscription{member: m.name}, m.Subscribe(ctx)
	defer func() { _ = channel.Close() }() // The connection may have failed already.
	for err := channel.Subscribe(ctx, "__keyevent@0__:expired"); err == nil && ctx.Err() == nil; {
		var received any
		received, err = channel.ReceiveTimeout(ctx, longTimeout)
		switch received := received.(type) {
		case *redis.Subscription:
			s.began = time.Now()
		case *redis.Message:
			if s.keys = append(s.keys, received.Payload); received.Payload == lastKey {
				return s
			}
		}
	}
	return s
}

// endSubscribers has lastKey expire until every subscriber has been told of it. Once is not enough, since a subscriber
// may be between two connections.
func (r *Redis) endSubscribers(ctx context.Context) error {
	waiting, ended := context.WithCancel(ctx)
	defer ended()
	var writer sync.WaitGroup
	writer.Go(func() {
		for wait.For(waiting, 100*time.Millisecond) {
			// If this fails, the next write takes its place.
			_, _ = r.clients.Any.DB.Collection(redisDatabase).Put(ctx, lastKey, body{}, client.TTL(time.Millisecond))
		}
	})
	r.subscribers.Wait()
	ended()
	writer.Wait()
	return ctx.Err()
}

// checkNotifications checks that each connection has received a run of the feed's expiries with none missing or
// repeated, and that the run starts no later than the subscription. r may be nil.
func (r *Redis) checkNotifications(timeline *history.Timeline) []history.Verdict {
	if r == nil {
		return nil
	}
	v := history.Verdict{Checker: "Redis notifications"}
	expiries := slices.DeleteFunc(slices.Clone(r.events), func(e event) bool { return e.Collection != redisDatabase || e.Cause != client.Expired })
	received, connections := 0, 0
	for _, s := range r.subscriptions {
		if len(s.keys) == 0 {
			continue
		}
		received, connections = received+len(s.keys), connections+1
		start, length := longestMatch(expiries, s.keys)
		_, subscribedBy := timeline.Bounds(s.began, s.began)
		switch end := start + length; {
		case length < len(s.keys):
			history.Fail(&v, expiries[max(end-3, 0):min(end+3, len(expiries))],
				"after %d notifications a subscriber of %s got %s, which is not the feed's next expiry", length, s.member, s.keys[length])
		case start > 0 && millis(expiries[start-1].Time) > subscribedBy:
			history.Fail(&v, expiries[start-1:start+1], "a subscriber of %s since %s has missed its first expiry", s.member, history.Clock(subscribedBy))
		}
	}
	return []history.Verdict{v.Conclude(received >= minEvidence, "%d notifications of %d expiries, on %d connections", received, len(expiries), connections)}
}

// longestMatch finds the first of the longest runs of events whose keys are the start of keys. The first key alone does
// not say where the run is, because some keys expire many times.
func longestMatch(events []event, keys []string) (start, length int) {
	for i := range events {
		n := 0
		for n < min(len(keys), len(events)-i) && events[i+n].Key == keys[n] {
			n++
		}
		if n > length {
			start, length = i, n
		}
	}
	return start, length
}
