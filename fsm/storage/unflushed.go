package storage

import (
	"sync"

	"github.com/cockroachdb/pebble/v2"
)

// keyOverhead is about what a key takes in a memtable beyond what it takes in a batch.
const keyOverhead = 24

// unflushed estimates what the memtables hold. Pebble reports only the memory that they
// have reserved, and takes a lock for that which is held while the disk is written.
type unflushed struct {
	mu sync.Mutex
	// committed counts every batch, and flushed those of them that are on disk.
	committed, flushed uint64
}

func (u *unflushed) bytes() uint64 {
	u.mu.Lock()
	defer u.mu.Unlock()
	return u.committed - u.flushed
}

func (u *unflushed) add(b *pebble.Batch) {
	u.mu.Lock()
	defer u.mu.Unlock()
	u.committed += uint64(b.Len()) + keyOverhead*uint64(b.Count())
}

// subtract takes Pebble's count of a flush, which differs a little from that of add.
func (u *unflushed) subtract(bytes uint64) {
	u.mu.Lock()
	defer u.mu.Unlock()
	u.flushed = min(u.flushed+bytes, u.committed)
}

func (u *unflushed) position() uint64 {
	u.mu.Lock()
	defer u.mu.Unlock()
	return u.committed
}

// clearThrough notes that all is on disk up to a position, which keeps the errors of subtract from adding up.
func (u *unflushed) clearThrough(position uint64) {
	u.mu.Lock()
	defer u.mu.Unlock()
	u.flushed = max(u.flushed, position)
}
