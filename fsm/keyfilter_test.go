package fsm

import (
	"context"
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/cockroachdb/pebble/v2"

	"github.com/lapse/lapse/fsm/keyfilter"
	"github.com/lapse/lapse/fsm/keys"
	"github.com/lapse/lapse/fsm/query"
	"github.com/lapse/lapse/fsm/state"
	"github.com/lapse/lapse/fsm/storage"
	"github.com/lapse/lapse/model/pb"
	"github.com/lapse/lapse/ttl"
)

// longKey makes a feed reach the size of a segment after some thirty events.
func longKey(i int) string { return fmt.Sprint(i, strings.Repeat("k", 2000)) }

func deleteOp(key string) *pb.Operation {
	return &pb.Operation{Collection: "c", Key: []byte(key), Kind: &pb.Operation_Delete{Delete: &pb.Delete{}}}
}

// withoutKeyFilters returns a view of the same state in which a search has to read the whole feed, and the number of
// filters that it has hidden.
func withoutKeyFilters(t tester, v *state.View) (_ *state.View, hidden int) {
	overlay := storage.OverlayOf(v.Snapshot)
	check(t, storage.Walk(v.Snapshot, keys.SpaceSpan(keys.KeyFilterSpace), func(key, _ []byte) error {
		overlay.Set([]byte(string(key)), nil)
		hidden++
		return nil
	}))
	return &state.View{Store: v.Store, Snapshot: overlay, Meta: v.Meta, Catalog: v.Catalog}, hidden
}

func (r *replica) keyFilters() (count int) {
	r.read(func(v *state.View) { _, count = withoutKeyFilters(r.t, v) })
	return count
}

// chunksSearched returns how many chunks of the feed of c a search for a key reads.
func (r *replica) chunksSearched(key string) (chunks int) {
	r.read(func(v *state.View) {
		_, err := keyfilter.Search(context.Background(), v, "c", []byte(key), func(*pb.Chunk) error { chunks++; return nil })
		check(r.t, err)
	})
	return chunks
}

func TestWhyAnswersTheSameWithKeyFiltersAsWithout(t *testing.T) {
	const keyCount = 120
	for seed := range uint64(4) {
		e, random, filters := newEraser(t, "set c feed=values"), rand.New(rand.NewPCG(seed, 0)), 0
		for step := range 150 {
			switch key := longKey(random.IntN(keyCount)); random.IntN(50) {
			case 0:
				e.apply(origin, dropOf("c"))
				e.do("set c feed=values")
			case 1, 2:
				e.erase("c", key)
			case 3:
				e.do(fmt.Sprintf("trim age=1h bytes=%d", (3+random.IntN(5))*keyfilter.SegmentBytes))
			default:
				for range 1 + random.IntN(6) {
					ops := []*pb.Operation{putOp(key, []byte("body"), ttl.Never), deleteOp(key)}
					e.apply(origin, writeOf(ops[:1+random.IntN(2)]...))
					key = longKey(random.IntN(keyCount))
				}
			}
			if step%30 != 29 {
				continue
			}
			e.hash()
			e.read(func(v *state.View) {
				plain, hidden := withoutKeyFilters(t, v)
				filters += hidden
				for i := range keyCount {
					same(t, fmt.Sprint("the trace of key ", i, " with seed ", seed), describeTrace(t, v, longKey(i)), describeTrace(t, plain, longKey(i)))
				}
			})
		}
		if filters < 10 {
			t.Fatalf("seed %d has met only %d filters", seed, filters)
		}
	}
}

func describeTrace(t tester, v *state.View, key string) string {
	trace, err := query.At(v, origin).Why(context.Background(), "c", []byte(key))
	check(t, err)
	text := fmt.Sprint(trace.Record.GetRevision(), trace.FeedRedacted, trace.BodyInFeed, trace.ReleasedBy)
	if trace.Removal != nil {
		text += fmt.Sprint(" ", trace.Removal.Revision, trace.Removal.Cause)
	}
	return text
}

// putOneByOne writes each of a range of long keys in an entry of its own, and so in a chunk of its own.
func (r *replica) putOneByOne(from, to int) {
	for i := from; i < to; i++ {
		r.apply(origin, writeOf(putOp(longKey(i), nil, ttl.Never)))
	}
}

// chunksInASegment is about how many chunks of putOneByOne one filter covers.
const chunksInASegment = keyfilter.SegmentBytes / 2000

func TestASearchReadsOnlyTheSegmentOfItsKeyAndTheNewestChunks(t *testing.T) {
	r := newestReplica(t)
	r.putOneByOne(0, 20*chunksInASegment)
	if absent, present := r.chunksSearched("absent"), r.chunksSearched(longKey(50)); absent > chunksInASegment+1 || present > 2*(chunksInASegment+1) || present <= absent {
		t.Fatalf("it has read %d chunks for an absent key, and %d for an old one", absent, present)
	}
}

func TestKeyFiltersCatchUpWithAFeedFromFormat1(t *testing.T) {
	r := newReplica(t)
	r.putOneByOne(0, 8*chunksInASegment)
	same(t, "the chunks searched at format 1", r.chunksSearched("absent"), 8*chunksInASegment)
	r.apply(origin, &pb.Command{Kind: &pb.Command_RaiseFormat{RaiseFormat: &pb.RaiseFormat{To: 2}}})
	r.putOneByOne(8*chunksInASegment, 18*chunksInASegment)
	if chunks := r.chunksSearched("absent"); chunks > chunksInASegment+1 {
		t.Fatalf("a search still reads %d chunks", chunks)
	}
	r.hash()
}

func TestAKeyFilterKeepsNoTraceOfAnErasedOrTrimmedKey(t *testing.T) {
	e := newEraser(t)
	e.putOneByOne(0, 4*chunksInASegment+10)
	e.erase("c", longKey(2*chunksInASegment))
	same(t, "the chunks searched for the erased key", e.chunksSearched(longKey(2*chunksInASegment)), e.chunksSearched("absent"))

	before := e.keyFilters()
	e.apply(origin, trimOf(&pb.TrimFeed{Collection: "c", Through: 1}))
	same(t, "the filters after a trim of a part of one segment", e.keyFilters(), before-1)
	e.hash()
}

func TestAnEntryBuildsFewFiltersHoweverManyFeedsItWrites(t *testing.T) {
	const feeds = 200
	r, twin := newestReplica(t), newReplica(t)
	// writeAll adds some long keys to every feed, and returns how many filters that has built.
	writeAll := func(from, to int) int {
		var commands []*pb.Command
		for feed := range feeds {
			var ops []*pb.Operation
			for i := from; i < to; i++ {
				op := putOp(longKey(i), nil, ttl.Never)
				op.Collection, ops = fmt.Sprint("c", feed), append(ops, op)
			}
			commands = append(commands, writeOf(ops...))
		}
		before := r.keyFilters()
		same(t, "the commands applied", len(r.apply(origin, commands...)), feeds)
		return r.keyFilters() - before
	}
	writeAll(0, 16)
	// Half of the feeds now need a filter of 32 KB, and the entry may read 1 MiB.
	if built := writeAll(16, 32); built < 30 || built > 34 {
		t.Fatalf("the entry has built %d filters", built)
	}
	twin.replay(r.log)
	same(t, "the state of another replica", twin.hash(), r.hash())
}

func TestVerifyFindsAWrongKeyFilter(t *testing.T) {
	r := newestReplica(t)
	r.putOneByOne(0, 2*chunksInASegment)
	check(t, r.store.DB.Set(keys.KeyFilter("c", 0), encode(t, &pb.KeyFilter{Through: 1}), pebble.NoSync))
	r.apply(origin)
	same(t, "the problems", r.verify().Problems, []string{"c: a filter of the feed's keys does not match its events"})
}
