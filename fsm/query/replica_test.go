package query

import (
	"fmt"
	"reflect"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/lapse/lapse/fsm"
	"github.com/lapse/lapse/model/errcode"
	"github.com/lapse/lapse/model/pb"
	"github.com/lapse/lapse/ttl"
)

// Most tests of this package's behaviour are in package fsm, whose scripts and models both write and read.

// origin is 2030-01-01, from which tests count their time.
const origin ttl.Time = 1_893_456_000_000

// replica is a state machine in memory, for tests to read from.
type replica struct {
	*fsm.Machine
	t *testing.T
}

func newReplica(t *testing.T) replica {
	m, err := fsm.Open(fsm.Options{Dir: "state", FS: vfs.NewMem()})
	check(t, err)
	t.Cleanup(func() { check(t, m.Close()) })
	return replica{m, t}
}

// write applies one write at origin, which must succeed.
func (r replica) write(ops ...*pb.Operation) {
	r.t.Helper()
	command := &pb.Command{Kind: &pb.Command_Write{Write: &pb.Write{Operations: ops}}}
	data, err := fsm.EncodeEntry(&pb.Entry{Term: 1, Stamp: int64(origin), Commands: []*pb.Command{command}}, r.Format(), "")
	check(r.t, err)
	results, err := r.Apply(r.Applied()+1, 1, data)
	check(r.t, err)
	check(r.t, errcode.Decode(results[0].Failure))
}

// fill puts n records of a size in collection c.
func (r replica) fill(prefix string, n, size int, deadline ttl.Time) {
	r.t.Helper()
	var ops []*pb.Operation
	for i := range n {
		ops = append(ops, putOp(fmt.Sprintf("%s%07d", prefix, i), make([]byte, size), deadline))
	}
	r.write(ops...)
}

func putOp(key string, body []byte, deadline ttl.Time) *pb.Operation {
	return &pb.Operation{
		Collection: "c", Key: []byte(key), Kind: &pb.Operation_Put{Put: &pb.Put{Body: body}},
		Expiry: &pb.Expiry{Kind: &pb.Expiry_At{At: int64(deadline)}},
	}
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func same[T any](t *testing.T, what any, got, want T) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Fatalf("%v:\n got %+v\nwant %+v", what, got, want)
	}
}
