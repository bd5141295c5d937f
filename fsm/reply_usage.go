package fsm

import (
	"bytes"
	"iter"
	"sync"
	"sync/atomic"

	"github.com/cockroachdb/pebble/v2"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/lapse/lapse/model/pb"
)

// replySpaces are the key spaces that hold what is kept for retries.
var replySpaces = []byte{answerSpace, answerBaseSpace, plainReceiptSpace, receiptSpace, receiptBaseSpace}

// replyUsage counts the bytes in a store's replySpaces. It is counted from Pebble once,
// and then follows each entry. It is kept in buckets, each the keys with one prefix,
// so that an eviction does not have to read what it deletes.
//
// No result of apply depends on it. Machine.writing guards the buckets.
type replyUsage struct {
	buckets map[string]ReplyUsage
	counted atomic.Bool

	mu  sync.Mutex
	sum ReplyUsage
}

// bucketOf is a period or, for answers, 256 milliseconds of the time of issue.
func bucketOf(key []byte) []byte {
	if key[0] == answerSpace {
		return key[:min(len(key), 1+7)]
	}
	return key[:min(len(key), 1+8)]
}

// add counts a pair, whose value may be nil, or with a sign of -1 takes it away. It counts as large
// what was admitted as large. From format 2 a reply is marked so, and every base is large.
func (u *ReplyUsage) add(key, value []byte, sign int) {
	size, large := pairSize(key, value), 0
	switch {
	case key[0] == plainReceiptSpace:
		if u.Format1 += uint64(sign * size); len(value) > mostSmall(1) {
			large = size
		}
	case key[0] == answerSpace && !hasField(value, packedField):
		u.Format1, large = u.Format1+uint64(sign*size), largeBodyBytes(value)
	case isBaseKey(key), key[0] == answerSpace && hasField(value, largeAnswerField), key[0] == receiptSpace && hasField(value, largeReceiptField):
		large = size
	}
	u.Total, u.Large = u.Total+uint64(sign*size), u.Large+uint64(sign*large)
}

// largeBodyBytes returns the size of the bodies in an answer of format 1, or 0 if they are small.
func largeBodyBytes(answer []byte) (size int) {
	records := 0
	for result := range fieldValues(answer, resultField) {
		for record := range fieldValues(result, recordsField) {
			records++
			for body := range fieldValues(record, bodyField) {
				size += len(body)
			}
		}
	}
	if size <= mostSmall(records) {
		return 0
	}
	return size
}

// These fields are read from the encoded replies. Decoding all of a million of them would delay a start.
var (
	packedField, largeAnswerField = fieldNumber(&pb.Answer{}, "packed"), fieldNumber(&pb.Answer{}, "large")
	largeReceiptField             = fieldNumber(&pb.StoredReceipt{}, "large")
	resultField, recordsField     = fieldNumber(&pb.Answer{}, "result"), fieldNumber(&pb.Result{}, "records")
	bodyField                     = fieldNumber(&pb.Record{}, "body")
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

func (u *replyUsage) change(key, old, value []byte) {
	bucket := u.buckets[string(bucketOf(key))]
	bucket.add(key, old, -1)
	bucket.add(key, value, +1)
	u.buckets[string(bucketOf(key))] = bucket
	u.sum.add(key, old, -1)
	u.sum.add(key, value, +1)
}

// count adds the pairs in a span. The caller holds u.mu.
func (u *replyUsage) count(db pebble.Reader, keys span, step func()) error {
	return walk(db, keys, func(key, value []byte) error {
		if step(); value == nil {
			value = []byte{}
		}
		u.change(key, nil, value)
		return nil
	})
}

// load counts the store, unless that has been done.
func (u *replyUsage) load(db *progress) error {
	if u.counted.Load() {
		return nil
	}
	u.mu.Lock()
	defer u.mu.Unlock()
	u.buckets, u.sum = map[string]ReplyUsage{}, ReplyUsage{}
	for _, first := range replySpaces {
		if err := u.count(db, space(first), db.step); err != nil {
			return err
		}
	}
	u.counted.Store(true)
	return nil
}

// follow takes in an entry that has been committed, and returns how many bytes it has deleted.
func (u *replyUsage) follow(t *txn) (deleted uint64, _ error) {
	u.mu.Lock()
	defer u.mu.Unlock()
	for _, c := range t.replyChanges {
		u.change(c.key, c.old, c.value)
		deleted += uint64(pairSize(c.key, c.old))
	}
	before := u.sum.Total
	for _, cleared := range t.cleared {
		if !bytes.Contains(replySpaces, cleared.start[:1]) {
			continue
		}
		// A bucket at the edge of the span may have keys left, so each is counted again.
		var touched []span
		for prefix, bucket := range u.buckets {
			if keys := startingWith([]byte(prefix)); keys.holds(cleared.start) || cleared.holds(keys.start) {
				u.sum = ReplyUsage{u.sum.Total - bucket.Total, u.sum.Large - bucket.Large, u.sum.Format1 - bucket.Format1}
				delete(u.buckets, prefix)
				touched = append(touched, keys)
			}
		}
		for _, keys := range touched {
			if err := u.count(t.db, keys, t.progress.step); err != nil {
				return 0, err
			}
		}
	}
	return deleted + before - u.sum.Total, nil
}

// ReplyUsage returns how much is stored for retries, as of the last entry applied.
func (m *Machine) ReplyUsage() (ReplyUsage, error) {
	v, err := m.View()
	if err != nil {
		return ReplyUsage{}, err
	}
	defer v.Release()
	u := &v.store.replies
	if !u.counted.Load() {
		m.writing.Lock()
		err = u.load(&progress{Reader: v.store.db})
		m.writing.Unlock()
	}
	u.mu.Lock()
	defer u.mu.Unlock()
	return u.sum, err
}
