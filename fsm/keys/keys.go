package keys

import (
	"encoding/binary"
	"slices"

	"github.com/lapse/lapse/model/pb"
	"github.com/lapse/lapse/ttl"
)

// The first byte of a key names its space. Each comment lists the rest of the key and then, after the colon, the value.
// Ids, times and revisions in keys take 8 bytes, big-endian, so that they sort. Package reply explains periods and
// bases. A session is the id under which a door keeps one client's latest reply (reply/door.go). QueueSpace also
// holds the keys of ExpiredParent and LiveParent.
const (
	IDReplySpace          = 'a' // time of issue, request id, token: pb.StoredReply
	IDBaseSpace           = 'b' // period, hash of a record's collection and key: pb.LatestBase; followed by a base's number (4 bytes): that base; from format 2
	CollectionSpace       = 'c' // name: pb.Collection
	DoorBaseSpace         = 'd' // like IDBaseSpace, for door replies; from format 2
	Format1DoorReplySpace = 'e' // period, the token's length, token, id: the reply; written in format 1
	FeedSpace             = 'f' // name's length, name, last revision: pb.Chunk
	KeyFilterSpace        = 'g' // name's length, name, first revision: pb.KeyFilter; from format 2
	IndexSpace            = 'i' // collection id, index id, ordered values, key: the key's length, as a varint
	LinkSpace             = 'k' // collection id, the parent's collection id and created revision, key: nothing
	AuditSpace            = 'l' // see audit.go; from format 2
	NewImageSpace         = 'n' // like FeedSpace: pb.Bodies, with the new images; from format 2
	TokenSpace            = 'o' // id: pb.Token
	DoorReplySpace        = 'p' // period, the token's length, token, session: pb.StoredDoorReply; from format 2
	QueueSpace            = 'q' // collection id, the queue's kind, number: pb.ChildTask
	metaSpace             = 'm' // nothing: pb.Meta; 's', a member's name: pb.MemberRecord; 'w', a database: pb.DatabaseWatch, from format 2
	RecordSpace           = 'r' // collection id, key: pb.StoredRecord
	StatsSpace            = 't' // name: pb.CollectionStats
	ConsumerSpace         = 'u' // name's length, name, the consumer's name: pb.Consumer
	OldImageSpace         = 'v' // like FeedSpace: pb.Bodies, with the old images; in format 1 with the new ones too
	UndatedReplySpace     = 'w' // like DoorReplySpace, with an undated request id for the session: pb.StoredReply; from format 2
	ExpirySpace           = 'x' // collection id, slot, key: revision and size, as varints, and a mark if the entry is an early one
)

// These are the lengths of the fixed parts at the start of a key.
const (
	RecordPrefixLen = 1 + 8
	expiryPrefixLen = 1 + 8 + 8
	IndexPrefixLen  = 1 + 8 + 8
	LinkPrefixLen   = 1 + 8 + 8 + 8
)

// WellFormed reports whether a key from a state stream is in a known space, and is long enough to be parsed
// safely.
func WellFormed(key []byte) bool {
	if len(key) == 0 {
		return false
	}
	switch key[0] {
	case RecordSpace:
		return len(key) > RecordPrefixLen
	case ExpirySpace:
		return len(key) > expiryPrefixLen
	case LinkSpace:
		return len(key) > LinkPrefixLen
	case IndexSpace:
		return len(key) > IndexPrefixLen
	case ConsumerSpace:
		return len(key) > 2 && len(key) > 2+int(key[1])
	case KeyFilterSpace:
		return len(key) > 2+8
	case FeedSpace:
		return len(key) >= 2+8
	case IDReplySpace, IDBaseSpace, Format1DoorReplySpace, DoorReplySpace, DoorBaseSpace, UndatedReplySpace:
		return len(key) > 8
	case AuditSpace, OldImageSpace, CollectionSpace, metaSpace, NewImageSpace, QueueSpace, StatsSpace, TokenSpace:
		return true
	}
	return false
}

// Meta returns the key of the pb.Meta.
func Meta() []byte { return []byte{metaSpace} }

// Collection returns the key of a collection's settings.
func Collection(name string) []byte { return append([]byte{CollectionSpace}, name...) }

// Token returns the key of a token.
func Token(id string) []byte { return append([]byte{TokenSpace}, id...) }

// Stats returns the key of the statistics under a collection's name.
func Stats(name string) []byte { return append([]byte{StatsSpace}, name...) }

// Record returns the key under which a record is stored.
func Record(collection uint64, key []byte) []byte {
	k := append(make([]byte, 0, RecordPrefixLen+len(key)), RecordSpace)
	return append(binary.BigEndian.AppendUint64(k, collection), key...)
}

// ParseRecord takes apart a key that Record has made.
func ParseRecord(k []byte) (collection uint64, key []byte) {
	return binary.BigEndian.Uint64(k[1:]), k[RecordPrefixLen:]
}

// RecordSpan returns the keys of all of a collection's records.
func RecordSpan(collection uint64) Span {
	return Span{Record(collection, nil), Record(collection+1, nil)}
}

// Expiry returns the key of a record's entry in the expiry index. slot is when the sweeper is to look at the
// record. That is usually its deadline; apply's Txn.setDeadline and state/early.go have the other cases.
func Expiry(collection uint64, slot ttl.Time, key []byte) []byte {
	k := append(make([]byte, 0, expiryPrefixLen+len(key)), ExpirySpace)
	k = binary.BigEndian.AppendUint64(k, collection)
	return append(binary.BigEndian.AppendUint64(k, uint64(slot)), key...)
}

// ParseExpiry takes apart a key that Expiry has made.
func ParseExpiry(k []byte) (collection uint64, slot ttl.Time, key []byte) {
	return binary.BigEndian.Uint64(k[1:]), ttl.Time(binary.BigEndian.Uint64(k[9:])), k[expiryPrefixLen:]
}

// ExpirySpan returns the keys of a collection's expiry index whose slots are no later than through.
func ExpirySpan(collection uint64, through ttl.Time) Span {
	return Span{Expiry(collection, 0, nil), Expiry(collection, through+1, nil)}
}

// ExpiryValue returns the value of an entry in the expiry index. With it, the sweeper can propose a removal
// without reading the record.
func ExpiryValue(revision uint64, size int) []byte {
	return binary.AppendUvarint(binary.AppendUvarint(make([]byte, 0, 12), revision), uint64(size))
}

// EarlyExpiryValue returns the value of an early entry: one that lists a record before its deadline, for its notice
// or for the deadline of a field.
func EarlyExpiryValue(revision uint64, size int) []byte {
	return append(ExpiryValue(revision, size), 'e')
}

// IsEarlyExpiry reports whether EarlyExpiryValue has made a value.
func IsEarlyExpiry(v []byte) bool {
	_, revisionLen := binary.Uvarint(v)
	_, sizeLen := binary.Uvarint(v[max(revisionLen, 0):])
	return len(v) > revisionLen+sizeLen
}

// ParseExpiryValue takes apart a value that ExpiryValue or EarlyExpiryValue has made.
func ParseExpiryValue(v []byte) (revision uint64, size int) {
	revision, n := binary.Uvarint(v)
	bytes, _ := binary.Uvarint(v[max(n, 0):])
	return revision, int(bytes)
}

// Link returns the key that lists a record among the children of its parent.
func Link(collection uint64, key []byte, parent *pb.Parent) []byte {
	return append(NumberSpan(LinkSpace, collection, parent.CollectionId, parent.CreatedRevision).Start, key...)
}

// LinkSpan returns the keys of a collection's links to one parent. If createdRevision is 0, it covers every parent
// in parentCollection.
func LinkSpan(collection, parentCollection, createdRevision uint64) Span {
	if createdRevision == 0 {
		return NumberSpan(LinkSpace, collection, parentCollection)
	}
	return NumberSpan(LinkSpace, collection, parentCollection, createdRevision)
}

// Queue returns the key of a task in one of a collection's queues. kind is a state.QueueKind.
func Queue(collection uint64, kind byte, number uint64) []byte {
	return binary.BigEndian.AppendUint64(append(NumberSpan(QueueSpace, collection).Start, kind), number)
}

// IndexEntry returns the key of a record's entry in a secondary index.
func IndexEntry(collection, index uint64, value, key []byte) []byte {
	k := append(make([]byte, 0, IndexPrefixLen+len(value)+len(key)), IndexSpace)
	k = binary.BigEndian.AppendUint64(binary.BigEndian.AppendUint64(k, collection), index)
	return append(append(k, value...), key...)
}

// IndexEntryValue returns the value of an entry in a secondary index, which says where the record's key starts.
func IndexEntryValue(key []byte) []byte { return binary.AppendUvarint(nil, uint64(len(key))) }

// ParseIndexEntry takes apart an entry of a secondary index.
func ParseIndexEntry(k, v []byte) (value, key []byte) {
	length, _ := binary.Uvarint(v)
	split := len(k) - int(min(length, uint64(len(k)-IndexPrefixLen)))
	return k[IndexPrefixLen:split], k[split:]
}

// NamePrefix returns the start of the keys that belong to a collection's name in one space. Feeds and consumers
// are stored by name and not by id, so that they outlast a drop.
func NamePrefix(space byte, name string) []byte {
	return append(append(make([]byte, 0, 2+len(name)+8), space, byte(len(name))), name...)
}

// Feed returns the key of the chunk of a feed whose last event has a revision.
func Feed(name string, revision uint64) []byte {
	return binary.BigEndian.AppendUint64(NamePrefix(FeedSpace, name), revision)
}

// ParseFeed returns the revision in a key that Feed has made.
func ParseFeed(k []byte) uint64 { return binary.BigEndian.Uint64(k[len(k)-8:]) }

// KeyFilter returns the key of the filter of the segment of a feed that starts after a revision.
func KeyFilter(name string, after uint64) []byte {
	return binary.BigEndian.AppendUint64(NamePrefix(KeyFilterSpace, name), after+1)
}

// KeyFilterFeed returns the name in a key that KeyFilter has made.
func KeyFilterFeed(k []byte) string { return string(k[2 : len(k)-8]) }

// KeyFilterSpan returns the keys of the filters whose segments start later than the revision after, and no later than
// through.
func KeyFilterSpan(name string, after, through uint64) Span {
	return Span{KeyFilter(name, after), KeyFilter(name, through)}
}

// Images returns the key of a chunk's images. space is OldImageSpace or NewImageSpace.
func Images(space byte, name string, revision uint64) []byte {
	return binary.BigEndian.AppendUint64(NamePrefix(space, name), revision)
}

// FeedSpan returns the keys of the chunks that end later than the revision after, and no later than through.
func FeedSpan(name string, after, through uint64) Span {
	return Span{Feed(name, after+1), Feed(name, through+1)}
}

// Consumer returns the key of a consumer.
func Consumer(collection, name string) []byte {
	return append(NamePrefix(ConsumerSpace, collection), name...)
}

// ParseConsumer takes apart a key that Consumer has made.
func ParseConsumer(k []byte) (collection, name string) {
	split := 2 + int(k[1])
	return string(k[2:split]), string(k[split:])
}

// IDReply returns the key of the reply to a request id. The caller appends the id of the request's token.
func IDReply(issuedAt ttl.Time, id []byte) []byte {
	k := append(make([]byte, 0, 9+len(id)), IDReplySpace)
	return append(binary.BigEndian.AppendUint64(k, uint64(max(issuedAt, 0))), id...)
}

// DoorReply returns the key of a door's reply. id is the session in DoorReplySpace, and the request's id in
// Format1DoorReplySpace. It also makes the keys of UndatedReplySpace, where id is the undated request id.
func DoorReply(space byte, period int64, token string, id []byte) []byte {
	k := NumberSpan(space, uint64(period)).Start
	return slices.Concat(k, []byte{byte(len(token))}, []byte(token), id)
}

// PeriodsBefore returns the keys of a space of replies or bases that belong to the periods before the given one.
func PeriodsBefore(space byte, period int64) Span {
	return SpaceSpan(space).Before(NumberSpan(space, uint64(period)).Start)
}

// PeriodsFrom returns the keys of a space of replies or bases that belong to the given period or a later one.
func PeriodsFrom(space byte, period int64) Span {
	return Span{NumberSpan(space, uint64(period)).Start, SpaceSpan(space).End}
}

// Member returns the key of a member's pb.MemberRecord. The record is kept outside the pb.Meta, because every
// log entry rewrites the pb.Meta.
func Member(name string) []byte { return append([]byte{metaSpace, 's'}, name...) }

// DatabaseWatch returns the key of the pb.DatabaseWatch of a database, or of the whole cluster if the name is
// empty.
func DatabaseWatch(database string) []byte { return append([]byte{metaSpace, 'w'}, database...) }

// MemberSpan returns the keys of all members.
func MemberSpan() Span { return PrefixSpan(Member("")) }

// RecordKeySpaces are the key spaces whose keys contain the keys of records.
var RecordKeySpaces = []byte{RecordSpace, ExpirySpace, IndexSpace, LinkSpace}

// ReplySpaces are the key spaces that hold the replies which are stored for retries, and their bases.
var ReplySpaces = []byte{IDReplySpace, IDBaseSpace, Format1DoorReplySpace, DoorReplySpace, DoorBaseSpace, UndatedReplySpace}

// IsIDReply reports whether the value of a key is a pb.StoredReply: the reply to a request id, dated or not.
func IsIDReply(key []byte) bool { return key[0] == IDReplySpace || key[0] == UndatedReplySpace }

// expiredParentKind takes the place of a queue's kind in the keys that ExpiredParent makes.
const expiredParentKind = 'x'

// ExpiredParent returns the key that marks a removed parent as expired, while the removal of its children in one
// collection is queued.
func ExpiredParent(childCollection, createdRevision uint64) []byte {
	return Queue(childCollection, expiredParentKind, createdRevision)
}

// liveParentKind takes the place of a state.QueueKind in the keys of LiveParent.
const liveParentKind = 'l'

// LiveParent returns the key of a note that a removed parent was still live when a hold by filter or a minimum
// retention took effect in the collection with the id descendants. rebuild identifies that collection's rebuild in
// progress, by the first policy version that it covers.
func LiveParent(descendants, rebuild, createdRevision uint64) []byte {
	return binary.BigEndian.AppendUint64(Queue(descendants, liveParentKind, rebuild), createdRevision)
}

// LiveParentSpan returns all the keys that LiveParent makes for one rebuild.
func LiveParentSpan(descendants, rebuild uint64) Span {
	return PrefixSpan(Queue(descendants, liveParentKind, rebuild))
}
