package keyspace

import (
	"cmp"
	"context"
	"strings"

	"github.com/lapse/lapse/fsm/query"
	"github.com/lapse/lapse/model/pb"
	"github.com/lapse/lapse/rpc/redis/glob"
	"github.com/lapse/lapse/rpc/redis/value"
)

// A write cannot have a condition that a range of keys is unchanged. So a transaction or a script that lists or counts
// keys sees them as of its read, and may miss a key that another client adds before its write applies.

// Scan describes which of a database's keys to list.
type Scan struct {
	Database Database
	Pattern  *glob.Pattern
	// Type, if set, is the value.Value.Type of the keys wanted.
	Type string
	// From is the first key to examine. Count is how many to examine, or 0 for all.
	From  string
	Count int
}

// Scan calls visit with the keys that a Scan selects, until visit returns false. It returns the key at which the next
// scan resumes, or "" if there are no more keys.
func (k *Keyspace) Scan(ctx context.Context, s Scan, visit func(name string) (more bool)) (next string) {
	examined, more, from := 0, true, max(s.From, s.Pattern.Prefix)
	offer := func(name string, v func() value.Value) {
		if more && s.Pattern.Match(name) && (s.Type == "" || v().Type() == s.Type) {
			k.Reserve(len(name))
			more = visit(name) && k.err == nil
		}
	}
	k.walk(ctx, s.Database, from, func(name string, record *pb.StoredRecord) bool {
		if !strings.HasPrefix(name, s.Pattern.Prefix) {
			return false
		}
		if examined++; s.Count > 0 && examined > s.Count {
			next = name
			return false
		}
		if e := k.entries[Key{s.Database, name}]; e == nil || !e.changed {
			offer(name, func() value.Value { return value.Decode(record.Body, record.Document, nil) })
		}
		return more
	})
	for key, e := range k.entries {
		if e.changed && e.Exists() && key.Database == s.Database && key.Name >= from && (next == "" || key.Name < next) {
			offer(key.Name, e.Value)
		}
	}
	return next
}

func (k *Keyspace) walk(ctx context.Context, db Database, from string, visit func(name string, record *pb.StoredRecord) (more bool)) {
	if k.settings(db) != nil {
		k.Fail(k.reader.Walk(ctx, query.Range{Collection: db.Collection(), From: []byte(from)}, func(key []byte, record *pb.StoredRecord) bool {
			return visit(string(key), record)
		}))
	}
}

// Count returns how many keys a database has.
func (k *Keyspace) Count(ctx context.Context, db Database) int64 {
	stored, err := k.reader.Count(ctx, query.Selection{Collection: db.Collection()})
	count := int64(stored)
	for key, e := range k.entries {
		if !e.changed || key.Database != db {
			continue
		}
		if e.Exists() {
			count++
		}
		if existed := New(k.reader); existed.Get(key).Exists() {
			count--
		} else {
			err = cmp.Or(err, existed.err)
		}
	}
	k.Fail(err)
	return count
}
