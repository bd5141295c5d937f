package keyspace

import (
	"context"
	"strings"
	"sync/atomic"

	"github.com/cespare/xxhash/v2"

	"github.com/lapse/lapse/model/pb"
)

// Keys are scanned in order, so the position of a scan is the next key. But clients take SCAN's cursor for a number, and
// some keep only 53 bits of it. So a cursor is a hash of that key. The member remembers the keys of its recent cursors.
// It finds that of any other cursor, such as one from another member, by walking the keys. If that key has gone, the
// scan starts again. Its client then gets some keys twice, which SCAN allows, and misses none.

// cursorBits is the size of a cursor.
const cursorBits = 52

// recentCursors has the keys of recent cursors, each at the position that its cursor gives.
var recentCursors [4096]atomic.Pointer[Key]

func (key Key) cursor() uint64 {
	return (xxhash.Sum64String(key.Name)+uint64(key.Database))%(1<<cursorBits) + 1
}

// Cursor returns the cursor for the key from which a scan goes on. It is 0 for no key, which ends the scan.
func Cursor(db Database, next string) uint64 {
	if next == "" {
		return 0
	}
	key := &Key{db, next}
	recentCursors[key.cursor()%uint64(len(recentCursors))].Store(key)
	return key.cursor()
}

// Position returns the key from which a scan of the keys with a prefix goes on, or "" for the start.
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
