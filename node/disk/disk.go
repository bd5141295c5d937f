// Package disk looks after one member's own disk. It measures the free space (disk.go) and reports it (report.go),
// takes snapshots and cuts the log (log.go), compacts deleted data out of the state (compaction.go), and makes room on
// a disk that has filled (ballast.go). Package spaceguard is the leader's side, which uses the members' reports to
// refuse commands.
//
// Invariants:
//
//   - Nothing here is replicated, or changes the result of a command.
//   - A measurement never replaces a later one.
//   - A report covers at least the entries up to the applied index that it states.
//
// Start with Keeper.Run.
package disk

import (
	"cmp"
	"context"
	"log/slog"
	"sync"
	"sync/atomic"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/dustin/go-humanize"

	"github.com/lapse/lapse/fsm"
	"github.com/lapse/lapse/fsm/storage"
	"github.com/lapse/lapse/internal/base/datadir"
	"github.com/lapse/lapse/internal/base/diskspace"
	"github.com/lapse/lapse/internal/base/wait"
	"github.com/lapse/lapse/internal/consensus"
	"github.com/lapse/lapse/internal/consensus/logstore"
	"github.com/lapse/lapse/node/loglimit"
	"github.com/lapse/lapse/node/spaceguard"
)

// Status describes the file system of the data directory.
type Status struct {
	// Total is 0 if the file system cannot report its size.
	Free, Total uint64
	// Reserve is the free space below which new data is refused. Short is set when the space that will be free
	// after the next flush falls to Reserve, and is cleared once that space is an eighth above Reserve.
	Reserve uint64
	Short   bool
	// Encrypted is set if the state and the log are encrypted.
	Encrypted bool
}

// Config is what a Keeper needs from its member.
type Config struct {
	Dir *datadir.Dir
	// FS is the file system of the state.
	FS  vfs.FS
	Log *slog.Logger
	// MinFree is the value of --min-free, or 0 for a reserve that suits the size of the disk.
	MinFree uint64
	// TrailingLog is the value of --trailing-log. It is reduced on a small disk if TrailingLogIsDefault is set.
	TrailingLog          uint64
	TrailingLogIsDefault bool
	Encrypted            bool
	Timers               *consensus.DiskTimers
	// Raft returns nil while Raft is not running.
	Raft func() *consensus.Raft
	// AfterSnapshot is called after each attempt to take a snapshot.
	AfterSnapshot func()
	// ReportShortage is called after each periodic measurement that finds the disk short of space.
	ReportShortage func(context.Context) error
}

// Keeper measures one member's disk, and frees space on it.
type Keeper struct {
	config  Config
	machine *fsm.Machine
	store   *logstore.Store

	// measuring is held during a measurement, so that an earlier measurement cannot replace a later one.
	measuring sync.Mutex
	latest    atomic.Pointer[measurement]
	usage     atomic.Pointer[usageEstimate]
	// uncut is the size of the log entries that the last snapshot has covered. It returns to 0 once the log has
	// been cut.
	uncut atomic.Uint64
	// snapshotDue wakes maintainLog.
	snapshotDue chan struct{}
	warnings    loglimit.Limiter
}

// measurement is the disk's free space, and the state's pending flushes and compactions, at one moment.
type measurement struct {
	Status
	storage.Pressure
	plan diskspace.Plan
	// expectedFree is what will be free once the memtables are flushed and the compaction in progress has ended.
	expectedFree uint64
}

// room returns how much more can be written before the member is short of space.
func (m measurement) room() uint64 { return m.expectedFree - min(m.expectedFree, m.Reserve) }

// reclaiming reports whether so much data has been deleted that a member which is short of space will compact it away,
// and then take new data again. The compaction needs 1/shortShare of the used space to be deleted data, and Short is
// cleared only once an eighth of Reserve is free above Reserve.
func (m measurement) reclaiming() bool {
	return !m.Blocked && m.Garbage >= max(m.Reserve/8, (m.Total-min(m.Total, m.Free))/shortShare)
}

// New returns a Keeper. Until Attach, only ReleaseBallast may be called, which opening the state may need.
func New(config Config) *Keeper { return &Keeper{config: config, snapshotDue: make(chan struct{}, 1)} }

// Attach gives the Keeper the state and the log, once they are open.
func (k *Keeper) Attach(machine *fsm.Machine, store *logstore.Store) {
	k.machine, k.store = machine, store
}

// Run measures the disk, maintains the log and compacts the state, until ctx ends.
func (k *Keeper) Run(ctx context.Context) {
	var tasks sync.WaitGroup
	idle := make(chan struct{}, 1)
	tasks.Go(func() { k.watch(ctx) })
	tasks.Go(func() { k.maintainLog(ctx, idle) })
	tasks.Go(func() { k.runCompactions(ctx, idle) })
	tasks.Wait()
}

// Measure brings Status up to date.
func (k *Keeper) Measure() { k.measure() }

// Status returns the latest measurement of this member's disk.
func (k *Keeper) Status() Status {
	status := k.lastMeasurement().Status
	status.Encrypted = k.config.Encrypted
	return status
}

func (k *Keeper) lastMeasurement() measurement {
	if m := k.latest.Load(); m != nil {
		return *m
	}
	return measurement{plan: diskspace.PlanFor(0)}
}

func (k *Keeper) measure() measurement {
	k.measuring.Lock()
	defer k.measuring.Unlock()
	// The state is read before the disk, so that the bytes of a flush which ends in between are counted twice rather
	// than not at all.
	pressure, was := k.machine.Pressure(), k.lastMeasurement()
	usage, err := k.config.FS.GetDiskUsage(k.config.Dir.StatePath())
	if err != nil {
		return was // If the file system cannot report its usage, a full disk shows only as failed writes.
	}
	m := measurement{Status: Status{Free: usage.AvailBytes, Total: usage.TotalBytes}, Pressure: pressure, plan: diskspace.PlanFor(usage.TotalBytes)}
	m.Reserve = max(cmp.Or(k.config.MinFree, m.plan.Reserve), m.plan.MinReserve)
	m.expectedFree = m.Free + m.Compacting - min(m.Free+m.Compacting, m.Unflushed)
	m.Short = m.room() == 0 || was.Short && m.room() < m.Reserve/8
	if k.latest.Store(&m); m.Short && !was.Short {
		k.config.Log.Warn("the disk is nearly full, so new data is refused", "free", humanize.IBytes(m.Free), "min_free", humanize.IBytes(m.Reserve))
	} else if was.Short && !m.Short {
		k.config.Log.Info("the disk has room again", "free", humanize.IBytes(m.Free))
	}
	if m.Blocked && k.warnings.Allow("state") {
		k.config.Log.Warn("the disk has no room for a flush or a compaction, which will be tried again", "free", humanize.IBytes(m.Free))
	}
	return m
}

// watch periodically measures the disk, and creates or deletes the ballast file, until ctx ends.
func (k *Keeper) watch(ctx context.Context) {
	for pause := spaceguard.CheckInterval; wait.For(ctx, pause); {
		m := k.measure()
		k.keepBallast(m)
		if pause = spaceguard.CheckInterval; m.room() > spaceguard.AmpleRoom {
			pause = spaceguard.RoomyCheckInterval
		}
		if m.Short {
			brief, cancel := context.WithTimeout(ctx, spaceguard.ShortageTime/2)
			_ = k.config.ReportShortage(brief) // The request reports the shortage to a leader of 1.0.0, which does not poll.
			cancel()
		}
	}
}
