// Package diskspace has the arithmetic that keeps a member from filling its disk: how a
// disk of a given size is divided, what uses it, and which commands it has room for.
// It does no I/O.
package diskspace

import (
	"errors"
	"math"
	"syscall"
)

// smallBelow is the size under which a disk is small. On a larger disk, the reserve has room for a compaction of the
// size that Pebble picks by itself.
const smallBelow = 4 << 30

// Plan says how the space of a disk is divided. Every size is in bytes.
//
// The fields named Reserve are thresholds of free space. As a disk fills, new data is refused
// first, at Reserve. Other writes are refused at UpdateReserve, flushes are postponed at
// FlushReserve, and compactions at CompactionReserve. A flush that records removals is still
// allowed, down to LogReserve. That last space is kept for the log, without which nothing could be
// removed.
type Plan struct {
	// Small is set if the member has to bound its compactions and its log to stay within Reserve.
	Small bool

	Reserve, UpdateReserve, FlushReserve, CompactionReserve, LogReserve uint64
	// MinReserve is the lowest value to which --min-free can set Reserve.
	MinReserve uint64
	// Ballast is the size of a file that is deleted when something else has filled the disk. On a small disk it is at
	// least CompactionReserve plus Compaction.
	Ballast uint64
	// Compaction is the size at which a partition (a range of keys; see fsm/storage/partition.go)
	// on a small disk is compacted and split.
	Compaction uint64

	// MemTable bounds the size of one memtable, and Table the size of one table that a compaction
	// writes.
	MemTable, Table uint64
	// TrailingLog and Feed bound the defaults of --trailing-log and --feed-size.
	TrailingLog, Feed uint64
	// HeldLog is how much more log is kept for a follower that is catching up.
	HeldLog uint64
	// InstallMargin is the space that the install of a snapshot leaves free. It
	// covers the memtables that are yet to be flushed, and the growth of the log.
	InstallMargin uint64
}

// PlanFor returns the plan for a disk of total bytes. A disk of unknown size, given as 0, counts
// as large.
func PlanFor(total uint64) Plan {
	if total == 0 {
		total = math.MaxUint64
	}
	p := Plan{
		Small:         total < smallBelow,
		Reserve:       min(max(total/10, 64<<20), 2<<30, total/2),
		Ballast:       64 << 20,
		Compaction:    total / 32,
		MemTable:      min(max(total/128, 1<<20), 16<<20),
		Table:         min(max(total/128, 256<<10), 4<<20),
		TrailingLog:   total / 64,
		Feed:          total / 16,
		HeldLog:       min(total/16, 512<<20),
		InstallMargin: min(total/8, 128<<20),
	}
	p.MinReserve = 128 << 20
	if p.Small {
		p.Ballast, p.MinReserve = total/20, total/10
	}
	p.UpdateReserve = min(p.Reserve/2, 256<<20)
	p.FlushReserve, p.CompactionReserve, p.LogReserve = p.Ballast*3/4, p.Ballast/8, p.Ballast/16
	return p
}

// IsFull reports whether an error says that a disk, or a quota on it, has no room.
func IsFull(err error) bool { return errors.Is(err, syscall.ENOSPC) || errors.Is(err, syscall.EDQUOT) }
