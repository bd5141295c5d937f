package redis

import (
	"strconv"
	"strings"

	"github.com/lapse/lapse/fsm/query"
	"github.com/lapse/lapse/model/access"
	"github.com/lapse/lapse/model/pb"
	"github.com/lapse/lapse/rpc/redis/command"
	"github.com/lapse/lapse/rpc/redis/keyspace"
	"github.com/lapse/lapse/rpc/redis/pubsub"
	"github.com/lapse/lapse/ttl"
)

// notificationChannels is the prefix of the name of every channel of keyspace notifications.
const notificationChannels = "__key"

// notifyFlags is a value of notify-keyspace-events, with each letter once and with the alias A replaced by the letters
// that it stands for.
type notifyFlags string

// classesInA is the letters that A stands for, and otherFlags the rest. Each is in the order in which Redis lists them.
const classesInA, otherFlags = "g$lshzxetd", "nKEm"

// parseNotifyFlags reads a value of notify-keyspace-events, and reports whether it is valid.
func parseNotifyFlags(text string) (flags notifyFlags, valid bool) {
	for _, letter := range classesInA + otherFlags {
		if strings.ContainsRune(text, letter) || strings.Contains(text, "A") && strings.ContainsRune(classesInA, letter) {
			flags += notifyFlags(letter)
		}
	}
	return flags, strings.Trim(text, "A"+classesInA+otherFlags) == ""
}

func (f notifyFlags) String() string { return strings.Replace(string(f), classesInA, "A", 1) }

func (f notifyFlags) has(letter byte) bool { return strings.IndexByte(string(f), letter) >= 0 }

// notificationsOf returns the notifications for an event of the feed. A write through this door stores its
// notifications in the event. For any other event, the notification is derived from the event's cause.
func notificationsOf(e query.Event) (all []keyspace.Notification) {
	if e.Cause == pb.Cause_CAUSE_PUT && !e.Existed {
		all = append(all, keyspace.NewKey)
	}
	for _, number := range e.Notifications {
		all = append(all, keyspace.Notification(number))
	}
	switch cause := e.Cause; {
	case len(e.Notifications) > 0:
	case cause == pb.Cause_CAUSE_PUT:
		all = append(all, keyspace.Set)
	case cause == pb.Cause_CAUSE_TOUCHED && ttl.Time(e.Deadline) == ttl.Never:
		all = append(all, keyspace.Persist)
	case cause == pb.Cause_CAUSE_TOUCHED:
		all = append(all, keyspace.Expire)
	case cause == pb.Cause_CAUSE_EXPIRED, cause == pb.Cause_CAUSE_CASCADE && e.GetAncestorExpired():
		all = append(all, keyspace.Expired)
	case cause == pb.Cause_CAUSE_DELETED, cause == pb.Cause_CAUSE_CASCADE:
		all = append(all, keyspace.Del)
	case cause == pb.Cause_CAUSE_UNSET:
		all = append(all, keyspace.HExpired)
	}
	return all
}

// notify publishes an event's notifications to this member's subscribers.
func (s *server) notify(flags notifyFlags, key keyspace.Key, e query.Event) {
	need := access.Read(e.Collection)
	for _, n := range notificationsOf(e) {
		if flags.has(n.Class()) && flags.has('K') {
			s.hub.Publish(pubsub.Message{Channel: channelOf(command.KeyspaceChannels, key.Database, key.Name), Payload: n.String(), Need: need, Revision: e.Revision})
		}
		if flags.has(n.Class()) && flags.has('E') {
			s.hub.Publish(pubsub.Message{Channel: channelOf(command.KeyeventChannels, key.Database, n.String()), Payload: key.Name, Need: need, Revision: e.Revision})
		}
	}
}

// channelOf returns the name of a channel of notifications. kind is command.KeyspaceChannels, for which name is a key,
// or command.KeyeventChannels, for which name is an event's name.
func channelOf(kind string, db keyspace.Database, name string) string {
	return kind + strconv.Itoa(int(db)) + "__:" + name
}
