package fsm

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"strings"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/lapse/lapse/fsm/query"
	"github.com/lapse/lapse/fsm/state"
	"github.com/lapse/lapse/fsm/verify"
	"github.com/lapse/lapse/model/errcode"
	"github.com/lapse/lapse/model/pb"
	"github.com/lapse/lapse/ttl"
)

const (
	// origin is 2030-01-01, from which tests count their time.
	origin      ttl.Time = 1_893_456_000_000
	testTerm             = 1
	testDir              = "state"
	testVersion          = "1.1.0"
)

// tester is what testing.T, testing.B and rapid.T have in common.
type tester interface {
	Helper()
	Cleanup(func())
	Fatalf(string, ...any)
}

func check(t tester, err error) {
	t.Helper()
	if err != nil {
		t.Fatalf("%v", err)
	}
}

func wantError(t tester, err error, text string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), text) {
		t.Fatalf("got error %v, want one with %q", err, text)
	}
}

// replica is a Machine with the log that Raft would keep for it.
type replica struct {
	*Machine
	t   tester
	fs  vfs.FS
	log [][]byte
}

func newReplica(t tester) *replica { return openReplica(t, vfs.NewCrashableMem()) }

// newestReplica has the newest format, by its first entry.
func newestReplica(t tester) *replica {
	r := newReplica(t)
	r.apply(0, &pb.Command{Kind: &pb.Command_RaiseFormat{RaiseFormat: &pb.RaiseFormat{To: pb.MaxFormat}}})
	return r
}

func openReplica(t tester, fs vfs.FS) *replica {
	t.Helper()
	r := &replica{t: t, fs: fs}
	r.open()
	t.Cleanup(func() {
		if err := r.Close(); r.Err() == nil {
			check(t, err)
		}
	})
	return r
}

func (r *replica) open() {
	r.t.Helper()
	m, err := Open(Options{Dir: testDir, FS: r.fs, Version: testVersion})
	check(r.t, err)
	r.Machine = m
}

func (r *replica) restart() {
	r.t.Helper()
	check(r.t, r.Close())
	r.open()
}

// powerLoss returns the disk as a power loss would leave it, with some share of
// what was not synced.
func powerLoss(fs *vfs.MemFS, seed uint64) *vfs.MemFS {
	return fs.CrashClone(vfs.CrashCloneCfg{UnsyncedDataPercent: int(seed % 3 * 50), RNG: rand.New(rand.NewPCG(seed, 0))})
}

func (r *replica) crash(seed uint64) {
	r.t.Helper()
	r.fs = powerLoss(r.fs.(*vfs.MemFS), seed)
	r.restart()
}

// replay gives the machine a whole log, as Raft does after a start.
func (r *replica) replay(log [][]byte) {
	r.t.Helper()
	r.log = log
	held := r.Applied()
	for i, data := range log {
		_, err := r.Apply(uint64(i+1), testTerm, data)
		if uint64(i) >= held {
			check(r.t, err)
		} else if !errors.Is(err, ErrReplayed) {
			r.t.Fatalf("entry %d, given again: %v", i+1, err)
		}
	}
}

func (r *replica) try(entry *pb.Entry) ([]*pb.Result, error) {
	data, err := EncodeEntry(entry, r.Format(), testVersion)
	check(r.t, err)
	r.log = append(r.log, data)
	return r.Apply(uint64(len(r.log)), testTerm, data)
}

func (r *replica) entry(at ttl.Time, commands ...*pb.Command) *pb.Entry {
	entry := &pb.Entry{Term: testTerm, Stamp: int64(at), Commands: commands}
	r.read(func(v *state.View) { entry.ClockEpoch = v.Meta.ClockEpoch })
	return entry
}

// apply logs one entry, all of whose commands must succeed.
func (r *replica) apply(at ttl.Time, commands ...*pb.Command) []*pb.Result {
	r.t.Helper()
	results, err := r.try(r.entry(at, commands...))
	check(r.t, err)
	for _, result := range results {
		check(r.t, errcode.Decode(result.Failure))
	}
	return results
}

func (r *replica) read(use func(*state.View)) {
	r.t.Helper()
	v, err := r.View()
	check(r.t, err)
	defer v.Release()
	use(v)
}

func (r *replica) verify() (report *pb.AuditResponse) {
	r.t.Helper()
	r.read(func(v *state.View) {
		var err error
		report, err = verify.Run(context.Background(), v)
		check(r.t, err)
	})
	return report
}

// hash also requires the state to be sound.
func (r *replica) hash() string {
	r.t.Helper()
	report := r.verify()
	if len(report.Problems) > 0 {
		r.t.Fatalf("verify found: %q", report.Problems)
	}
	return string(report.Hash)
}

func (r *replica) export() []byte {
	var stream bytes.Buffer
	r.read(func(v *state.View) { check(r.t, v.Export(&stream)) })
	return stream.Bytes()
}

// successor returns an empty replica that has caught up by a state stream.
func (r *replica) successor() *replica {
	r.t.Helper()
	next := newReplica(r.t)
	check(r.t, next.Install(bytes.NewReader(r.export())))
	next.log = r.log
	return next
}

// fill puts n records in collection c, with bodies that do not compress.
func (r *replica) fill(prefix string, n, size int, deadline ttl.Time) {
	r.t.Helper()
	random := rand.NewChaCha8([32]byte{})
	var ops []*pb.Operation
	for i := range n {
		body := make([]byte, size)
		_, _ = random.Read(body)
		ops = append(ops, putOp(fmt.Sprintf("%s%07d", prefix, i), body, deadline))
		if len(ops) == 1000 || len(ops)*size >= 1<<20 || i == n-1 {
			r.apply(origin, writeOf(ops...))
			ops = nil
		}
	}
}

// sweepAll removes what is due in a collection, and returns the sweeper's mark.
func (r *replica) sweepAll(collection uint64, now ttl.Time) (mark ttl.Position) {
	r.t.Helper()
	return r.sweepInRounds(collection, now, 512)
}

func (r *replica) sweepInRounds(collection uint64, now ttl.Time, records int) (mark ttl.Position) {
	r.t.Helper()
	for ttl.Due(mark.Slot, now) {
		head, err := r.Head(ttl.Query{Collection: collection, From: mark, Horizon: now + 1, Now: now, Records: records, Bytes: 1 << 20})
		check(r.t, err)
		r.apply(now, sweepOf(collection, head.Candidates...))
		mark = head.Next
	}
	return mark
}

func putOp(key string, body []byte, deadline ttl.Time) *pb.Operation {
	return &pb.Operation{
		Collection: "c", Key: []byte(key), Kind: &pb.Operation_Put{Put: &pb.Put{Body: body}},
		Expiry: &pb.Expiry{Kind: &pb.Expiry_At{At: int64(deadline)}},
	}
}

func writeOf(ops ...*pb.Operation) *pb.Command {
	return &pb.Command{Kind: &pb.Command_Write{Write: &pb.Write{Operations: ops}}}
}

func sweepOf(collection uint64, candidates ...ttl.Candidate) *pb.Command {
	batch := &pb.Sweep_Batch{CollectionId: collection}
	for _, c := range candidates {
		batch.Candidates = append(batch.Candidates, &pb.Sweep_Candidate{Key: c.Key, Revision: c.Revision})
	}
	return &pb.Command{Kind: &pb.Command_Sweep{Sweep: &pb.Sweep{Batches: []*pb.Sweep_Batch{batch}}}}
}

func trimOf(trim *pb.TrimFeed) *pb.Command {
	return &pb.Command{Kind: &pb.Command_TrimFeed{TrimFeed: trim}}
}

func resetOf(to ttl.Time) *pb.Command {
	return &pb.Command{Kind: &pb.Command_ResetClock{ResetClock: &pb.ResetClock{To: int64(to)}}}
}

func dropOf(name string) *pb.Command {
	return &pb.Command{Kind: &pb.Command_DropCollection{DropCollection: &pb.DropCollection{Name: name}}}
}

func setOf(set *pb.SetCollection) *pb.Command {
	return &pb.Command{Kind: &pb.Command_SetCollection{SetCollection: set}}
}

// readFeed returns every event after a revision, page by page.
func readFeed(v *state.View, collection string, after uint64) (events []query.Event, err error) {
	for {
		page, err := query.ReadFeed(v, query.FeedQuery{Collection: collection}, after)
		if events, after = append(events, page.Events...), page.Position; err != nil || after >= v.Revision() {
			return events, err
		}
	}
}
