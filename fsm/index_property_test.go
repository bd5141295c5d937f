package fsm

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"

	"google.golang.org/protobuf/proto"
	"pgregory.net/rapid"

	"github.com/lapse/lapse/fsm/apply"
	"github.com/lapse/lapse/fsm/query"
	"github.com/lapse/lapse/fsm/state"
	"github.com/lapse/lapse/fsm/validate"
	"github.com/lapse/lapse/model/document"
	"github.com/lapse/lapse/model/index"
	"github.com/lapse/lapse/model/pb"
	"github.com/lapse/lapse/ttl"
)

var (
	scalars = []string{
		"null", "0", "1", "1.0", "1.5", "2", "-1", "9007199254740993", `{"$numberDecimal": "1.50"}`, `{"$numberDouble": "NaN"}`,
		`""`, `"a"`, `"a\u0000"`, `"ab"`, "true", `{"$date": 5}`, `{"$undefined": true}`, `{"$maxKey": 1}`, `{"b": 1}`,
	}
	paths = []string{"a", "b", "a.b", "a.0"}
)

func drawValue(t *rapid.T, depth int) string {
	switch kind := rapid.IntRange(0, 7).Draw(t, "kind"); {
	case depth > 0 && kind == 6:
		elements := make([]string, rapid.IntRange(0, 3).Draw(t, "length"))
		for i := range elements {
			elements[i] = drawValue(t, depth-1)
		}
		return "[" + strings.Join(elements, ",") + "]"
	case depth > 0 && kind == 7:
		return `{"b":` + drawValue(t, depth-1) + "}"
	}
	return rapid.SampledFrom(scalars).Draw(t, "scalar")
}

func drawObject(t *rapid.T, names []string, value func() string) []byte {
	var fields []string
	for _, name := range rapid.SliceOfNDistinct(rapid.SampledFrom(names), 0, 2, rapid.ID).Draw(t, "fields") {
		fields = append(fields, fmt.Sprintf("%q:%s", name, value()))
	}
	doc, err := document.FromJSON([]byte("{" + strings.Join(fields, ",") + "}"))
	check(t, err)
	return doc
}

func drawFilter(t *rapid.T) []byte {
	return drawObject(t, paths, func() string {
		a, b := drawValue(t, 1), drawValue(t, 0)
		return rapid.SampledFrom([]string{
			a, b, `{"$in":[` + a + "," + b + "]}", `{"$gt":` + a + "}", `{"$lte":` + b + "}", `{"$gte":` + a + `,"$lt":` + b + "}",
			`{"$exists":true}`, `{"$ne":` + a + "}", `{"$all":[` + a + "," + b + "]}", `{"$in":[]}`,
		}).Draw(t, "condition")
	})
}

func drawIndexChange(t *rapid.T, now ttl.Time) *pb.Command {
	op := putOp(rapid.SampledFrom([]string{"a", "b", "ba", "c", "d", "e", "f", "\xff", "\x00"}).Draw(t, "key"), nil,
		rapid.SampledFrom([]ttl.Time{ttl.Never, ttl.Never, now + 1, now + 4}).Draw(t, "deadline"))
	name := rapid.SampledFrom([]string{"x", "y", "z"}).Draw(t, "index")
	switch rapid.IntRange(0, 19).Draw(t, "change") {
	case 0, 1, 2:
		d := &pb.IndexDefinition{
			Name: name, Fields: rapid.SliceOfNDistinct(rapid.SampledFrom(paths), 1, 2, rapid.ID).Draw(t, "paths"),
			Unique: rapid.IntRange(0, 4).Draw(t, "unique") == 4, Sparse: rapid.Bool().Draw(t, "sparse"),
		}
		if rapid.IntRange(0, 3).Draw(t, "partial") == 3 {
			d.When = drawFilter(t)
		}
		return indexOf("c", d)
	case 16:
		return unindexOf("c", name)
	case 17:
		op.Kind = &pb.Operation_Delete{Delete: &pb.Delete{}}
	case 18:
		op.Kind = &pb.Operation_Touch{Touch: &pb.Touch{}}
	case 19:
		return rescueOf(&pb.Rescue{Collection: "c", Ttl: 3})
	case 15: // An opaque body.
	default:
		op.GetPut().Body, op.GetPut().Document = drawObject(t, []string{"a", "b"}, func() string { return drawValue(t, 2) }), true
	}
	return writeOf(op)
}

func scanKeys(t tester, r *query.Reader, s query.Scan) (keys []string) {
	for {
		page, err := r.Scan(context.Background(), s)
		check(t, err)
		for _, record := range page.Records {
			keys = append(keys, string(record.Key))
		}
		if s.After = page.Cursor; s.After == nil {
			return keys
		}
	}
}

// Whatever indexes there are, in whatever state, a scan gives what it would
// without them. Verify checks their entries, and that unique ones are.
func TestIndexesChangeNoResult(t *testing.T) {
	indexed := 0
	rapid.Check(t, func(t *rapid.T) {
		r, now := newReplica(t), origin
		r.inlineRecords = rapid.SampledFrom([]int{2, apply.DefaultInlineRecords}).Draw(t, "inline records")
		r.apply(now, setOf(&pb.SetCollection{Name: "c"}))
		for range 25 {
			now += ttl.Time(rapid.IntRange(0, 1).Draw(t, "time"))
			entry := r.entry(now)
			for range rapid.IntRange(1, 4).Draw(t, "commands") {
				entry.Commands = append(entry.Commands, drawIndexChange(t, now))
			}
			_, err := r.try(entry)
			check(t, err)
			r.follow("c", now, 3, rapid.IntRange(1, 2).Draw(t, "rounds"))
			r.hash()
			r.read(func(v *state.View) {
				for range 6 {
					indexed += compareWithPlainScan(t, v, now+ttl.Time(rapid.IntRange(0, 2).Draw(t, "later")))
				}
			})
		}
	})
	if indexed < 100 {
		t.Errorf("only %d scans used an index", indexed)
	}
}

// compareWithPlainScan returns 1 if the scan that it draws uses an index.
func compareWithPlainScan(t *rapid.T, v *state.View, now ttl.Time) int {
	s := query.Scan{
		Selection: query.Selection{Collection: "c", From: []byte(rapid.SampledFrom([]string{"", "", "b"}).Draw(t, "from"))},
		Sort:      rapid.SampledFrom(append([]string{"", "", ""}, paths...)).Draw(t, "sort"),
		Reverse:   rapid.Bool().Draw(t, "reverse"), Limit: rapid.IntRange(0, 2).Draw(t, "limit"),
	}
	s.AnyOrder = s.Sort == "" && rapid.Bool().Draw(t, "any order")
	var err error
	s.Filter, err = validate.ParseFilter(drawFilter(t))
	check(t, err)

	r, unindexed, bare := query.At(v, now), v.WithClock(now), proto.CloneOf(v.Settings("c"))
	bare.Indexes, unindexed.Catalog = nil, v.Catalog.Clone()
	unindexed.Catalog.Set(bare)
	plain := query.At(unindexed, now)
	got, want := scanKeys(t, r, s), scanKeys(t, plain, s)
	e, err := r.Explain(s)
	check(t, err)
	// An index may order records with equal values by its further fields.
	sortKey := func(key string) string { return key }
	if s.Sort != "" {
		sortKey = func(key string) string {
			record, err := r.Get("c", []byte(key))
			check(t, err)
			value, err := index.SortValue(&pb.StoredRecord{Document: record.Document, Body: record.Body}, strings.Split(s.Sort, "."), s.Reverse)
			check(t, err)
			return string(value)
		}
	}
	inOrder := s.AnyOrder || slices.IsSortedFunc(got, func(a, b string) int {
		if s.Reverse {
			a, b = b, a
		}
		return strings.Compare(sortKey(a), sortKey(b))
	})
	count, err := r.Count(context.Background(), s.Selection)
	check(t, err)
	if !inOrder || count != uint64(len(want)) || !slices.Equal(slices.Sorted(slices.Values(got)), slices.Sorted(slices.Values(want))) {
		t.Fatalf("by %+v the scan gives %q and counts %d; without indexes, %q", e, got, count, want)
	}
	return min(len(e.Index), 1)
}
