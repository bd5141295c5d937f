package logstore

import "github.com/hashicorp/raft"

// cacheBytes bounds the cache. Raft's own LogCache is bounded in entries only.
const cacheBytes = 8 << 20

// cache holds the last entries of the log, which replication reads back just after they are written.
type cache struct {
	entries []*raft.Log
	bytes   uint64
}

func (c *cache) append(entry *raft.Log) {
	copied := *entry // The entry is copied because the original is part of a Raft future, and would keep that future's results in memory.
	c.entries, c.bytes = append(c.entries, &copied), c.bytes+Size(entry)
	for c.bytes > cacheBytes && len(c.entries) > 1 {
		c.bytes -= Size(c.entries[0])
		c.entries[0], c.entries = nil, c.entries[1:]
	}
}

func (c *cache) get(index uint64) *raft.Log {
	if len(c.entries) == 0 || index < c.entries[0].Index || index-c.entries[0].Index >= uint64(len(c.entries)) {
		return nil
	}
	return c.entries[index-c.entries[0].Index]
}
