package fsm

import (
	"bytes"
	"sync"
	"sync/atomic"

	"github.com/cockroachdb/pebble/v2"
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

// add counts a pair, whose value may be nil, or with a sign of -1 takes it away.
func (u *ReplyUsage) add(key, value []byte, sign int) {
	size := uint64(sign * pairSize(key, value))
	if u.Total += size; len(value) > smallReplyBytes+smallOperationBytes {
		u.Large += size
	}
	if key[0] == plainReceiptSpace || key[0] == answerSpace && !isPacked(value) {
		u.Format1 += size
	}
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
