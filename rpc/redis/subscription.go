package redis

import (
	"context"
	"strings"

	"github.com/lapse/lapse/model/access"
	"github.com/lapse/lapse/model/errcode"
	"github.com/lapse/lapse/model/limit"
	"github.com/lapse/lapse/model/pb"
	"github.com/lapse/lapse/node/admission"
	"github.com/lapse/lapse/node/metrics"
	"github.com/lapse/lapse/rpc/redis/command"
	"github.com/lapse/lapse/rpc/redis/glob"
	"github.com/lapse/lapse/rpc/redis/keyspace"
	"github.com/lapse/lapse/rpc/redis/pubsub"
	"github.com/lapse/lapse/rpc/redis/resp"
)

// subscriberBytes is about the memory of a subscription's goroutine, with room for a few messages.
const subscriberBytes = 16 << 10

// subscription is the state of a connection that is subscribed to at least one channel or pattern.
type subscription struct {
	*pubsub.Subscriber
	// request is an open admission request, which keeps the connection from counting as idle.
	request *admission.Request
	// stop ends the goroutine that writes the messages.
	stop context.CancelFunc
	// releaseFeed is set once the connection has subscribed to something that keyspace notifications may match.
	releaseFeed func()
}

var errNoRoomToSubscribe = errcode.New(errcode.Overloaded, "this member has no memory for another subscription; try again later")

// onlySubscribes reports whether the connection is subscribed in RESP2, where it may send only the commands that have
// the flag whileSubscribed.
func (c *connection) onlySubscribes() bool { return c.subscription != nil && c.version == 2 }

func (c *connection) beginSubscription() error {
	request, err := c.client.Begin()
	if err == nil {
		request.Identify(c.token)
		err = request.MakeLongLived(c.ctx, subscriberBytes)
	}
	if err != nil {
		request.End()
		return err
	}
	ctx, stop := context.WithCancel(c.connected)
	s := &subscription{Subscriber: c.hub.NewSubscriber(c.Node.Admission().OpenAccount(c.ctx), c.hangUp), request: request, stop: stop}
	c.subscription = s
	c.methods["subscribe"].Opened()
	c.Go(func() { c.pushMessages(ctx, s) })
	return nil
}

func (c *connection) endSubscription() {
	s := c.subscription
	if s == nil {
		return
	}
	c.subscription = nil
	s.stop()
	s.Close()
	s.request.End()
	if c.methods["subscribe"].Closed(metrics.OK); s.releaseFeed != nil {
		s.releaseFeed()
	}
}

// pushMessages writes a subscription's messages as they come, until ctx ends.
func (c *connection) pushMessages(ctx context.Context, s *subscription) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-s.Ready:
		}
		c.busy.Lock()
		if c.subscription == s {
			if c.writeMessages(); c.out.Flush() != nil {
				c.hangUp()
			}
		}
		c.busy.Unlock()
	}
}

// writeMessages writes the queued messages that the token may read. It closes the connection if the token is no longer valid.
func (c *connection) writeMessages() {
	c.subscription.Drain(func(d pubsub.Delivery) {
		switch err := c.Permit(c.caller, d.Need); {
		case errcode.Is(err, errcode.Forbidden):
		case err != nil:
			c.hangUp()
		case d.Kind == pubsub.Pattern:
			c.write(resp.Push(resp.Bulks("pmessage", d.Topic, d.Channel, d.Payload)...))
		default:
			c.write(resp.Push(resp.Bulks("message", d.Channel, d.Payload)...))
		}
	})
}

// confirm writes the reply that confirms one subscription or unsubscription. Its first element is the command's name.
func (c *connection) confirm(commandName string, topic resp.Value) {
	count := 0
	if c.subscription != nil {
		count = c.subscription.Count()
	}
	c.write(resp.Push(resp.Bulk(strings.ToLower(commandName)), topic, resp.Int(count)))
}

// needToSubscribe returns the access that a token needs to subscribe to a channel or a pattern. Each message is checked
// again before it is written.
func needToSubscribe(topic string) access.Need {
	for _, prefix := range [...]string{command.KeyspaceChannels, command.KeyeventChannels} {
		number, _, _ := strings.Cut(strings.TrimPrefix(topic, prefix), "__:")
		if db, ok := keyspace.DatabaseOf(keyspace.CollectionPrefix + number); ok && strings.HasPrefix(topic, prefix) {
			return access.Read(db.Collection())
		}
	}
	if strings.HasPrefix(topic, notificationChannels) || strings.HasPrefix(topic, sentinelChannels) {
		return access.Need{}
	}
	return access.Read(command.Channels)
}

func subscribe(kind pubsub.Kind) func(*connection, []string) resp.Value {
	return func(c *connection, args []string) resp.Value {
		for _, name := range args[1:] {
			if len(name) > 2*limit.Key {
				return resp.Errorf("ERR a channel or a pattern to subscribe to has up to %d bytes", 2*limit.Key)
			}
			if err := c.Permit(c.ctx, needToSubscribe(name)); err != nil {
				return c.errorReply(err)
			}
		}
		for _, name := range args[1:] {
			if err := c.subscribeTo(kind, name); err != nil {
				c.endSubscriptionIfEmpty()
				return c.errorReply(err)
			}
			c.confirm(args[0], resp.Bulk(name))
		}
		return noReply
	}
}

func (c *connection) subscribeTo(kind pubsub.Kind, name string) error {
	topic, err := pubsub.NewTopic(kind, name)
	if err == nil && c.subscription == nil {
		err = c.beginSubscription()
	}
	_, revision := c.Node.ClockAndRevision()
	switch s := c.subscription; {
	case err != nil:
		return err
	case !s.Subscribe(topic, revision):
		return errNoRoomToSubscribe
	case s.releaseFeed == nil && topic.MayMatch(notificationChannels):
		s.releaseFeed = c.feed.use()
	}
	return nil
}

func unsubscribe(kind pubsub.Kind) func(*connection, []string) resp.Value {
	return func(c *connection, args []string) resp.Value {
		names := args[1:]
		if len(names) == 0 && c.subscription != nil {
			names = c.subscription.Topics(kind)
		}
		if len(names) == 0 {
			c.confirm(args[0], resp.Null)
		}
		for _, name := range names {
			if c.subscription != nil {
				// The topic's queued messages must be written before the confirmation. After it, the client would
				// mistake them for replies to commands.
				c.subscription.Unsubscribe(kind, name)
				c.writeMessages()
			}
			c.confirm(args[0], resp.Bulk(name))
		}
		c.endSubscriptionIfEmpty()
		return noReply
	}
}

func (c *connection) endSubscriptionIfEmpty() {
	if c.subscription != nil && c.subscription.Count() == 0 {
		c.endSubscription()
	}
}

func (c *connection) publish(args []string) resp.Value {
	if err := c.Permit(c.ctx, access.Write(command.Channels)); err != nil {
		return c.errorReply(err)
	}
	if reply := command.CheckMessage(args); reply.IsError() {
		return reply
	}
	return resp.Int(c.Node.Publish(c.ctx, []*pb.Message{{Channel: []byte(args[1]), Payload: []byte(args[2])}}))
}

// receiveMessages passes published messages to this member's subscribers, and returns how many subscriptions each has
// reached. It is a node.ReceiveMessages.
func (s *server) receiveMessages(messages []*pb.Message) []uint32 {
	receivers := make([]uint32, len(messages))
	for i, m := range messages {
		receivers[i] = uint32(s.hub.Publish(pubsub.Message{Channel: string(m.Channel), Payload: string(m.Payload), Need: access.Read(command.Channels)}))
	}
	return receivers
}

// pubsubCommand describes this member's subscriptions, as a node of Redis Cluster does.
func (c *connection) pubsubCommand(args []string) resp.Value {
	if err := c.Permit(c.ctx, access.Read(command.Channels)); err != nil {
		return c.errorReply(err)
	}
	return runSubcommand(args, map[string]subcommand{
		"numpat": {2, func() resp.Value { return resp.Int(len(c.hub.Topics(pubsub.Pattern))) }},
		"numsub": {-2, func() resp.Value {
			counts := resp.Array()
			for _, channel := range args[2:] {
				if err := c.Permit(c.ctx, needToSubscribe(channel)); err != nil {
					return c.errorReply(err)
				}
				counts.Items = append(counts.Items, resp.Bulk(channel), resp.Int(c.hub.Subscribers(channel)))
			}
			return counts
		}},
		"channels": {-2, func() resp.Value { return c.listChannels(append(args[2:], "*")[0]) }},
	})
}

func (c *connection) listChannels(matching string) resp.Value {
	pattern, err := glob.Compile(matching)
	if err != nil {
		return command.ErrorReply(err)
	}
	channels := resp.Array()
	for _, channel := range c.hub.Topics(pubsub.Channel) {
		// The name of a channel of keyspace notifications can contain a key, so the token's access is checked for each
		// channel.
		if pattern.Match(channel) && c.Permit(c.ctx, needToSubscribe(channel)) == nil {
			channels.Items = append(channels.Items, resp.Bulk(channel))
		}
	}
	return channels
}
