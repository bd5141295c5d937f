package keys

import (
	"encoding/binary"
	"slices"

	"github.com/lapse/lapse/model/pb"
	"github.com/lapse/lapse/ttl"
)

// The first byte of a key names its space. Numbers are 8 bytes, big-endian.
const (
	IDReplySpace        = 'a' // issued at, request id: pb.Answer
	IDBaseSpace         = 'b' // period, a record's hash: pb.LatestBase; then a number of 4 bytes: a body; from format 2
	CollectionSpace     = 'c' // name: pb.Collection
	ReceiptBaseSpace    = 'd' // as the bases of answers, with replies for bodies; from format 2
	Format1ReceiptSpace = 'e' // period, the token's length, token, id: the reply; written in format 1
	FeedSpace           = 'f' // name's length, name, last revision: pb.Chunk
	IndexSpace          = 'i' // collection id, index id, ordered values, key: the key's length, as a varint
	LinkSpace           = 'k' // collection id, the parent's collection id and created revision, key: nothing
	NewImageSpace       = 'n' // as the feed: pb.Bodies, with the new bodies; from format 2
	TokenSpace          = 'o' // id: pb.Token
	ReceiptReplySpace   = 'p' // period, the token's length, token, slot: pb.StoredReceipt; from format 2
	QueueSpace          = 'q' // collection id, lane, number: pb.Departure
	metaSpace           = 'm' // nothing: pb.Meta; 's', a member's name: pb.Standing
	RecordSpace         = 'r' // collection id, key: pb.Record
	StatsSpace          = 't' // name: pb.Tally
	ConsumerSpace       = 'u' // as the feed, with the consumer's name in place of a revision: pb.Consumer
	OldImageSpace       = 'v' // as the feed: pb.Bodies, with the old bodies; in format 1 with the new ones too
	ExpirySpace         = 'x' // collection id, slot, key: revision and size, as varints
)

// The lengths of what precedes a user's key.
const (
	RecordPrefixLen = 1 + 8
	expiryPrefixLen = 1 + 8 + 8
	IndexPrefixLen  = 1 + 8 + 8
	LinkPrefixLen   = 1 + 8 + 8 + 8
)

// WellFormed reports whether a key from outside can be taken apart safely.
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
	case IDReplySpace, IDBaseSpace, Format1ReceiptSpace, ReceiptReplySpace, ReceiptBaseSpace:
		return len(key) > 8
	case OldImageSpace, CollectionSpace, FeedSpace, metaSpace, NewImageSpace, QueueSpace, StatsSpace, TokenSpace:
		return true
	}
	return false
}

func Meta() []byte { return []byte{metaSpace} }

func Collection(name string) []byte { return append([]byte{CollectionSpace}, name...) }

func Token(id string) []byte { return append([]byte{TokenSpace}, id...) }

func Stats(name string) []byte { return append([]byte{StatsSpace}, name...) }

func Record(collection uint64, key []byte) []byte {
	k := append(make([]byte, 0, RecordPrefixLen+len(key)), RecordSpace)
	return append(binary.BigEndian.AppendUint64(k, collection), key...)
}

func ParseRecord(k []byte) (collection uint64, key []byte) {
	return binary.BigEndian.Uint64(k[1:]), k[RecordPrefixLen:]
}

func RecordSpan(collection uint64) Span {
	return Span{Record(collection, nil), Record(collection+1, nil)}
}

func Expiry(collection uint64, slot ttl.Time, key []byte) []byte {
	k := append(make([]byte, 0, expiryPrefixLen+len(key)), ExpirySpace)
	k = binary.BigEndian.AppendUint64(k, collection)
	return append(binary.BigEndian.AppendUint64(k, uint64(slot)), key...)
}

func ParseExpiry(k []byte) (collection uint64, slot ttl.Time, key []byte) {
	return binary.BigEndian.Uint64(k[1:]), ttl.Time(binary.BigEndian.Uint64(k[9:])), k[expiryPrefixLen:]
}

// ExpirySpan is a collection's index entries with slots up to and with through.
func ExpirySpan(collection uint64, through ttl.Time) Span {
	return Span{Expiry(collection, 0, nil), Expiry(collection, through+1, nil)}
}

func ExpiryValue(revision uint64, size int) []byte {
	return binary.AppendUvarint(binary.AppendUvarint(make([]byte, 0, 12), revision), uint64(size))
}

func ParseExpiryValue(v []byte) (revision uint64, size int) {
	revision, n := binary.Uvarint(v)
	bytes, _ := binary.Uvarint(v[max(n, 0):])
	return revision, int(bytes)
}

func Link(collection uint64, key []byte, parent *pb.Parent) []byte {
	return append(NumberSpan(LinkSpace, collection, parent.CollectionId, parent.CreatedRevision).Start, key...)
}

// LinkSpan is a collection's links to one parent or, for a revision of 0, to all of one collection.
func LinkSpan(collection, parentCollection, createdRevision uint64) Span {
	if createdRevision == 0 {
		return NumberSpan(LinkSpace, collection, parentCollection)
	}
	return NumberSpan(LinkSpace, collection, parentCollection, createdRevision)
}

func Queue(collection uint64, kind byte, number uint64) []byte {
	return binary.BigEndian.AppendUint64(append(NumberSpan(QueueSpace, collection).Start, kind), number)
}

func IndexEntry(collection, index uint64, value, key []byte) []byte {
	k := append(make([]byte, 0, IndexPrefixLen+len(value)+len(key)), IndexSpace)
	k = binary.BigEndian.AppendUint64(binary.BigEndian.AppendUint64(k, collection), index)
	return append(append(k, value...), key...)
}

func IndexEntryValue(key []byte) []byte { return binary.AppendUvarint(nil, uint64(len(key))) }

// ParseIndexEntry takes apart an entry of a secondary index.
func ParseIndexEntry(k, v []byte) (value, key []byte) {
	length, _ := binary.Uvarint(v)
	split := len(k) - int(min(length, uint64(len(k)-IndexPrefixLen)))
	return k[IndexPrefixLen:split], k[split:]
}

// The feed and its consumers go by name, not by id, so that they follow a
// collection through a drop.
func NamePrefix(space byte, name string) []byte {
	return append(append(make([]byte, 0, 2+len(name)+8), space, byte(len(name))), name...)
}

func Feed(name string, revision uint64) []byte {
	return binary.BigEndian.AppendUint64(NamePrefix(FeedSpace, name), revision)
}

func Images(space byte, name string, revision uint64) []byte {
	return binary.BigEndian.AppendUint64(NamePrefix(space, name), revision)
}

// FeedSpan is the chunks that end later than after, and no later than through.
func FeedSpan(name string, after, through uint64) Span {
	return Span{Feed(name, after+1), Feed(name, through+1)}
}

func Consumer(collection, name string) []byte {
	return append(NamePrefix(ConsumerSpace, collection), name...)
}

func ParseConsumer(k []byte) (collection, name string) {
	split := 2 + int(k[1])
	return string(k[2:split]), string(k[split:])
}

func IDReply(issuedAt ttl.Time, id []byte) []byte {
	k := append(make([]byte, 0, 9+len(id)), IDReplySpace)
	return append(binary.BigEndian.AppendUint64(k, uint64(max(issuedAt, 0))), id...)
}

func ReceiptReply(space byte, period int64, token string, id []byte) []byte {
	k := NumberSpan(space, uint64(period)).Start
	return slices.Concat(k, []byte{byte(len(token))}, []byte(token), id)
}

// PeriodsBefore is the receipts or the bases in a key space that belong to the periods before one.
func PeriodsBefore(space byte, period int64) Span {
	return SpaceSpan(space).Before(NumberSpan(space, uint64(period)).Start)
}

// PeriodsFrom is those of a period and of all later ones.
func PeriodsFrom(space byte, period int64) Span {
	return Span{NumberSpan(space, uint64(period)).Start, SpaceSpan(space).End}
}

// Standings have keys of their own beside the Meta, which every entry rewrites.
func Member(name string) []byte { return append([]byte{metaSpace, 's'}, name...) }

func MemberSpan() Span { return PrefixSpan(Member("")) }

// ReplySpaces are the key spaces that hold what is kept for retries.
var ReplySpaces = []byte{IDReplySpace, IDBaseSpace, Format1ReceiptSpace, ReceiptReplySpace, ReceiptBaseSpace}

// expiredParentKind stands in the place of a lane in the key, and a created revision in that of the number.
const expiredParentKind = 'x'

func ExpiredParent(children, createdRevision uint64) []byte {
	return Queue(children, expiredParentKind, createdRevision)
}
