package fsm

import (
	"fmt"
	"io"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/cockroachdb/pebble/v2"

	"github.com/lapse/lapse/fsm/keys"
	"github.com/lapse/lapse/fsm/query"
	"github.com/lapse/lapse/fsm/state"
	"github.com/lapse/lapse/fsm/validate"
	"github.com/lapse/lapse/model/document"
	"github.com/lapse/lapse/model/errcode"
	"github.com/lapse/lapse/model/limit"
	"github.com/lapse/lapse/model/pb"
	"github.com/lapse/lapse/ttl"
)

func jsonOf(t tester, text string) []byte {
	doc, err := document.FromJSON([]byte(text))
	check(t, err)
	return doc
}

func documentOp(t tester, key, text string) *pb.Operation {
	op := putOp(key, jsonOf(t, text), ttl.Never)
	op.GetPut().Document = true
	return op
}

func where(t tester, text string) query.Selection {
	f, err := validate.ParseFilter(jsonOf(t, text))
	check(t, err)
	return query.Selection{Collection: "c", Filter: f}
}

// numbered has n records, indexed by "n", which falls as the key rises.
func numbered(t tester, n int) *replica {
	r := newReplica(t)
	r.apply(origin, indexOf("c", &pb.IndexDefinition{Fields: []string{"n"}}))
	var ops []*pb.Operation
	for i := range n {
		if ops = append(ops, documentOp(t, fmt.Sprintf("%07d", i), fmt.Sprintf(`{"n": %d, "m": %d}`, n-i, n-i))); len(ops) == 1000 || i == n-1 {
			r.apply(origin, writeOf(ops...))
			ops = nil
		}
	}
	return r
}

// notingGets calls note for each read of a single key.
type notingGets struct {
	pebble.Reader
	note func()
}

func (r notingGets) Get(key []byte) ([]byte, io.Closer, error) {
	r.note()
	return r.Reader.Get(key)
}

func TestScansOfManyRecords(t *testing.T) {
	const n = limit.SortRecords + 1
	numbered(t, n).read(func(v *state.View) {
		counted, loads := v.WithClock(origin), 0
		counted.Snapshot = notingGets{v.Snapshot, func() { loads++ }}
		r := query.At(counted, origin)
		if keys := scanKeys(t, r, query.Scan{Selection: where(t, `{"n": 7}`)}); len(keys) != 1 || loads != 1 {
			t.Errorf("a lookup found %q by reading %d records", keys, loads)
		}
		for filter, want := range map[string]struct {
			query.Explanation
			records int
		}{
			`{"n": {"$lte": 9000}}`:              {query.Explanation{Index: "n", Bounded: 1, Sorts: true}, 9000},
			`{"n": {"$lte": 9000}, "m": 5}`:      {query.Explanation{Index: "n", Bounded: 1, Sorts: true}, 1},
			`{"n": {"$gt": 5}, "m": {"$lt": 9}}`: {query.Explanation{SkippedIndex: "n"}, 3},
		} {
			s := query.Scan{Selection: where(t, filter)}
			e, err := r.Explain(s)
			if keys := scanKeys(t, r, s); err != nil || !reflect.DeepEqual(e, want.Explanation) || len(keys) != want.records || !slices.IsSorted(keys) {
				t.Errorf("%s: %d records by %+v (%v), want %+v in order of key", filter, len(keys), e, err, want)
			}
		}
		unindexed := query.Scan{Selection: query.Selection{Collection: "c"}, Sort: "m"}
		_, err := r.Scan(t.Context(), unindexed)
		wantError(t, err, "more than 100000 records of c would be sorted")
		unindexed.Limit = 1
		if page, err := r.Scan(t.Context(), unindexed); err != nil || string(page.Records[0].Key) != "0100000" {
			t.Errorf("the lowest is %v, %v", page.Records, err)
		}
	})
}

func TestCursorKeepsItsOrderAsIndexesComeAndGo(t *testing.T) {
	r := numbered(t, 3)
	next := func(s query.Scan) (page query.Page, err error) {
		r.read(func(v *state.View) { page, err = query.At(v, origin).Scan(t.Context(), s) })
		return page, err
	}
	byN, byM := query.Scan{Selection: query.Selection{Collection: "c"}, Sort: "n", Limit: 1}, query.Scan{Selection: query.Selection{Collection: "c"}, Sort: "m", Limit: 1}
	for _, s := range []*query.Scan{&byN, &byM} {
		page, err := next(*s)
		check(t, err)
		s.After = page.Cursor
	}
	r.apply(origin, unindexOf("c", "n"), indexOf("c", &pb.IndexDefinition{Fields: []string{"m", "n"}}))
	_, err := next(byN)
	wantError(t, err, "its index has been dropped")
	if page, err := next(byM); err != nil || string(page.Records[0].Key) != "0000001" {
		t.Errorf("the second is %v, %v", page.Records, err)
	}
	byM.Sort = ""
	_, err = next(byM)
	wantError(t, err, "not from a scan in this order")
}

func TestRecordThatDoesNotFitAnIndexIsRefused(t *testing.T) {
	r := newReplica(t)
	r.apply(origin, indexOf("c", &pb.IndexDefinition{Fields: []string{"a", "b"}}))
	list := func(n int) string {
		numbers := make([]string, n)
		for i := range numbers {
			numbers[i] = strconv.Itoa(i)
		}
		return "[" + strings.Join(numbers, ",") + "]"
	}
	r.apply(origin, writeOf(documentOp(t, "k", `{"a":`+list(100)+`,"b":`+list(10)+"}")))
	for text, want := range map[string]string{
		`{"a":` + list(100) + `,"b":` + list(11) + "}":          "more than 1000 entries",
		`{"a":"` + strings.Repeat("x", limit.IndexValue) + `"}`: "more than 4 KiB for one entry",
	} {
		results, err := r.try(r.entry(origin, writeOf(documentOp(t, "k", text))))
		check(t, err)
		wantError(t, errcode.Decode(results[0].Failure), want)
	}
	r.hash()
}

func TestRemovalsAreBoundedByTheirEntries(t *testing.T) {
	const records, entries = 100, 26 * 26
	r := newReplica(t)
	r.apply(origin, indexOf("c", &pb.IndexDefinition{Fields: []string{"a", "b"}}))
	letters := `["` + strings.Join(strings.Split("abcdefghijklmnopqrstuvwxyz", ""), `","`) + `"]`
	purge := &pb.DeleteMatching{Collection: "c"}
	for i := range records {
		op := documentOp(t, fmt.Sprintf("%032d", i), `{"a":`+letters+`,"b":`+letters+"}")
		op.Expiry, purge.Keys = &pb.Expiry{Kind: &pb.Expiry_Ttl{Ttl: 1000}}, append(purge.Keys, op.Key)
		r.apply(origin, writeOf(op))
	}
	// All the bodies come to 60 KB, and the keys in one record's entries to 21 KB.
	const each = entries * 32
	head, err := r.Head(ttl.Query{Collection: 1, Horizon: ttl.Never, Now: origin + 1000, Records: records, Bytes: 10 * each})
	if n := len(head.Candidates); err != nil || n == 0 || n > 10 {
		t.Errorf("a sweep takes %d records, %v", n, err)
	}
	deleted := r.apply(origin, &pb.Command{Kind: &pb.Command_DeleteMatching{DeleteMatching: purge}})[0].Deleted
	if deleted.Examined != uint32(deleted.Deleted) || deleted.Deleted == 0 || deleted.Deleted > state.MaxWalkBytes/each+1 {
		t.Errorf("one batch of a deletion: %v", deleted)
	}
	r.sweepAll(1, origin+1000)
	r.hash()
	same(t, "the records left", r.verify().Records, 0)
}

func TestVerifyFindsWhatIsPlantedInAnIndex(t *testing.T) {
	entry := func(id uint64, n, key string) []byte {
		return keys.IndexEntry(1, id, document.AppendOrdered(nil, document.Field(jsonOf(t, `{"n":`+n+"}"), "n")), []byte(key))
	}
	for _, c := range []struct {
		key, value []byte // No value deletes the key.
		want       string
	}{
		{entry(1, "1", "a"), nil, `c: the index "n" does not match the records`},
		{entry(1, "3", "a"), []byte{1}, `c: the index "n" does not match the records`},
		{entry(1, "1", "b"), []byte{1}, `c/b: another live record has the same entry in the unique index "n"`},
		{entry(2, "1", "a"), []byte{1}, "there are entries of an index that does not exist"},
	} {
		r := newReplica(t)
		r.apply(origin, indexOf("c", &pb.IndexDefinition{Fields: []string{"n"}, Unique: true}),
			writeOf(documentOp(t, "a", `{"n":1}`), documentOp(t, "b", `{"n":2}`)))
		if r.hash(); c.value == nil {
			check(t, r.store.DB.Delete(c.key, pebble.NoSync))
		} else {
			check(t, r.store.DB.Set(c.key, c.value, pebble.NoSync))
		}
		r.apply(origin)
		if problems := r.verify().Problems; len(problems) == 0 || problems[0] != c.want {
			t.Errorf("got %q, want %q", problems, c.want)
		}
	}
}

func TestTrimSparesAConsumerThatCameAfterTheLeaderLooked(t *testing.T) {
	r := numbered(t, 3)
	var trims []*pb.TrimFeed
	r.read(func(v *state.View) { trims, _ = query.Trims(v, query.FeedRetention{Age: time.Second}, origin+5000) })
	claim := (&line{verb: "claim", collection: "c", key: "x", args: map[string]string{"holder": "1"}}).consumerCommand()
	r.apply(origin, claim, trimOf(trims[0]))
	r.apply(origin, trimOf(trims[0]))
	r.read(func(v *state.View) {
		if events, err := readFeed(v, "c", 0); len(events) != 3 {
			t.Errorf("the feed has %d events, %v", len(events), err)
		}
	})
}

func BenchmarkLookup(b *testing.B) {
	for _, n := range []int{1000, 1_000_000} {
		b.Run(strconv.Itoa(n), func(b *testing.B) {
			r := numbered(b, n)
			check(b, r.Sync())
			r.read(func(v *state.View) {
				for i := 0; b.Loop(); i++ {
					if keys := scanKeys(b, query.At(v, origin), query.Scan{Selection: where(b, fmt.Sprintf(`{"n": %d}`, 1+i*7919%n))}); len(keys) != 1 {
						b.Fatalf("found %q", keys)
					}
				}
			})
		})
	}
}
