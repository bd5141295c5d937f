package keyspace

// Notification is a kind of keyspace notification. The numbers are stored in the feed (pb.Event.Notifications), so a
// new one goes at the end.
type Notification byte

// These are the notifications. Each is named for the event that Redis publishes.
const (
	Del Notification = iota + 1
	Expire
	Persist
	RenameFrom
	RenameTo
	MoveFrom
	MoveTo
	CopyTo
	Set
	SetRange
	IncrBy
	IncrByFloat
	Append
	LPush
	RPush
	LPop
	RPop
	LInsert
	LSet
	LRem
	LTrim
	SAdd
	SRem
	SPop
	SInterStore
	SUnionStore
	SDiffStore
	HSet
	HIncrBy
	HIncrByFloat
	HDel
	HExpire
	HPersist
	HExpired
	ZAdd
	ZIncr
	ZRem
	ZRemRangeByScore
	ZRemRangeByRank
	ZRemRangeByLex
	ZPopMin
	ZPopMax
	Expired
	NewKey
)

// notifications has each event's name, and the letter of notify-keyspace-events that turns it on.
var notifications = [256]struct {
	name  string
	class byte
}{
	Del: {"del", 'g'}, Expire: {"expire", 'g'}, Persist: {"persist", 'g'}, RenameFrom: {"rename_from", 'g'}, RenameTo: {"rename_to", 'g'},
	MoveFrom: {"move_from", 'g'}, MoveTo: {"move_to", 'g'}, CopyTo: {"copy_to", 'g'},
	Set: {"set", '$'}, SetRange: {"setrange", '$'}, IncrBy: {"incrby", '$'}, IncrByFloat: {"incrbyfloat", '$'}, Append: {"append", '$'},
	LPush: {"lpush", 'l'}, RPush: {"rpush", 'l'}, LPop: {"lpop", 'l'}, RPop: {"rpop", 'l'}, LInsert: {"linsert", 'l'},
	LSet: {"lset", 'l'}, LRem: {"lrem", 'l'}, LTrim: {"ltrim", 'l'},
	SAdd: {"sadd", 's'}, SRem: {"srem", 's'}, SPop: {"spop", 's'},
	SInterStore: {"sinterstore", 's'}, SUnionStore: {"sunionstore", 's'}, SDiffStore: {"sdiffstore", 's'},
	HSet: {"hset", 'h'}, HIncrBy: {"hincrby", 'h'}, HIncrByFloat: {"hincrbyfloat", 'h'}, HDel: {"hdel", 'h'},
	HExpire: {"hexpire", 'h'}, HPersist: {"hpersist", 'h'}, HExpired: {"hexpired", 'h'},
	ZAdd: {"zadd", 'z'}, ZIncr: {"zincr", 'z'}, ZRem: {"zrem", 'z'}, ZPopMin: {"zpopmin", 'z'}, ZPopMax: {"zpopmax", 'z'},
	ZRemRangeByScore: {"zremrangebyscore", 'z'}, ZRemRangeByRank: {"zremrangebyrank", 'z'}, ZRemRangeByLex: {"zremrangebylex", 'z'},
	Expired: {"expired", 'x'}, NewKey: {"new", 'n'},
}

// String returns the name of the event, such as "expired".
func (n Notification) String() string { return notifications[n].name }

// Class returns the letter of notify-keyspace-events that turns the notification on. It is 0 for a number that this
// release does not know.
func (n Notification) Class() byte { return notifications[n].class }
