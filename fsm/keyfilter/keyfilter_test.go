package keyfilter

import (
	"bytes"
	"crypto/sha256"
	"fmt"
	"testing"

	"github.com/cockroachdb/pebble/v2"
	"google.golang.org/protobuf/proto"

	"github.com/lapse/lapse/model/pb"
)

// The tests of Search are in package fsm, which writes the filters.

// Members that run different releases must store the same bits, whichever version of Pebble they have.
func TestTheBitsOfAFilterNeverChange(t *testing.T) {
	bits := policy.NewWriter(pebble.TableFilter)
	for i := range 2000 {
		bits.AddKey(fmt.Append(nil, "key", i))
	}
	if got, want := fmt.Sprintf("%x", sha256.Sum256(bits.Finish(nil)))[:16], "1344e1bb061aba6d"; got != want {
		t.Fatalf("the filter has the digest %s, and format 2 has %s", got, want)
	}
}

func FuzzEachEvent(f *testing.F) {
	seed, err := proto.Marshal(&pb.Chunk{Time: 5, End: 9, Events: []*pb.Event{
		{Revision: 1, Cause: pb.Cause_CAUSE_PUT, Key: []byte("a"), Ancestor: &pb.Name{Key: []byte("parent")}},
		{Revision: 2, Cause: pb.Cause_CAUSE_DELETED, Redacted: true},
		{Revision: 3, Cause: pb.Cause_CAUSE_EXPIRED, AwaitsDeletion: true, Notifications: []byte{1}},
		{Revision: 4, Cause: pb.Cause_CAUSE_DROPPED, Existed: true},
	}})
	if err != nil {
		f.Fatal(err)
	}
	f.Add(seed)
	f.Add(seed[:len(seed)-3])
	f.Fuzz(func(t *testing.T, encoded []byte) {
		var got []event
		err, chunk := eachEvent(encoded, func(e event) { got = append(got, e) }), &pb.Chunk{}
		if proto.Unmarshal(encoded, chunk) != nil {
			return
		}
		if err != nil || len(got) != len(chunk.Events) {
			t.Fatalf("got %d events and the error %v for %v", len(got), err, chunk)
		}
		for i, want := range chunk.Events {
			if e := got[i]; !bytes.Equal(e.key, want.Key) || e.cause != want.Cause || e.redacted != want.Redacted {
				t.Fatalf("got %+v for %v", e, want)
			}
		}
	})
}
