package command

import (
	"strconv"
	"strings"

	"github.com/lapse/lapse/fsm/validate"
	"github.com/lapse/lapse/model/access"
	"github.com/lapse/lapse/model/limit"
	"github.com/lapse/lapse/model/pb"
	"github.com/lapse/lapse/rpc/redis/keyspace"
	"github.com/lapse/lapse/rpc/redis/resp"
)

// Channels is the name that stands for all pub/sub channels in a token's list of collections. No collection of this
// name holds any data.
const Channels = keyspace.CollectionPrefix + "channels"

// SwitchMaster is the channel on which a Sentinel announces a new master. A client connects to the address in such a
// message, and sends its token to that address, so no client may publish on this channel.
const SwitchMaster = "+switch-master"

// These are the prefixes of the channels of keyspace notifications. KeyspaceChannels is for the channels that are named
// for a key, and KeyeventChannels for those that are named for an event. No client may publish on them, since
// subscribers trust that a notification reports a real change.
const (
	KeyspaceChannels = "__keyspace@"
	KeyeventChannels = "__keyevent@"
)

// now implements TIME, using the cluster's clock.
func now(c *invocation) resp.Value {
	millis := int64(c.keys.Now())
	return resp.Array(resp.Bulks(strconv.FormatInt(millis/1000, 10), strconv.FormatInt(millis%1000*1000, 10))...)
}

func echo(c *invocation) resp.Value { return resp.Bulk(c.Args[1]) }

func ping(c *invocation) resp.Value { return Ping(c.Args) }

// Ping returns the reply to PING.
func Ping(args []string) resp.Value {
	switch len(args) {
	case 1:
		return resp.Status("PONG")
	case 2:
		return resp.Bulk(args[1])
	}
	return ErrArity("ping")
}

// CheckMessage returns an error reply if the arguments of PUBLISH are beyond its limits, and otherwise OK.
func CheckMessage(args []string) resp.Value {
	switch {
	case args[1] == SwitchMaster, strings.HasPrefix(args[1], KeyspaceChannels), strings.HasPrefix(args[1], KeyeventChannels):
		return resp.Errorf("ERR only the members publish on %.128s", args[1])
	case len(args[1]) > limit.Key || len(args[2]) > limit.Body:
		return resp.Errorf("ERR a channel's name has up to %d bytes, and a message up to %d MiB", limit.Key, limit.Body>>20)
	}
	return resp.OK
}

// publish implements PUBLISH in a transaction or a script. The message is sent only after the unit's write has applied,
// which is after the reply is computed. So the reply counts only this member's subscriptions.
func publish(c *invocation) resp.Value {
	if err := c.member.Permit(c.ctx, access.Write(Channels)); err != nil {
		return ErrorReply(err)
	}
	if reply := CheckMessage(c.Args); reply.IsError() {
		return reply
	}
	size := len(c.Args[1]) + len(c.Args[2]) + keyspace.ElementBytes
	if c.messageBytes += size; c.messageBytes > limit.BatchBytes {
		c.keys.Fail(validate.OverLimit("the messages that a transaction or a script publishes come to", limit.BatchBytes))
	}
	c.reserve(size)
	c.messages = append(c.messages, &pb.Message{Channel: []byte(c.Args[1]), Payload: []byte(c.Args[2])})
	return resp.Int(c.member.Subscriptions(c.Args[1]))
}
