package keyspace

import (
	"context"
	"strings"
	"sync/atomic"

	"github.com/cespare/xxhash/v2"

	"github.com/lapse/lapse/model/pb"
)

// Keys are scanned in order, so the position of a scan is the next key. But clients parse SCAN's cursor as a number,
// and some keep only 53 bits of it. So a cursor is a hash of that key. The member remembers the keys of its recent
// cursors. For any other cursor, such as one from another member, it walks the keys until it finds the key with that
// hash. If that key has gone, the scan starts again from the beginning. The client then gets some keys twice, which
// SCAN allows, and misses none.

// cursorBits is the number of bits in a cursor's hash.
const cursorBits = 52

// recentCursors has the keys of recent cursors. A key's index is its cursor modulo the array's length.
var recentCursors [4096]atomic.Pointer[Key]

func (key Key) cursor() uint64 {
	return (xxhash.Sum64String(key.Name)+uint64(key.Database))%(1<<cursorBits) + 1
}

// Cursor returns the cursor for next, the key at which a scan resumes. If next is empty it returns 0, which ends the
// scan.
func Cursor(db Database, next string) uint64 {
	if next == "" {
		return 0
	}
	key := &Key{db, next}
	recentCursors[key.cursor()%uint64(len(recentCursors))].Store(key)
	return key.cursor()
}

// Position returns the key at which the scan with this cursor resumes, or "" to start from the beginning. prefix is the
// prefix of the keys being scanned.
func (k *Keyspace) Position(ctx context.Context, db Database, prefix string, cursor uint64) (from string) {
	if cursor == 0 {
		return ""
	}
	if key := recentCursors[cursor%uint64(len(recentCursors))].Load(); key != nil && key.Database == db && key.cursor() == cursor {
		return key.Name
	}
	k.walk(ctx, db, prefix, func(name string, _ *pb.StoredRecord) bool {
		if (Key{db, name}).cursor() == cursor {
			from = name
		}
		return from == "" && strings.HasPrefix(name, prefix)
	})
	return from
}
