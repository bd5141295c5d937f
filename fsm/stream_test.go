package fsm

import (
	"bytes"
	"context"
	"encoding/binary"
	"hash/crc32"
	"io"
	"slices"
	"testing"

	"github.com/cockroachdb/pebble/v2"
	"google.golang.org/protobuf/proto"

	"github.com/lapse/lapse/fsm/keys"
	"github.com/lapse/lapse/fsm/kinds"
	"github.com/lapse/lapse/fsm/state"
	"github.com/lapse/lapse/fsm/verify"
	"github.com/lapse/lapse/model/pb"
	"github.com/lapse/lapse/ttl"
)

func sealed(content []byte) []byte {
	return binary.BigEndian.AppendUint32(slices.Clip(content), crc32.Checksum(content, crc32.MakeTable(crc32.Castagnoli)))
}

// streamOf takes keys and values in turn.
func streamOf(pairs ...[]byte) []byte { return streamInFormat(pb.FirstFormat, pairs...) }

func streamInFormat(format uint32, pairs ...[]byte) []byte {
	content := append([]byte(state.StreamMagic), byte(format))
	for pair := range slices.Chunk(append(pairs, nil, nil), 2) {
		content = binary.BigEndian.AppendUint32(binary.BigEndian.AppendUint32(content, uint32(len(pair[0]))), uint32(len(pair[1])))
		content = slices.Concat(content, pair[0], pair[1])
	}
	return sealed(content)
}

func encode(t tester, message proto.Message) []byte {
	data, err := proto.Marshal(message)
	check(t, err)
	return data
}

func TestEveryCutAndEveryFlippedByteOfAStreamIsNoticed(t *testing.T) {
	source, sink := newReplica(t), newReplica(t)
	churn(source, 1)
	stream := source.export()
	for i := range stream {
		wantError(t, state.Import(sink.store, bytes.NewReader(stream[:i])), "cut short")
		flipped := slices.Clone(stream)
		flipped[i] ^= 0x08
		wantError(t, state.Import(sink.store, bytes.NewReader(flipped)), "the state stream")
	}
}

func TestABadStreamLeavesTheStateAlone(t *testing.T) {
	r := newReplica(t)
	hashes := churn(r, 2)
	meta := encode(t, &pb.Meta{Format: pb.FirstFormat, Applied: 99})
	good := streamOf(keys.Meta(), meta)
	for _, c := range []struct {
		stream []byte
		want   string
	}{
		{good[:len(good)-1], "cut short"},
		{[]byte("some other file entirely"), "damaged"},
		{append(slices.Clone(good), 0), "damaged"},
		{streamOf(keys.Meta(), meta, []byte{keys.RecordSpace}, nil), "damaged"},
		{streamOf(keys.Meta(), meta, []byte("x12345678"), nil), "damaged"},
		{streamOf(keys.Meta(), meta, []byte{0xff}, nil), "damaged"},
		{append([]byte(state.StreamMagic), pb.MaxFormat+1), "run a newer lapse"},
		{streamOf(keys.Meta(), encode(t, &pb.Meta{Format: pb.MaxFormat + 1, Applied: 99})), "run a newer lapse"},
		{streamOf(keys.Meta(), encode(t, &pb.Meta{Format: pb.MaxFormat, Applied: 99})), "damaged"},
	} {
		wantError(t, r.Install(bytes.NewReader(c.stream)), c.want)
		check(t, r.Err())
		same(t, "the state is as it was", r.hash() == hashes[2], true)
		same(t, "the stores left", len(stores(r)), 1)
	}
}

func TestAnOlderStreamOnlyMakesTheStateDurable(t *testing.T) {
	r := newReplica(t)
	churn(r, 2)
	older := r.export()
	r.apply(origin, writeOf(putOp("newer", nil, ttl.Never)))
	want := r.hash()
	check(t, r.Install(bytes.NewReader(older)))
	r.crash(0)
	same(t, "the newer state is kept", r.hash() == want, true)
}

func TestAStoreOfANewerFormatIsRefused(t *testing.T) {
	r := newReplica(t)
	check(t, r.store.DB.Set(keys.Meta(), encode(t, &pb.Meta{Format: pb.MaxFormat + 1}), pebble.NoSync))
	check(t, r.Close())
	_, err := Open(Options{Dir: testDir, FS: r.fs})
	wantError(t, err, "run a newer lapse")
}

func TestAMissingStoreIsNotTakenForAnEmptyOne(t *testing.T) {
	r := newReplica(t)
	check(t, r.Close())
	check(t, r.fs.RemoveAll(r.fs.PathJoin(testDir, stores(r)[0])))
	_, err := Open(Options{Dir: testDir, FS: r.fs})
	wantError(t, err, "does not exist")
}

// The checksum is added here, or no mutation would get past it.
func FuzzInstall(f *testing.F) {
	source := newReplica(f)
	for _, entries := range []int{0, 4} {
		churn(source, entries)
		stream := source.export()
		f.Add(stream[:len(stream)-crc32.Size])
	}
	f.Fuzz(func(t *testing.T, content []byte) {
		r := newReplica(t)
		if err := r.Install(bytes.NewReader(sealed(content))); err != nil || r.Applied() == 0 {
			check(t, r.Err())
			same(t, "the last entry applied", r.Applied(), 0)
			return
		}
		r.read(func(v *state.View) {
			check(t, v.Export(io.Discard))
			_, _ = verify.Run(context.Background(), v) // It may find anything, but must not panic.
		})
		if !bytes.Equal(r.export(), sealed(content)) {
			t.Fatal("the state differs from the stream that was accepted")
		}
	})
}

// Whatever passes Validate and fits the format is applied by every member, and again at each start.
func FuzzCommand(f *testing.F) {
	ops := []*pb.Operation{
		{Kind: &pb.Operation_Put{Put: &pb.Put{Body: counter(2), Document: true}}, Expiry: &pb.Expiry{Kind: &pb.Expiry_At{At: -1}}},
		{Kind: &pb.Operation_Add{Add: &pb.Put{}}, Expiry: &pb.Expiry{Kind: &pb.Expiry_Keep{Keep: true}}},
		{Kind: &pb.Operation_Touch{Touch: &pb.Touch{ExtendOnly: true}}, Expiry: &pb.Expiry{Kind: &pb.Expiry_Ttl{Ttl: 5}}},
		{Kind: &pb.Operation_Patch{Patch: &pb.Patch{Merge: counter(3)}}, Condition: &pb.Condition{Filter: counter(1)}},
		{Kind: &pb.Operation_Increment{Increment: &pb.Increment{Field: "n", By: 1, Max: new(int64(9))}}},
		{Kind: &pb.Operation_Delete{Delete: &pb.Delete{}}, ReturnBody: true},
	}
	for _, op := range ops {
		op.Collection, op.Key = "c", []byte("k")
		write := writeOf(op, putOp("due", nil, origin+9))
		write.RequestId = &pb.RequestId{Id: []byte("12345678"), IssuedAt: int64(origin)}
		f.Add(encode(f, write))
	}
	f.Add(encode(f, dropOf("c")))
	f.Add(encode(f, setOf(&pb.SetCollection{Name: "c", DefaultTtl: new(int64(1)), Feed: new(pb.Feed_FEED_OFF)})))
	child, hold := putOp("k", nil, ttl.Never), putOp("child", nil, ttl.Never)
	child.Parent, hold.Kind = &pb.Name{Collection: "c", Key: []byte("child")}, &pb.Operation_Hold{Hold: &pb.Hold{}}
	for _, command := range []*pb.Command{
		writeOf(child), writeOf(hold), clearOf("c", "idle"), pauseOf("c", true),
		ruleOf("c", &pb.Rule{Name: "field", Path: "n", Format: pb.Rule_FORMAT_SECONDS, After: 1, KeepInvalid: true}),
		ruleOf("c", &pb.Rule{Name: "idle", Basis: pb.Rule_BASIS_CREATION, After: 1, When: counter(1)}),
		rescueOf(&pb.Rescue{Collection: "c", Ttl: 5}), rescueOf(&pb.Rescue{Collection: "c", Filter: counter(1), After: []byte("a")}),
		setOf(&pb.SetCollection{Name: "c", MaxTtl: new(int64(9)), SweepRate: new(uint32(1))}),
	} {
		f.Add(encode(f, command))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		command := &pb.Command{}
		if proto.Unmarshal(data, command) != nil || kinds.Validate(command) != nil || pb.FindUnsupported(command, pb.MaxFormat) != nil {
			return
		}
		r, live := newReplica(t), putOp("k", counter(1), origin+1000)
		live.GetPut().Document = true
		r.apply(origin, raiseOf(pb.MaxFormat))
		r.apply(origin, ruleOf("c", &pb.Rule{Name: "idle", Basis: pb.Rule_BASIS_LAST_WRITE, After: 9}),
			writeOf(live, putOp("due", nil, origin+1), childOp("child", "k"), childOp("orphan", "due")))
		results, err := r.try(r.entry(origin+1, command, command))
		check(t, err)
		if r.hash(); command.RequestId != nil && !proto.Equal(results[0], results[1]) {
			t.Fatalf("the answer was %v, and that to its retry %v", results[0], results[1])
		}
		r.follow("c", origin+1, 8, 0)
		r.hash()
	})
}
