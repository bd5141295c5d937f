package storage

import (
	"maps"
	"slices"

	"github.com/cockroachdb/pebble/v2"
	"google.golang.org/protobuf/proto"
)

// Batch is a Pebble batch that keeps its first error.
type Batch struct {
	*pebble.Batch
	err error
}

func (b *Batch) Note(err error) {
	if b.err == nil {
		b.err = err
	}
}

func (b *Batch) Put(key []byte, message proto.Message) {
	// It is encoded in place, which saves a large record two copies.
	set := b.SetDeferred(len(key), proto.Size(message))
	copy(set.Key, key)
	_, err := proto.MarshalOptions{Deterministic: true, UseCachedSize: true}.MarshalAppend(set.Value[:0], message)
	b.Note(err)
	b.Note(set.Finish())
}

// PutBytes sets a key to a value, or deletes the key if the value is nil.
func (b *Batch) PutBytes(key, value []byte) {
	if value != nil {
		b.Note(b.Set(key, value, nil))
	} else {
		b.Note(b.Delete(key, nil))
	}
}

// PutOrDelete writes messages by Pebble key, and deletes where there is nil.
func PutOrDelete[M proto.Message](b *Batch, messages map[string]M) {
	for _, key := range slices.Sorted(maps.Keys(messages)) {
		if m := messages[key]; m.ProtoReflect().IsValid() {
			b.Put([]byte(key), m)
		} else {
			b.PutBytes([]byte(key), nil)
		}
	}
}
