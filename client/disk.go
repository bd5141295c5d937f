package client

import "github.com/lapse/lapse/rpc/lapsev1"

// Disk is the file system of a member's data directory, and an estimate of what the member keeps on it, in bytes.
type Disk struct {
	// Reserve is the free space below which new data is refused. Size, Free and Reserve are 0 if the file system
	// cannot report its size.
	Size, Free, Reserve uint64
	// Short says that new data is refused because of this disk.
	Short bool
	// Encrypted says that the member runs with --data-key.
	Encrypted bool
	// Indexes are the expiry index, the secondary indexes, and the links to parents.
	// Replies are the answers that are stored for retries.
	Records, Indexes, Feed, Replies, Log uint64
	// Unflushed is the data that has been applied and is still only in memory. It is in none of the other
	// figures.
	Unflushed uint64
	// Reclaimable is the data that has been removed, and whose space a compaction has yet to free.
	Reclaimable uint64
	// Ballast is a file that the member deletes if something else fills the disk.
	Ballast uint64
}

func newDisk(d *lapsev1.Disk) *Disk {
	if d == nil {
		return nil
	}
	return &Disk{
		Size: d.SizeBytes, Free: d.FreeBytes, Reserve: d.ReserveBytes, Short: d.Short, Encrypted: d.Encrypted,
		Records: d.RecordsBytes, Indexes: d.IndexesBytes, Feed: d.FeedBytes, Replies: d.RepliesBytes, Log: d.LogBytes,
		Unflushed: d.UnflushedBytes, Reclaimable: d.ReclaimableBytes, Ballast: d.BallastBytes,
	}
}
