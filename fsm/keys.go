package fsm

import (
	"bytes"
	"encoding/binary"
	"slices"

	"github.com/lapse/lapse/model/index"
	"github.com/lapse/lapse/model/pb"
	"github.com/lapse/lapse/ttl"
)

// The first byte of a key names its space. Numbers are 8 bytes, big-endian.
const (
	answerSpace       = 'a' // issued at, request id: pb.Answer
	answerBaseSpace   = 'b' // period, a record's hash: pb.LatestBase; then a number of 4 bytes: a body; from format 2
	collectionSpace   = 'c' // name: pb.Collection
	receiptBaseSpace  = 'd' // as the bases of answers, with replies for bodies; from format 2
	plainReceiptSpace = 'e' // period, the token's length, token, id: the reply; written in format 1
	feedSpace         = 'f' // name's length, name, last revision: pb.Chunk
	indexSpace        = 'i' // collection id, index id, ordered values, key: the key's length, as a varint
	linkSpace         = 'k' // collection id, the parent's collection id and created revision, key: nothing
	newBodySpace      = 'n' // as the feed: pb.Bodies, with the new bodies; from format 2
	tokenSpace        = 'o' // id: pb.Token
	receiptSpace      = 'p' // period, the token's length, token, slot: pb.StoredReceipt; from format 2
	queueSpace        = 'q' // collection id, lane, number: pb.Departure
	metaSpace         = 'm' // nothing: pb.Meta; 's', a member's name: pb.Standing
	recordSpace       = 'r' // collection id, key: pb.Record
	tallySpace        = 't' // name: pb.Tally
	consumerSpace     = 'u' // as the feed, with the consumer's name in place of a revision: pb.Consumer
	bodySpace         = 'v' // as the feed: pb.Bodies, with the old bodies; in format 1 with the new ones too
	expirySpace       = 'x' // collection id, slot, key: revision and size, as varints
)

// The lengths of what precedes a user's key.
const (
	recordPrefix = 1 + 8
	expiryPrefix = 1 + 8 + 8
	indexPrefix  = 1 + 8 + 8
	linkPrefix   = 1 + 8 + 8 + 8
)

// fitsLayout reports whether a key from outside can be taken apart safely.
func fitsLayout(key []byte) bool {
	if len(key) == 0 {
		return false
	}
	switch key[0] {
	case recordSpace:
		return len(key) > recordPrefix
	case expirySpace:
		return len(key) > expiryPrefix
	case linkSpace:
		return len(key) > linkPrefix
	case indexSpace:
		return len(key) > indexPrefix
	case consumerSpace:
		return len(key) > 2 && len(key) > 2+int(key[1])
	case answerSpace, answerBaseSpace, plainReceiptSpace, receiptSpace, receiptBaseSpace:
		return len(key) > 8
	case bodySpace, collectionSpace, feedSpace, metaSpace, newBodySpace, queueSpace, tallySpace, tokenSpace:
		return true
	}
	return false
}

// span is the keys from start up to, and without, end.
type span struct{ start, end []byte }

func space(first byte) span { return span{[]byte{first}, []byte{first + 1}} }

// after returns the part of s above a key; all of it for none.
func (s span) after(key []byte) span {
	return span{higher(s.start, append(slices.Clip(key), 0)), s.end}
}

// prefixed is the keys that start with a space and some numbers.
func prefixed(first byte, numbers ...uint64) span {
	start := []byte{first}
	for _, n := range numbers {
		start = binary.BigEndian.AppendUint64(start, n)
	}
	return startingWith(start)
}

func startingWith(prefix []byte) span {
	r := index.Prefixed(prefix)
	return span{r.Start, r.End}
}

// before returns the part of s below a key.
func (s span) before(key []byte) span { return span{s.start, lower(s.end, key)} }

func (s span) holds(key []byte) bool { return index.Range{Start: s.start, End: s.end}.Holds(key) }

func higher(a, b []byte) []byte { return slices.MaxFunc([][]byte{a, b}, bytes.Compare) }
func lower(a, b []byte) []byte  { return slices.MinFunc([][]byte{a, b}, bytes.Compare) }

func everything() span { return span{[]byte{0}, []byte{0xff}} }

func metaKey() []byte { return []byte{metaSpace} }

func collectionKey(name string) []byte { return append([]byte{collectionSpace}, name...) }

func tokenKey(id string) []byte { return append([]byte{tokenSpace}, id...) }

func tallyKey(name string) []byte { return append([]byte{tallySpace}, name...) }

func recordKey(collection uint64, key []byte) []byte {
	k := append(make([]byte, 0, recordPrefix+len(key)), recordSpace)
	return append(binary.BigEndian.AppendUint64(k, collection), key...)
}

func parseRecordKey(k []byte) (collection uint64, key []byte) {
	return binary.BigEndian.Uint64(k[1:]), k[recordPrefix:]
}

func recordSpan(collection uint64) span {
	return span{recordKey(collection, nil), recordKey(collection+1, nil)}
}

func expiryKey(collection uint64, slot ttl.Time, key []byte) []byte {
	k := append(make([]byte, 0, expiryPrefix+len(key)), expirySpace)
	k = binary.BigEndian.AppendUint64(k, collection)
	return append(binary.BigEndian.AppendUint64(k, uint64(slot)), key...)
}

func parseExpiryKey(k []byte) (collection uint64, slot ttl.Time, key []byte) {
	return binary.BigEndian.Uint64(k[1:]), ttl.Time(binary.BigEndian.Uint64(k[9:])), k[expiryPrefix:]
}

// expirySpan is a collection's index entries with slots up to and with through.
func expirySpan(collection uint64, through ttl.Time) span {
	return span{expiryKey(collection, 0, nil), expiryKey(collection, through+1, nil)}
}

func expiryValue(revision uint64, size int) []byte {
	return binary.AppendUvarint(binary.AppendUvarint(make([]byte, 0, 12), revision), uint64(size))
}

func parseExpiryValue(v []byte) (revision uint64, size int) {
	revision, n := binary.Uvarint(v)
	bytes, _ := binary.Uvarint(v[max(n, 0):])
	return revision, int(bytes)
}

func linkKey(collection uint64, key []byte, parent *pb.Parent) []byte {
	return append(prefixed(linkSpace, collection, parent.CollectionId, parent.CreatedRevision).start, key...)
}

// linkSpan is a collection's links to one parent or, for a revision of 0, to all of one collection.
func linkSpan(collection, parentCollection, createdRevision uint64) span {
	if createdRevision == 0 {
		return prefixed(linkSpace, collection, parentCollection)
	}
	return prefixed(linkSpace, collection, parentCollection, createdRevision)
}

func queueKey(collection uint64, l lane, number uint64) []byte {
	return binary.BigEndian.AppendUint64(append(prefixed(queueSpace, collection).start, byte(l)), number)
}

func entryKey(collection, index uint64, value, key []byte) []byte {
	k := append(make([]byte, 0, indexPrefix+len(value)+len(key)), indexSpace)
	k = binary.BigEndian.AppendUint64(binary.BigEndian.AppendUint64(k, collection), index)
	return append(append(k, value...), key...)
}

func entryValue(key []byte) []byte { return binary.AppendUvarint(nil, uint64(len(key))) }

// parseEntry takes apart an entry of a secondary index.
func parseEntry(k, v []byte) (value, key []byte) {
	length, _ := binary.Uvarint(v)
	split := len(k) - int(min(length, uint64(len(k)-indexPrefix)))
	return k[indexPrefix:split], k[split:]
}

// The feed and its consumers go by name, not by id, so that they follow a
// collection through a drop.
func named(first byte, name string) []byte {
	return append(append(make([]byte, 0, 2+len(name)+8), first, byte(len(name))), name...)
}

func feedKey(name string, revision uint64) []byte {
	return binary.BigEndian.AppendUint64(named(feedSpace, name), revision)
}

func bodyKey(kind imageKind, name string, revision uint64) []byte {
	return binary.BigEndian.AppendUint64(named(byte(kind), name), revision)
}

// feedSpan is the chunks that end later than after, and no later than through.
func feedSpan(name string, after, through uint64) span {
	return span{feedKey(name, after+1), feedKey(name, through+1)}
}

func consumerKey(collection, name string) []byte {
	return append(named(consumerSpace, collection), name...)
}

func parseConsumerKey(k []byte) (collection, name string) {
	split := 2 + int(k[1])
	return string(k[2:split]), string(k[split:])
}

func answerKey(issuedAt ttl.Time, id []byte) []byte {
	k := append(make([]byte, 0, 9+len(id)), answerSpace)
	return append(binary.BigEndian.AppendUint64(k, uint64(max(issuedAt, 0))), id...)
}

func receiptKey(first byte, period int64, token string, id []byte) []byte {
	k := prefixed(first, uint64(period)).start
	return slices.Concat(k, []byte{byte(len(token))}, []byte(token), id)
}

// periodsBefore is the receipts or the bases in a key space that belong to the periods before one.
func periodsBefore(first byte, period int64) span {
	return space(first).before(prefixed(first, uint64(period)).start)
}

// periodsFrom is those of a period and of all later ones.
func periodsFrom(first byte, period int64) span {
	return span{prefixed(first, uint64(period)).start, space(first).end}
}

// receiptSpan is the receipts of format 1 in the periods before one.
func receiptSpan(before int64) span { return periodsBefore(plainReceiptSpace, before) }
