package storage

import (
	"sync"

	"github.com/cockroachdb/pebble/v2"
)

// keyOverhead is about what a key takes in a memtable beyond what it takes in a batch.
const keyOverhead = 24

// unflushed estimates the bytes in the memtables. Pebble's metrics report only the memory that memtables have
// reserved, and reading them takes a lock that is held during writes to the disk.
type unflushed struct {
	mu sync.Mutex
	// committed is the size of every batch so far, and flushed is the part of that which is on disk.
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

// subtract counts a flush of some bytes. Pebble measures those a little differently from add.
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

// clearThrough notes that everything up to a value of position is on disk. That keeps the small errors of subtract
// from adding up.
func (u *unflushed) clearThrough(position uint64) {
	u.mu.Lock()
	defer u.mu.Unlock()
	u.flushed = max(u.flushed, position)
}
