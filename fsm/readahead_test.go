package fsm

import (
	"fmt"
	"path/filepath"
	"sync"
	"testing"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/cockroachdb/pebble/v2/vfs/errorfs"

	"github.com/lapse/lapse/fsm/readahead"
	"github.com/lapse/lapse/model/pb"
	"github.com/lapse/lapse/ttl"
)

// blockSized is a body that has a block of a table to itself.
const blockSized = 16 << 10

// slowDisk takes a while over each read of a table, and any number at once.
type slowDisk struct {
	mu                  sync.Mutex
	delay               time.Duration
	reading, maxRecords int
}

func (d *slowDisk) fs() vfs.FS {
	return errorfs.Wrap(vfs.NewMem(), errorfs.InjectorFunc(func(op errorfs.Op) error {
		if op.Kind == errorfs.OpFileReadAt && filepath.Ext(op.Path) == ".sst" {
			time.Sleep(d.note(+1))
			d.note(-1)
		}
		return nil
	}))
}

func (d *slowDisk) note(change int) time.Duration {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.reading += change
	d.maxRecords = max(d.maxRecords, d.reading)
	return d.delay
}

// cold returns a replica with records in collection c, none of them in a cache.
func (d *slowDisk) cold(t *testing.T, records int) *replica {
	r := openReplica(t, d.fs())
	r.fill("k", records, blockSized, origin+1)
	r.restart()
	d.mu.Lock()
	defer d.mu.Unlock()
	d.delay, d.maxRecords = 2*time.Millisecond, 0
	return r
}

// naming returns a command of each kind that names the first records of a cold replica.
func naming(records int) map[string]*pb.Command {
	var keys [][]byte
	var puts, rows []*pb.Operation
	var candidates []ttl.Candidate
	for i := range records {
		key := fmt.Sprintf("k%07d", i)
		row := putOp(key, nil, origin+9)
		row.Origin = &pb.Origin{}
		keys, puts, rows = append(keys, []byte(key)), append(puts, putOp(key, nil, origin+9)), append(rows, row)
		candidates = append(candidates, ttl.Candidate{Key: []byte(key), Revision: uint64(i + 1)})
	}
	return map[string]*pb.Command{
		"write":  writeOf(puts...),
		"sweep":  sweepOf(1, candidates...),
		"import": {Kind: &pb.Command_Import{Import: &pb.Import{Rows: rows, OnConflict: pb.Import_CONFLICT_REPLACE}}},
		"delete": {Kind: &pb.Command_DeleteMatching{DeleteMatching: &pb.DeleteMatching{Collection: "c", Keys: keys}}},
	}
}

func TestSlowDiskIsReadAheadAndChangesNoResult(t *testing.T) {
	const records = 100
	for kind, command := range naming(records) {
		t.Run(kind, func(t *testing.T) {
			disk := &slowDisk{}
			r := disk.cold(t, records)
			at := origin
			if kind == "sweep" {
				at++
			}
			r.apply(at, command)
			same(t, "the revision, after a change to each record", r.view.Revision(), 2*records)
			disk.mu.Lock()
			maxRecords := disk.maxRecords
			disk.mu.Unlock()
			if maxRecords < readahead.Workers/2 {
				t.Errorf("the disk was given at most %d reads at once", maxRecords)
			}
			warm := newReplica(t)
			warm.replay(r.log)
			same(t, "the state is that of a quick disk", r.hash() == warm.hash(), true)
		})
	}
}
