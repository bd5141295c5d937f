package node

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/lapse/lapse/internal/fault"
	"github.com/lapse/lapse/internal/pb"
	"github.com/lapse/lapse/internal/wait"
)

// Every member stores all that is committed, so the leader refuses new data
// while any is short of space. What is left is for deletes, expiries, and the
// compactions that give space back.
const (
	diskCheck                 = 100 * time.Millisecond
	leastReserve, mostReserve = 64 << 20, 2 << 30
	// A follower that is short says so at every check, and is believed for shortageLasts.
	shortageLasts = time.Second
	// squeezeEvery is how often a member that is short compacts away what has been removed.
	squeezeEvery = 2 * time.Second
)

// Disk is the file system of the data directory.
type Disk struct {
	Free, Total uint64
	// Short is set from when Free falls below Reserve until it is an eighth above.
	Reserve uint64
	Short   bool
}

// Disk is as last measured.
func (n *Node) Disk() Disk { return *cmp.Or(n.disk.Load(), &Disk{}) }

func (n *Node) measureDisk() {
	usage, err := n.config.StateFS.GetDiskUsage(n.dir.StatePath())
	if err != nil {
		return // A file system that cannot tell fails its writes when it is full.
	}
	was := n.Disk()
	d := Disk{Free: usage.AvailBytes, Total: usage.TotalBytes}
	d.Reserve = cmp.Or(n.config.MinFree, min(max(d.Total/10, leastReserve), mostReserve, d.Total/2))
	d.Short = d.Free < d.Reserve || was.Short && d.Free < d.Reserve+d.Reserve/8
	if n.disk.Store(&d); d.Short && !was.Short {
		n.log.Warn("the disk is nearly full, so new data is refused", "free", humanize.IBytes(d.Free), "min_free", humanize.IBytes(d.Reserve))
	} else if was.Short && !d.Short {
		n.log.Info("the disk has room again", "free", humanize.IBytes(d.Free))
	}
}

func (n *Node) watchDisk() {
	for pause := diskCheck; wait.For(n.ctx, pause); {
		n.measureDisk()
		d := n.Disk()
		// No load fills a gibibyte in a second.
		if pause = diskCheck; d.Free > d.Reserve+1<<30 {
			pause = time.Second
		}
		if d.Short {
			brief, cancel := context.WithTimeout(n.ctx, shortageLasts/2)
			_ = n.catchUp(brief) // That tells the leader, if there is one.
			cancel()
		}
	}
}

func (n *Node) readPointRequest() *pb.ReadPointRequest {
	if n.Disk().Short {
		return &pb.ReadPointRequest{ShortOfSpace: n.name}
	}
	return &pb.ReadPointRequest{}
}

type shortage struct {
	member string
	at     time.Time
}

func noSpace(member string) error {
	return fault.New(fault.NoSpace, "the disk of %s is nearly full, so new data is refused; delete records, let them expire, or give it more space", member)
}

func (t *term) checkSpace(_ context.Context, command *pb.Command) error {
	var member string
	if t.node.Disk().Short {
		member = t.node.name
	} else if s := t.shortage.Load(); s != nil && time.Since(s.at) < shortageLasts {
		member = s.member
	}
	if member != "" && addsData(command) {
		return noSpace(member)
	}
	return nil
}

func addsData(command *pb.Command) bool {
	return command.GetImport() != nil || command.GetCreateIndex() != nil || len(command.GetDefine().GetCreateIndexes()) > 0 ||
		slices.ContainsFunc(command.GetWrite().GetOperations(), func(op *pb.Operation) bool {
			return op.GetPut() != nil || op.GetAdd() != nil || op.GetPatch() != nil || op.GetIncrement() != nil
		})
}
