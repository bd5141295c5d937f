package logstore

import (
	"slices"

	"github.com/hashicorp/raft"
)

// entryOverhead is roughly the space that an entry takes in addition to its data.
const entryOverhead = 128

// Size returns an entry's size, as every limit on bytes counts it.
func Size(entry *raft.Log) uint64 { return uint64(len(entry.Data)) + entryOverhead }

// sizeIndex keeps the log's first and last index in memory, and gives the size of any range of entries.
type sizeIndex struct {
	first uint64
	// starts[i] is the size of all the entries that were appended before entry first+i. total is the size of all
	// that have been appended.
	starts []uint64
	total  uint64
}

// bounds returns the first and last index; zeros if the log is empty.
func (l *sizeIndex) bounds() (first, last uint64) {
	if len(l.starts) == 0 {
		return 0, 0
	}
	return l.first, l.first + uint64(len(l.starts)) - 1
}

func (l *sizeIndex) append(entry *raft.Log) {
	if len(l.starts) == 0 {
		l.first = entry.Index
	}
	l.starts = append(l.starts, l.total)
	l.total += Size(entry)
}

// position returns the offset in starts of a log index, clamped to the range from 0 to len(starts).
func (l *sizeIndex) position(index uint64) int {
	return int(min(max(index, l.first)-l.first, uint64(len(l.starts))))
}

// bytesFrom returns the size of the entries from index to the end of the log.
func (l *sizeIndex) bytesFrom(index uint64) uint64 {
	if i := l.position(index); i < len(l.starts) {
		return l.total - l.starts[i]
	}
	return 0
}

// tail returns the first index of the longest suffix of the log whose size is at most bytes.
func (l *sizeIndex) tail(bytes uint64) uint64 {
	i, _ := slices.BinarySearch(l.starts, l.total-min(bytes, l.total))
	return l.first + uint64(i)
}

func (l *sizeIndex) dropBefore(index uint64) {
	i := l.position(index)
	l.first, l.starts = l.first+uint64(i), l.starts[i:]
}

func (l *sizeIndex) dropFrom(index uint64) {
	l.total -= l.bytesFrom(index)
	l.starts = l.starts[:l.position(index)]
}
