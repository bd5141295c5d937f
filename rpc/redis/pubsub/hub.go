// Package pubsub passes messages to the subscribers of one member's Redis door. A publisher never waits for a subscriber:
// each has a bounded queue, and one that falls behind is disconnected, so that it knows that it has missed messages.
//
// Start with Hub.Publish.
//
// It is internal to the server and not for import: it may change in any release.
package pubsub

import (
	"maps"
	"slices"
	"sync"

	"github.com/lapse/lapse/model/access"
	"github.com/lapse/lapse/rpc/redis/glob"
)

// Message is what is published on a channel.
type Message struct {
	Channel, Payload string
	// Need is the access that a subscriber's token must have for the subscriber to be sent the message.
	Need access.Need
	// Revision is the revision of the change that a keyspace notification reports. It is 0 for any other
	// message.
	Revision uint64
}

// Kind says whether a subscription is to a channel or to a pattern.
type Kind int

// These are the two kinds.
const (
	Channel Kind = iota
	Pattern
)

// topic is a channel or a pattern that has subscribers.
type topic struct {
	// pattern is nil for a channel.
	pattern *glob.Pattern
	// subscribers has, for each subscriber, the member's revision at the time that it subscribed. The
	// subscriber gets no notification of a change up to that revision.
	subscribers map[*Subscriber]uint64
}

// Hub has a member's subscriptions. The zero value has none.
type Hub struct {
	mu sync.RWMutex
	// topics has the topics of each Kind, by name.
	topics [2]map[string]*topic
}

// eachMatch calls visit for each topic that a channel matches. The caller holds h.mu.
func (h *Hub) eachMatch(channel string, visit func(kind Kind, name string, t *topic)) {
	if t := h.topics[Channel][channel]; t != nil {
		visit(Channel, channel, t)
	}
	for name, t := range h.topics[Pattern] {
		if t.pattern.Match(channel) {
			visit(Pattern, name, t)
		}
	}
}

// Publish queues a message for each subscription that its channel matches, and returns their number.
func (h *Hub) Publish(m Message) (reached int) {
	h.mu.RLock()
	defer h.mu.RUnlock()
	h.eachMatch(m.Channel, func(kind Kind, name string, t *topic) {
		for s, since := range t.subscribers {
			if m.Revision == 0 || m.Revision > since {
				s.enqueue(Delivery{Message: m, Kind: kind, Topic: name}, len(t.subscribers))
			}
		}
		reached += len(t.subscribers)
	})
	return reached
}

// Subscriptions returns what Publish would return for a channel.
func (h *Hub) Subscriptions(channel string) (count int) {
	h.mu.RLock()
	defer h.mu.RUnlock()
	h.eachMatch(channel, func(_ Kind, _ string, t *topic) { count += len(t.subscribers) })
	return count
}

// Topics returns the channels or the patterns that have subscribers.
func (h *Hub) Topics(kind Kind) []string {
	h.mu.RLock()
	defer h.mu.RUnlock()
	return slices.Collect(maps.Keys(h.topics[kind]))
}

// Subscribers returns the number of subscribers to a channel, not counting subscriptions to patterns.
func (h *Hub) Subscribers(channel string) int {
	h.mu.RLock()
	defer h.mu.RUnlock()
	if t := h.topics[Channel][channel]; t != nil {
		return len(t.subscribers)
	}
	return 0
}

// Disconnect disconnects every subscriber that could get a message on a channel that begins with a prefix.
func (h *Hub) Disconnect(prefix string) {
	h.mu.RLock()
	defer h.mu.RUnlock()
	for _, topics := range h.topics {
		for name, t := range topics {
			if !mayMatch(name, t.pattern, prefix) {
				continue
			}
			for s := range t.subscribers {
				s.disconnect()
			}
		}
	}
}
