package client_test

import (
	"encoding/json"
	"math"
	"testing"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/lapse/lapse/client"
)

func TestStructKeepsItsTagsDatesAndIntegers(t *testing.T) {
	ctx, _, c := start(t)
	type order struct {
		ID     int64     `json:"id"`
		Placed time.Time `json:"placed"`
		Secret string    `json:"-"`
	}
	must(c.Put(ctx, "a", &order{math.MaxInt64, epoch, "s"}))
	equal(t, body(ctx, c, "a"), `{"id":9223372036854775807,"placed":{"$date":"2100-01-01T00:00:00.000Z"}}`)
	var typed order
	var untyped doc
	check(must(c.Get(ctx, "a", &typed)).Decode(&untyped))
	equal(t, typed, order{ID: math.MaxInt64, Placed: epoch})
	equal(t, untyped, doc{"id": int64(math.MaxInt64), "placed": epoch})
	equal(t, must(c.Count(ctx, client.Where(doc{"placed": doc{"$lte": epoch}}))), 1)
}

func TestOpaqueBodiesAndKeysComeBackExactly(t *testing.T) {
	ctx, _, c := start(t)
	for _, want := range []string{"", "\x00\xff", `{"not": "a document"}`} {
		key := "\xff\x00/" + want
		must(c.Put(ctx, key, []byte(want)))
		got := []byte("before")
		record := must(c.Get(ctx, key, &got))
		equal(t, []any{record.Key, string(got), record.HasBody(), record.IsDocument()}, []any{key, want, true, false})
		is(t, record.Decode(&doc{}), client.ErrDecode)
	}
}

func TestRawJSONAndBSONAreDocuments(t *testing.T) {
	ctx, _, c := start(t)
	want := bson.Raw(must(bson.Marshal(bson.D{{Key: "z", Value: "1"}, {Key: "at", Value: epoch}})))
	text := json.RawMessage(`{"z":"1","at":{"$date":"2100-01-01T00:00:00.000Z"}}`)
	for _, value := range []any{want, text} {
		must(c.Put(ctx, "a", value))
		var asBSON bson.Raw
		var asJSON json.RawMessage
		check(must(c.Get(ctx, "a", &asBSON)).Decode(&asJSON))
		equal(t, asBSON, want)
		equal(t, asJSON, text)
	}
}

func TestValueThatIsNoDocumentIsRefused(t *testing.T) {
	ctx, _, c := start(t)
	for _, value := range []any{
		nil, 7, []int{1}, (*doc)(nil), doc(nil), doc{"c": make(chan int)}, doc{"n": math.NaN()}, doc{"s": "\xff"},
		json.RawMessage(`{"a":`), json.RawMessage(nil), bson.Raw{1, 2}, bson.Raw(nil),
	} {
		is(t, errOf(c.Put(ctx, "a", value)), client.ErrInvalid)
	}
	equal(t, must(c.Count(ctx)), 0)
}

func TestTakeLosesNoBodyToABadTarget(t *testing.T) {
	ctx, _, c := start(t)
	is(t, must(c.Put(ctx, "a", doc{"n": "text"})).Decode(new(string)), client.ErrDecode)
	is(t, errOf(c.Get(ctx, "a", doc{})), client.ErrInvalid)
	is(t, errOf(c.Take(ctx, "a", (*doc)(nil))), client.ErrInvalid)

	record, err := c.Take(ctx, "a", &struct{ N int }{})
	is(t, err, client.ErrDecode)
	equal(t, string(record.Bytes()), `{"n":"text"}`)
	is(t, errOf(c.Get(ctx, "a", nil)), client.ErrNotFound)
}
