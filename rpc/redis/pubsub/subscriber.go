package pubsub

import (
	"maps"
	"slices"
	"strings"
	"sync"

	"github.com/lapse/lapse/internal/base/wait"
	"github.com/lapse/lapse/node/admission"
	"github.com/lapse/lapse/rpc/redis/glob"
)

const (
	// MaxQueueBytes is the size of queued messages beyond which a subscriber is disconnected. It is Redis's default.
	MaxQueueBytes = 32 << 20
	// subscriptionBytes and deliveryBytes are the approximate memory of one subscription and of one queued Delivery,
	// without their strings.
	subscriptionBytes, deliveryBytes = 512, 128
)

// Delivery is a message for one subscription.
type Delivery struct {
	Message
	Kind Kind
	// Topic is the channel or the pattern that was subscribed to.
	Topic string
}

// Subscriber is one connection's subscriptions, and its queue of messages. Its methods must not be called concurrently.
type Subscriber struct {
	hub *Hub
	// Ready is signalled, with wait.Nudge, when a message has been queued.
	Ready chan struct{}
	// disconnect ends the connection. It does not wait.
	disconnect func()
	// topics has the subscriptions of each Kind, with the memory that each takes.
	topics [2]map[string]int

	// mu guards the fields below, which publishers use too.
	mu      sync.Mutex
	account *admission.Account
	queue   []Delivery
	// queuedBytes is the size of the queue. chargedBytes is the part of that which is charged to account. It is less if
	// other queues share the same messages.
	queuedBytes, chargedBytes int
	// overflowed is set once a message has been dropped. No later message is queued, so that the client never gets a
	// message after a gap.
	overflowed bool
}

// NewSubscriber returns a Subscriber without subscriptions. It takes over the account, and must be closed.
func (h *Hub) NewSubscriber(account *admission.Account, disconnect func()) *Subscriber {
	return &Subscriber{hub: h, Ready: make(chan struct{}, 1), disconnect: disconnect, topics: [2]map[string]int{{}, {}}, account: account}
}

// Count returns how many subscriptions there are.
func (s *Subscriber) Count() int { return len(s.topics[Channel]) + len(s.topics[Pattern]) }

// Topics returns the channels or the patterns that are subscribed to.
func (s *Subscriber) Topics(kind Kind) []string { return slices.Sorted(maps.Keys(s.topics[kind])) }

// Topic is a channel or a pattern to subscribe to.
type Topic struct {
	Kind    Kind
	Name    string
	pattern *glob.Pattern
}

// NewTopic returns a Topic. It fails if a pattern is too long.
func NewTopic(kind Kind, name string) (t Topic, err error) {
	if t = (Topic{Kind: kind, Name: name}); kind == Pattern {
		t.pattern, err = glob.Compile(name)
	}
	return t, err
}

// MayMatch reports whether the topic may match some channel that begins with a prefix.
func (t Topic) MayMatch(prefix string) bool { return mayMatch(t.Name, t.pattern, prefix) }

func mayMatch(name string, pattern *glob.Pattern, prefix string) bool {
	if pattern == nil {
		return strings.HasPrefix(name, prefix)
	}
	return strings.HasPrefix(pattern.Prefix, prefix) || strings.HasPrefix(prefix, pattern.Prefix)
}

// Subscribe adds a subscription. revision is the member's current revision. It reports false if the member has no
// memory for the subscription.
func (s *Subscriber) Subscribe(to Topic, revision uint64) bool {
	if _, subscribed := s.topics[to.Kind][to.Name]; subscribed {
		return true
	}
	size := len(to.Name) + subscriptionBytes
	if to.pattern != nil {
		size += to.pattern.Size()
	}
	if !s.take(size) {
		s.take(-size)
		return false
	}
	s.topics[to.Kind][to.Name] = size
	s.hub.mu.Lock()
	defer s.hub.mu.Unlock()
	if s.hub.topics[to.Kind] == nil {
		s.hub.topics[to.Kind] = map[string]*topic{}
	}
	topics := s.hub.topics[to.Kind]
	if topics[to.Name] == nil {
		topics[to.Name] = &topic{pattern: to.pattern, subscribers: map[*Subscriber]uint64{}}
	}
	topics[to.Name].subscribers[s] = revision
	return true
}

// Unsubscribe ends a subscription, if there is one. The queue may still have messages for it.
func (s *Subscriber) Unsubscribe(kind Kind, name string) {
	size, subscribed := s.topics[kind][name]
	if !subscribed {
		return
	}
	delete(s.topics[kind], name)
	s.take(-size)
	s.hub.mu.Lock()
	defer s.hub.mu.Unlock()
	t := s.hub.topics[kind][name]
	if delete(t.subscribers, s); len(t.subscribers) == 0 {
		delete(s.hub.topics[kind], name)
	}
}

func (s *Subscriber) take(bytes int) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.account.TryTake(bytes)
}

// enqueue adds a message to the queue. sharers is the number of queues that share the message's strings, each of which
// is charged an equal part of their memory.
func (s *Subscriber) enqueue(d Delivery, sharers int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.overflowed {
		return
	}
	texts := len(d.Channel) + len(d.Payload)
	charge := deliveryBytes + texts/sharers
	s.queuedBytes, s.chargedBytes = s.queuedBytes+deliveryBytes+texts, s.chargedBytes+charge
	if s.overflowed = !s.account.TryTake(charge) || s.queuedBytes > MaxQueueBytes; s.overflowed {
		s.disconnect()
		return
	}
	s.queue = append(s.queue, d)
	wait.Nudge(s.Ready)
}

// Drain empties the queue, and calls send with each of its messages.
func (s *Subscriber) Drain(send func(Delivery)) {
	s.mu.Lock()
	queue, queued, charged := s.queue, s.queuedBytes, s.chargedBytes
	s.queue = nil
	s.mu.Unlock()
	for _, d := range queue {
		send(d)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.queuedBytes, s.chargedBytes = s.queuedBytes-queued, s.chargedBytes-charged
	s.account.TryTake(-charged)
}

// Close ends every subscription, and gives back the memory.
func (s *Subscriber) Close() {
	for kind, topics := range s.topics {
		for name := range topics {
			s.Unsubscribe(Kind(kind), name)
		}
	}
	s.account.Close() // No lock is needed, since no publisher can reach the Subscriber any more.
}
