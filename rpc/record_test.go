package rpc_test

import (
	"strconv"
	"testing"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/lapse/lapse/rpc/lapsev1"
)

// message reads a message from JSON, as grpcurl does. There, "YQ==" is the key "a".
func message[M any, P interface {
	*M
	proto.Message
}](text string) P {
	m := P(new(M))
	return must(m, protojson.Unmarshal([]byte(text), m))
}

const putA = `{"collection": "c", "key": "YQ==", "value": {"json": "{}"}}`

func TestValueComesBackInTheFormatAsked(t *testing.T) {
	ctx, d := open(t)
	asJSON := &lapsev1.Value{Kind: &lapsev1.Value_Json{Json: `{"z":9007199254740993,"at":{"$date":"1970-01-01T00:00:00.250Z"}}`}}
	asBSON := &lapsev1.Value{Kind: &lapsev1.Value_Bson{
		Bson: must(bson.Marshal(bson.D{{Key: "z", Value: int64(9007199254740993)}, {Key: "at", Value: time.UnixMilli(250)}})),
	}}
	raw, empty := &lapsev1.Value{Kind: &lapsev1.Value_Raw{Raw: []byte("{\xff")}}, &lapsev1.Value{Kind: &lapsev1.Value_Raw{}}
	for put, byFormat := range map[*lapsev1.Value][3]*lapsev1.Value{
		asJSON: {asJSON, asJSON, asBSON}, asBSON: {asJSON, asJSON, asBSON}, raw: {raw, raw, raw}, empty: {empty, empty, empty},
	} {
		key := []byte("a")
		equal(t, must(d.Put(ctx, &lapsev1.PutRequest{Collection: "c", Key: key, Value: put})).Record.Value, nil)
		for i, want := range byFormat {
			format := lapsev1.Format(i)
			for _, got := range []*lapsev1.Record{
				must(d.Get(ctx, &lapsev1.GetRequest{Collection: "c", Key: key, Format: format})).Record,
				must(d.Scan(ctx, &lapsev1.ScanRequest{Selection: &lapsev1.Selection{Collection: "c"}, Format: format})).Records[0],
				must(d.Touch(ctx, &lapsev1.TouchRequest{Collection: "c", Key: key, Format: format, ReturnValue: true})).Record,
			} {
				if !proto.Equal(got.Value, want) || got.ExpiresAt != nil {
					t.Errorf("%v came back in %v as %v", put, format, got)
				}
			}
		}
	}
}

func TestBatchSpeltInJSON(t *testing.T) {
	ctx, d := open(t)
	response := must(d.Batch(ctx, message[lapsev1.BatchRequest](`{"operations": [
		{"increment": {"collection": "c", "key": "YQ==", "field": "n", "expiry": {"ttl": "1.0001s"}}},
		{"increment": {"collection": "c", "key": "YQ==", "field": "n", "by": 0}},
		{"patch": {"collection": "c", "key": "YQ==", "patch": {"json": "{\"m\": 2}"}}},
		{"take": {"collection": "c", "key": "YQ==", "condition": {"filter": {"json": "{\"m\": 2}"}}}}
	]}`)))
	for i, want := range []string{`{"n":1}`, `{"n":1}`, `{"n":1,"m":2}`, `{"n":1,"m":2}`} {
		equal(t, response.Records[i].Value.GetJson(), want)
		equal(t, response.Records[i].ExpiresAt.AsTime(), d.node.Now().Add(1001*time.Millisecond))
	}
	equal(t, []any{response.Header.Member, response.Header.Leader, response.Header.Now.AsTime()}, []any{"n1", "n1", d.node.Now()})
}

func TestScanPagesFitADefaultClient(t *testing.T) {
	ctx, d := open(t)
	const records = 10
	for i := range records {
		must(d.node.DB.Collection("c").Put(ctx, strconv.Itoa(i), make([]byte, 500<<10)))
	}
	keys := ""
	for req := message[lapsev1.ScanRequest](`{"selection": {"collection": "c"}, "limit": 4000000000}`); ; {
		page := must(d.Scan(ctx, req))
		for _, record := range page.Records {
			keys += string(record.Key)
		}
		if req.After = page.Cursor; req.After == "" {
			break
		}
	}
	equal(t, keys, "0123456789")
}

func TestRequestIDAnswersARepeat(t *testing.T) {
	ctx, d := open(t)
	req := message[lapsev1.IncrementRequest](`{"collection": "c", "key": "YQ==", "field": "n"}`)
	req.RequestId = &lapsev1.RequestId{Id: []byte("12345678"), IssuedAt: timestamppb.New(d.node.Now())}
	first := must(d.Increment(ctx, req))
	d.node.Advance(2 * time.Minute)
	if again := must(d.Increment(ctx, req)); !proto.Equal(again.Record, first.Record) {
		t.Errorf("the repeat got %v, and the first attempt %v", again, first)
	}

	req.Field = "other"
	codedStatus(t, errOf(d.Increment(ctx, req)), lapsev1.Reason_REASON_INVALID)
	req.Field, req.RequestId = "n", nil
	equal(t, must(d.Increment(ctx, req)).Record.Value.GetJson(), `{"n":2}`)

	for _, away := range []time.Duration{-time.Hour, time.Hour} {
		req.RequestId = &lapsev1.RequestId{Id: []byte("87654321"), IssuedAt: timestamppb.New(d.node.Now().Add(away))}
		detail := codedStatus(t, errOf(d.Increment(ctx, req)), lapsev1.Reason_REASON_REQUEST_ID_EXPIRED)
		equal(t, detail.Header.Now.AsTime(), d.node.Now())
	}
}
