package inject

import (
	"sync/atomic"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/cockroachdb/pebble/v2/vfs/errorfs"
)

// Disk makes a member's syncs slow. The zero value delays nothing.
type Disk struct {
	delay        atomic.Int64
	delayedSyncs atomic.Int64
}

// Delay sleeps for the delay that is currently set for a sync, if there is one.
func (d *Disk) Delay() {
	if delay := d.delay.Load(); delay > 0 {
		d.delayedSyncs.Add(1)
		time.Sleep(time.Duration(delay))
	}
}

// Wrap returns a file system that calls Delay before each sync.
func (d *Disk) Wrap(files vfs.FS) vfs.FS {
	return errorfs.Wrap(files, errorfs.InjectorFunc(func(op errorfs.Op) error {
		if op.Kind == errorfs.OpFileSync || op.Kind == errorfs.OpFileSyncData {
			d.Delay()
		}
		return nil
	}))
}
