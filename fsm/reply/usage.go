package reply

import (
	"iter"
	"sync"

	"github.com/cockroachdb/pebble/v2"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/lapse/lapse/fsm/keys"
	"github.com/lapse/lapse/fsm/storage"
	"github.com/lapse/lapse/model/pb"
)

// UsageCounter counts the bytes in a store's keys.ReplySpaces. It reads them all once, and is then updated after
// each entry. The count is kept in buckets, each for the keys with one prefix, so that an eviction does not have
// to read what it deletes. No result of apply depends on it. The zero value is ready for Load.
type UsageCounter struct {
	mu sync.Mutex

	// buckets is nil until the store has been counted.
	buckets map[string]Usage

	sum Usage
}

// bucketOf returns the prefix that names a key's bucket. A bucket is one period or, for replies to request ids,
// 256 milliseconds of their time of issue.
func bucketOf(key []byte) []byte {
	if key[0] == keys.IDReplySpace {
		// This is the space, and the time of issue without its lowest byte.
		return key[:min(len(key), 1+7)]
	}
	return key[:min(len(key), 1+8)]
}

// Add adds a key and its value to the usage, or subtracts them if sign is -1. A nil value counts nothing. From format
// 2, a pair counts as large if it is a base, or a reply that was marked as large when it was stored. A reply of format
// 1 has no mark, and is judged by its size.
func (u *Usage) Add(key, value []byte, sign int) {
	size, large := pairSize(key, value), 0
	switch {
	case key[0] == keys.Format1DoorReplySpace:
		if u.Format1 += uint64(sign * size); len(value) > maxSmallBytes(1) {
			large = size
		}
	case key[0] == keys.IDReplySpace && !hasField(value, packedField):
		u.Format1, large = u.Format1+uint64(sign*size), largeBodyBytes(value)
	case isBaseKey(key), keys.IsIDReply(key) && hasField(value, largeByIDField), key[0] == keys.DoorReplySpace && hasField(value, largeDoorReplyField):
		large = size
	}
	u.Total, u.Large = u.Total+uint64(sign*size), u.Large+uint64(sign*large)
}

// largeBodyBytes returns the size of the bodies in an encoded pb.StoredReply of format 1, or 0 if they are small.
func largeBodyBytes(stored []byte) (size int) {
	records := 0
	for result := range fieldValues(stored, resultField) {
		for record := range fieldValues(result, recordsField) {
			records++
			for body := range fieldValues(record, bodyField) {
				size += len(body)
			}
		}
	}
	if size <= maxSmallBytes(records) {
		return 0
	}
	return size
}

// These fields are read straight from the encoded replies, because fully decoding a million replies would delay a
// start.
var (
	packedField, largeByIDField = fieldNumber(&pb.StoredReply{}, "packed"), fieldNumber(&pb.StoredReply{}, "large")
	largeDoorReplyField         = fieldNumber(&pb.StoredDoorReply{}, "large")
	resultField, recordsField   = fieldNumber(&pb.StoredReply{}, "result"), fieldNumber(&pb.Result{}, "records")
	bodyField                   = fieldNumber(&pb.Record{}, "body")
)

func fieldNumber(message proto.Message, name protoreflect.Name) protowire.Number {
	return message.ProtoReflect().Descriptor().Fields().ByName(name).Number()
}

// fieldValues yields each occurrence of a field in an encoded message: its contents if it has a length, and otherwise nil.
func fieldValues(message []byte, field protowire.Number) iter.Seq[[]byte] {
	return func(yield func([]byte) bool) {
		for rest := message; ; {
			number, kind, size := protowire.ConsumeField(rest)
			if size < 0 {
				return
			}
			var contents []byte
			if number == field && kind == protowire.BytesType {
				_, _, tag := protowire.ConsumeTag(rest)
				contents, _ = protowire.ConsumeBytes(rest[tag:])
			}
			if rest = rest[size:]; number == field && !yield(contents) {
				return
			}
		}
	}
}

func hasField(message []byte, field protowire.Number) bool {
	for range fieldValues(message, field) {
		return true
	}
	return false
}

func (u *UsageCounter) change(key, old, value []byte) {
	bucket := u.buckets[string(bucketOf(key))]
	bucket.Add(key, old, -1)
	bucket.Add(key, value, +1)
	u.buckets[string(bucketOf(key))] = bucket
	u.sum.Add(key, old, -1)
	u.sum.Add(key, value, +1)
}

// count adds the pairs in a span. The caller holds u.mu.
func (u *UsageCounter) count(db pebble.Reader, span keys.Span, onRead func()) error {
	return storage.Walk(db, span, func(key, value []byte) error {
		if onRead(); value == nil {
			value = []byte{}
		}
		u.change(key, nil, value)
		return nil
	})
}

// Load counts the replies in a store, unless that has been done since the last Reset. It calls onRead for each
// value that it reads. The caller must ensure that nothing writes to the store during the call.
func (u *UsageCounter) Load(db pebble.Reader, onRead func()) error {
	u.mu.Lock()
	defer u.mu.Unlock()
	if u.buckets != nil {
		return nil
	}
	u.buckets, u.sum = map[string]Usage{}, Usage{}
	for _, first := range keys.ReplySpaces {
		if err := u.count(db, keys.SpaceSpan(first), onRead); err != nil {
			u.buckets = nil
			return err
		}
	}
	return nil
}

// Reset forgets the count, because the store has been replaced or closed.
func (u *UsageCounter) Reset() {
	u.mu.Lock()
	defer u.mu.Unlock()
	u.buckets = nil
}

// Usage returns the count, and whether the store has been counted.
func (u *UsageCounter) Usage() (_ Usage, loaded bool) {
	u.mu.Lock()
	defer u.mu.Unlock()
	return u.sum, u.buckets != nil
}

// Update counts the changes of an entry that has been committed, and returns how many bytes the entry has deleted.
// It calls onRead for each value that it reads.
func (u *UsageCounter) Update(t *Txn, onRead func()) (deleted uint64, _ error) {
	u.mu.Lock()
	defer u.mu.Unlock()
	for _, c := range t.changes {
		u.change(c.key, c.old, c.value)
		deleted += uint64(pairSize(c.key, c.old))
	}
	before := u.sum.Total
	for _, evicted := range t.Evicted.Spans {
		// A bucket at the edge of the span may have keys left, so every bucket that the span touches is counted
		// again.
		var touched []keys.Span
		for prefix, bucket := range u.buckets {
			if span := keys.PrefixSpan([]byte(prefix)); span.Contains(evicted.Start) || evicted.Contains(span.Start) {
				u.sum = Usage{u.sum.Total - bucket.Total, u.sum.Large - bucket.Large, u.sum.Format1 - bucket.Format1}
				delete(u.buckets, prefix)
				touched = append(touched, span)
			}
		}
		for _, span := range touched {
			if err := u.count(t.db, span, onRead); err != nil {
				return 0, err
			}
		}
	}
	return deleted + before - u.sum.Total, nil
}
