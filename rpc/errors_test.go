package rpc_test

import (
	"context"
	"errors"
	"math/rand/v2"
	"strings"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/types/dynamicpb"

	"github.com/lapse/lapse/internal/server"
	"github.com/lapse/lapse/model/errcode"
	"github.com/lapse/lapse/rpc"
	"github.com/lapse/lapse/rpc/lapsev1"
)

// documentedCodes is what envelope.proto promises.
var documentedCodes = map[lapsev1.Reason]codes.Code{
	lapsev1.Reason_REASON_NOT_FOUND:          codes.NotFound,
	lapsev1.Reason_REASON_CONDITION_FAILED:   codes.FailedPrecondition,
	lapsev1.Reason_REASON_INVALID:            codes.InvalidArgument,
	lapsev1.Reason_REASON_TRIMMED:            codes.OutOfRange,
	lapsev1.Reason_REASON_UNAVAILABLE:        codes.Unavailable,
	lapsev1.Reason_REASON_OVERLOADED:         codes.ResourceExhausted,
	lapsev1.Reason_REASON_OUTCOME_UNKNOWN:    codes.Unknown,
	lapsev1.Reason_REASON_REQUEST_ID_EXPIRED: codes.Aborted,
	lapsev1.Reason_REASON_INTERNAL:           codes.Internal,
	lapsev1.Reason_REASON_DUPLICATE:          codes.AlreadyExists,
	lapsev1.Reason_REASON_FORBIDDEN:          codes.PermissionDenied,
	lapsev1.Reason_REASON_NO_SPACE:           codes.ResourceExhausted,
}

// codedStatus requires err to have a reason, its code and a header, and returns its detail.
func codedStatus(t *testing.T, err error, reason lapsev1.Reason) *lapsev1.ErrorDetail {
	t.Helper()
	s := status.Convert(err)
	if len(s.Details()) == 1 && s.Code() == documentedCodes[reason] {
		detail, _ := s.Details()[0].(*lapsev1.ErrorDetail)
		if detail.GetReason() == reason && detail.Header.GetMember() == "n1" && detail.Header.GetNow() != nil {
			return detail
		}
	}
	t.Fatalf("got %v with %v, want %v", err, s.Details(), reason)
	return nil
}

var methods = lapsev1.File_rpc_lapsev1_lapse_proto.Services().Get(0).Methods()

// call returns the error, if any, in place of a method's first answer.
func (d door) call(ctx context.Context, method protoreflect.MethodDescriptor, req proto.Message) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	stream := must(d.conn.NewStream(ctx, &grpc.StreamDesc{ServerStreams: method.IsStreamingServer()}, "/"+serviceName+"/"+string(method.Name())))
	if err := stream.SendMsg(req); err != nil {
		return err
	}
	if method.Name() == "Bundle" {
		return firstFailure(stream)
	}
	return stream.RecvMsg(dynamicpb.NewMessage(method.Output()))
}

// firstFailure returns that of a bundle or of its calls.
func firstFailure(stream grpc.ClientStream) error {
	var answers lapsev1.BundleResponse
	err := stream.RecvMsg(&answers)
	for _, response := range append(answers.Gets, answers.Writes...) {
		if f := response.GetFailure(); f != nil {
			return must(status.New(codes.Code(f.Code), f.Message).WithDetails(f.Detail)).Err()
		}
	}
	return err
}

func (d door) callJSON(ctx context.Context, name, text string) error {
	method := methods.ByName(protoreflect.Name(name))
	req := dynamicpb.NewMessage(method.Input())
	return d.call(ctx, method, must(req, protojson.Unmarshal([]byte(text), req)))
}

func TestEveryFaultHasItsCodeAndReason(t *testing.T) {
	t.Parallel()
	s := must(server.Start(server.Ephemeral(t.TempDir())))
	defer func() { equal(t, s.Close(), nil) }()
	for code, reason := range map[errcode.Code]lapsev1.Reason{
		errcode.NotFound: lapsev1.Reason_REASON_NOT_FOUND, errcode.ConditionFailed: lapsev1.Reason_REASON_CONDITION_FAILED,
		errcode.Invalid: lapsev1.Reason_REASON_INVALID, errcode.Trimmed: lapsev1.Reason_REASON_TRIMMED,
		errcode.Unavailable: lapsev1.Reason_REASON_UNAVAILABLE, errcode.Overloaded: lapsev1.Reason_REASON_OVERLOADED,
		errcode.OutcomeUnknown: lapsev1.Reason_REASON_OUTCOME_UNKNOWN, errcode.RequestIDExpired: lapsev1.Reason_REASON_REQUEST_ID_EXPIRED,
		errcode.Duplicate: lapsev1.Reason_REASON_DUPLICATE, errcode.Forbidden: lapsev1.Reason_REASON_FORBIDDEN, errcode.NoSpace: lapsev1.Reason_REASON_NO_SPACE,
		errcode.CollectionFull: lapsev1.Reason_REASON_NO_SPACE, errcode.Internal: lapsev1.Reason_REASON_INTERNAL, 1000: lapsev1.Reason_REASON_INTERNAL,
	} {
		codedStatus(t, rpc.Fail(s.Node, errcode.New(code, "not UTF-8: \xff")), reason)
	}
	codedStatus(t, rpc.Fail(s.Node, errors.New("the disk failed")), lapsev1.Reason_REASON_INTERNAL)

	// A detail would claim to know the outcome.
	late := status.Convert(rpc.Fail(s.Node, context.DeadlineExceeded))
	equal(t, []any{late.Code(), len(late.Details())}, []any{codes.DeadlineExceeded, 0})
}

func TestRefusalsByTheState(t *testing.T) {
	ctx, d := open(t)
	const a, unlessThere = `{"collection": "c", "key": "YQ=="}`, `{"collection": "c", "key": "YQ==", "condition": {"revision": 9}}`
	for _, name := range []string{"Get", "Touch", "Take", "Delete"} {
		equal(t, codedStatus(t, d.callJSON(ctx, name, a), lapsev1.Reason_REASON_NOT_FOUND).Operation, nil)
	}
	for _, name := range []string{"GetCollection", "DropCollection"} {
		codedStatus(t, d.callJSON(ctx, name, `{"collection": "c"}`), lapsev1.Reason_REASON_NOT_FOUND)
	}
	batch := d.callJSON(ctx, "Batch", `{"operations": [{"put": `+putA+`}, {"check": `+unlessThere+`}]}`)
	equal(t, codedStatus(t, batch, lapsev1.Reason_REASON_CONDITION_FAILED).Operation, new(uint32(1)))

	equal(t, d.callJSON(ctx, "Put", putA), nil)
	codedStatus(t, d.callJSON(ctx, "Delete", unlessThere), lapsev1.Reason_REASON_CONDITION_FAILED)
	equal(t, d.callJSON(ctx, "SetCollection", `{"collection": "c", "feed": "FEED_MODE_OFF"}`), nil)
	equal(t, d.callJSON(ctx, "SetCollection", `{"collection": "c", "feed": "FEED_MODE_KEYS"}`), nil)
	codedStatus(t, d.callJSON(ctx, "Watch", `{"collection": "c", "after_revision": 0}`), lapsev1.Reason_REASON_TRIMMED)
}

func TestMalformedRequestsAreRefusedWithTheCause(t *testing.T) {
	ctx, d := open(t)
	const a, raw = `"collection": "c", "key": "YQ==", `, `"value": {"raw": ""}, `
	for _, test := range [][3]string{
		{"Get", a + `"format": 9`, "no format 9"},
		{"Put", a + `"value": {}`, "no value"},
		{"Put", a + `"value": {"json": "[]"}`, "must be a JSON object"},
		{"Put", a + `"value": {"bson": "AAAA"}`, "BSON"},
		{"Put", a + raw + `"expiry": {}`, "the expiry is empty"},
		{"Put", a + raw + `"expiry": {"persist": false}`, "the expiry is empty"},
		{"Put", a + raw + `"expiry": {"ttl": "-0.0001s"}`, "above zero"},
		{"Put", a + raw + `"expiry": {"ttl": "253000000000s"}`, "after the year 9999"},
		{"Put", a + raw + `"expiry": {"expires_at": "0001-01-01T00:00:00Z"}`, "zero time"},
		{"Put", a + raw + `"condition": {"filter": {}}`, "the filter is empty"},
		{"Put", a + raw + `"request_id": {"id": "MTIzNDU2Nzg="}`, "needs the time"},
		{"Put", a + raw + `"request_id": {"id": "MQ==", "issued_at": "2030-01-01T00:00:00Z"}`, "8 to 64 bytes"},
		{"Patch", a + `"patch": {"bson": ""}`, "the patch is empty"},
		{"Take", a + `"format": -1`, "no format -1"},
		{"Delete", a + `"condition": {"absent": true}`, "needs a record"},
		{"Scan", `"selection": {"collection": "c"}, "after": "YQ=="`, "not a cursor"},
		{"Count", `"selection": {"collection": "c", "filter": {"json": "{"}}`, "the filter"},
		{"Count", `"selection": {"collection": "c", "to": "` + strings.Repeat("YWFh", 1400) + `"}`, "a bound of the scan"},
		{"Batch", `"operations": [{}]`, "operation 0 of the batch: it names nothing"},
		{"Batch", `"operations": [{"delete": {` + a + `"request_id": {}}}]`, "belongs on the batch"},
		{"Bundle", `"gets": [{` + a + `"stale": true}]`, "a stale get"},
		{"Bundle", `"gets": [{}` + strings.Repeat(", {}", 128) + `]`, "1 to 128 calls"},
		{"Bundle", `"writes": [{}]`, "it names nothing"},
		{"Bundle", `"writes": [{"check": {` + a + `"condition": {}}}]`, "belongs in a batch"},
		{"Watch", `"collection": "c", "causes": [0]`, "no cause 0"},
		{"Watch", `"collection": "c", "causes": [99]`, "no cause 99"},
		{"Put", a + raw + `"parent": {}`, "name is empty"},
		{"Add", `"collection": "c", ` + raw + `"parent": {"collection": "c"}`, "the key is empty"},
		{"Count", `"selection": {"collection": "c", "scope": 9}`, "no scope 9"},
		{"Hold", a + `"condition": {"absent": true}`, "needs a record"},
		{"Release", `"collection": "c"`, "the key is empty"},
		{"Pause", `"collection": "a/b"`, "cannot name a collection"},
		{"Rescue", `"collection": "c", "ttl": "0s"`, "the TTL of rescued records must be above zero"},
		{"Rescue", `"collection": "c", "after": "YQ=="`, "not a cursor"},
		{"Rescue", `"collection": "c", "filter": {}`, "the filter is empty"},
		{"SetCollection", `"collection": "c", "max_ttl": "0s"`, "the maximum TTL: a TTL must be above zero"},
		{"SetCollection", `"collection": "c", "max_ttl": "1s", "default_ttl": "2s"`, "above its maximum TTL"},
		{"SetCollection", `"collection": "c", "feed": 9`, "no feed mode 9"},
		{"SetCollection", `"collection": "c", "default_ttl": "253000000000s"`, "after the year 9999"},
	} {
		err := d.callJSON(ctx, test[0], "{"+test[1]+"}")
		if codedStatus(t, err, lapsev1.Reason_REASON_INVALID); !strings.Contains(err.Error(), test[2]) {
			t.Errorf("%s: %q does not say %q", test[0], err, test[2])
		}
	}
	equal(t, must(d.ListCollections(ctx, &lapsev1.ListCollectionsRequest{})).Collections, nil)
}

func TestEmptyRequestIsRefusedUnlessItNeedsNothing(t *testing.T) {
	ctx, d := open(t)
	for i := range methods.Len() {
		method := methods.Get(i)
		t.Run(string(method.Name()), func(t *testing.T) {
			if err := d.call(ctx, method, dynamicpb.NewMessage(method.Input())); method.Input().Fields().Len() == 0 || method.Name() == "ListConsumers" || method.Name() == "ListActions" || method.Name() == "ReadAuditLog" {
				equal(t, err, nil)
			} else {
				codedStatus(t, err, lapsev1.Reason_REASON_INVALID)
			}
		})
	}
}

func oneOf[T any](random *rand.Rand, choices ...T) protoreflect.Value {
	return protoreflect.ValueOf(choices[random.IntN(len(choices))])
}

// scramble fills a message with a mix of plausible and extreme values.
func scramble(random *rand.Rand, m protoreflect.Message) {
	for fields, i := m.Descriptor().Fields(), 0; i < fields.Len(); i++ {
		field := fields.Get(i)
		var value protoreflect.Value
		switch name := field.Name(); {
		case name == "collection":
			value = oneOf(random, "c")
		case name == "key":
			value = oneOf(random, []byte("a"), []byte("\xff"))
		case name != "value" && name != "selection" && name != "operations" && random.IntN(2) == 0:
			continue
		case field.IsMap():
			value = protoreflect.ValueOfMessage(dynamicpb.NewMessage(field.MapValue().Message()))
			scramble(random, value.Message())
			m.Mutable(field).Map().Set(oneOf(random, "n", "n.0.", "").MapKey(), value)
			continue
		case field.Kind() == protoreflect.MessageKind:
			value = protoreflect.ValueOfMessage(dynamicpb.NewMessage(field.Message()))
			scramble(random, value.Message())
		case field.Kind() == protoreflect.StringKind:
			value = oneOf(random, "n", "n.0.", `{"n": 1}`, `{"n": {"$in": [null]}}`, `{"$date": {}}`)
		case field.Kind() == protoreflect.BytesKind:
			value = oneOf(random, []byte{}, []byte("\x05\x00\x00\x00\x00"), []byte("\x0c\x00\x00\x00\x03n\x00\xff\xff\xff\x7f\x00"))
		case field.Kind() == protoreflect.BoolKind:
			value = oneOf(random, true)
		case field.Kind() == protoreflect.EnumKind:
			value = oneOf[protoreflect.EnumNumber](random, 1, 2, -1)
		case field.Kind() == protoreflect.Int32Kind:
			value = oneOf[int32](random, 1, -1, 1<<31-1)
		case field.Kind() == protoreflect.Int64Kind:
			value = oneOf[int64](random, 1, 1e9, -1<<63, 1<<63-1)
		case field.Kind() == protoreflect.Uint32Kind:
			value = oneOf[uint32](random, 1, 1<<32-1)
		default:
			value = oneOf[uint64](random, 0, 1, 1<<64-1)
		}
		if field.IsList() {
			m.Mutable(field).List().Append(value)
		} else {
			m.Set(field, value)
		}
	}
}

func TestScrambledRequestsAreAnsweredAndLeaveTheStateSound(t *testing.T) {
	ctx, d := open(t)
	random := rand.New(rand.NewPCG(1, 2))
	for range 1500 {
		method := methods.Get(random.IntN(methods.Len()))
		if method.Input().Fields().Len() == 0 {
			continue
		}
		req := dynamicpb.NewMessage(method.Input())
		scramble(random, req)
		if s := status.Convert(d.call(ctx, method, req)); s.Err() != nil && (len(s.Details()) != 1 || s.Code() == codes.Internal) {
			t.Fatalf("%s of %v: %v", method.Name(), req, s.Err())
		}
	}
	audit := must(d.Verify(ctx, &lapsev1.VerifyRequest{})).Audits[0]
	equal(t, []any{audit.Error, len(audit.Problems)}, []any{"", 0})
}
