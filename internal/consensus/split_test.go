package consensus

import (
	"bytes"
	"reflect"
	"testing"

	"github.com/hashicorp/raft"
	"pgregory.net/rapid"
)

func TestSplitEntriesAreJoinedAsTheyWere(t *testing.T) {
	data := bytes.Repeat([]byte("0123456789a"), 3*partBytes/10)
	rapid.Check(t, func(t *rapid.T) {
		sizes := rapid.SliceOfN(rapid.SampledFrom([]int{0, 1, partBytes, partBytes + 1, 2 * partBytes, 3*partBytes - 1}), 1, 5).Draw(t, "sizes")
		entries := func() (all []*raft.Log) {
			for i, size := range sizes {
				all = append(all, &raft.Log{Index: uint64(i + 1), Term: 2, Data: data[i : i+size]})
			}
			return all
		}
		req := &raft.AppendEntriesRequest{Term: 2, Entries: entries()}
		sent := split(req)
		for _, part := range sent.Entries {
			if len(part.Data) > partBytes {
				t.Fatalf("a part has %d bytes", len(part.Data))
			}
		}
		join(sent)
		for i, want := range entries() {
			for _, got := range []*raft.Log{sent.Entries[i], req.Entries[i]} {
				same := bytes.Equal(got.Data, want.Data)
				head, wanted := *got, *want
				if head.Data, wanted.Data = nil, nil; !same || !reflect.DeepEqual(head, wanted) || len(sent.Entries) != len(sizes) {
					t.Fatalf("entry %d of %d is %+v, with %d bytes", i, len(sent.Entries), head, len(got.Data))
				}
			}
		}
	})
}
