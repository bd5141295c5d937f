package httpapi

import (
	"encoding/json"
	"reflect"
	"unicode/utf8"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/lapse/lapse/model/errcode"
	"github.com/lapse/lapse/rpc/jsonform"
	"github.com/lapse/lapse/rpc/lapsev1"
)

// A response of the service becomes JSON by the conventions of the command line's --json, and not by protobuf's. Names
// keep their underscores, numbers are numbers, and a field that is not set is null. A duration is in milliseconds, under
// its name with _ms added. Bytes are text if they are UTF-8, and otherwise base64 under their name with _base64 added.
// schema.go describes the same conventions.

// object is a JSON object.
type object = map[string]any

// shape is a custom conversion to JSON, for a message that is not written field by field.
type shape struct {
	// goType is the type that convert returns.
	goType  reflect.Type
	convert func(*lapsev1.Header, proto.Message) any
}

func shapeOf[Message proto.Message, JSON any](convert func(*lapsev1.Header, Message) JSON) shape {
	return shape{reflect.TypeFor[JSON](), func(header *lapsev1.Header, m proto.Message) any { return convert(header, m.(Message)) }}
}

// shapes has the shape of each message that has one, by the message's name.
var shapes = map[protoreflect.Name]shape{
	"Record":     shapeOf(jsonform.FromRecord),
	"Event":      shapeOf(func(_ *lapsev1.Header, e *lapsev1.Event) jsonform.Event { return jsonform.FromEvent(e) }),
	"LegalHold":  shapeOf(func(_ *lapsev1.Header, h *lapsev1.LegalHold) jsonform.Hold { return jsonform.FromHold(h) }),
	"AuditEntry": shapeOf(func(_ *lapsev1.Header, e *lapsev1.AuditEntry) jsonform.AuditEntry { return jsonform.FromAuditEntry(e) }),
	"Rule": shapeOf(func(_ *lapsev1.Header, r *lapsev1.Rule) jsonform.Rule {
		return jsonform.FromRules(&lapsev1.Policy{Rules: []*lapsev1.Rule{r}})[0]
	}),
	"Document":  shapeOf(func(_ *lapsev1.Header, d *lapsev1.Document) json.RawMessage { return json.RawMessage(d.GetJson()) }),
	"Timestamp": shapeOf(func(_ *lapsev1.Header, t *timestamppb.Timestamp) *string { return jsonform.Time(t.AsTime()) }),
	"Duration":  shapeOf(func(_ *lapsev1.Header, d *durationpb.Duration) int64 { return d.Seconds*1000 + int64(d.Nanos)/1e6 }),
}

// present converts a response of the route's method to the value that is sent as JSON.
func (r *route) present(response proto.Message) any {
	header, fields := response.(interface{ GetHeader() *lapsev1.Header }).GetHeader(), response.ProtoReflect()
	if r.replyField != "" {
		field := r.method.response.Fields().ByName(r.replyField)
		return presentValue(header, field, fields.Get(field))
	}
	reply := presentFields(header, fields)
	if r.withHeader {
		reply["time"], reply["member"], reply["leader"] = jsonform.Time(header.Now.AsTime()), header.Member, header.Leader
	}
	return reply
}

// jsonName returns the name of a field in a reply, or "" if it is left out.
func jsonName(field protoreflect.FieldDescriptor) string {
	switch name := string(field.Name()); {
	case field.Message() == nil:
		return name
	case field.Message().Name() == "Header":
		return ""
	case field.Message().Name() == "Duration":
		return name + "_ms"
	default:
		return name
	}
}

func presentFields(header *lapsev1.Header, m protoreflect.Message) object {
	out, fields := object{}, m.Descriptor().Fields()
	for i := range fields.Len() {
		field := fields.Get(i)
		switch name, value := jsonName(field), m.Get(field); {
		case name == "":
		case field.IsList():
			items := make([]any, value.List().Len())
			for j := range items {
				items[j] = presentValue(header, field, value.List().Get(j))
			}
			out[name] = items
		case field.HasPresence() && !m.Has(field):
			out[name] = nil
		case field.Kind() != protoreflect.BytesKind:
			out[name] = presentValue(header, field, value)
		case utf8.Valid(value.Bytes()):
			out[name] = string(value.Bytes())
		default:
			out[name+"_base64"] = value.Bytes()
		}
	}
	return out
}

// presentValue converts the value of a field, or one item of its list.
func presentValue(header *lapsev1.Header, field protoreflect.FieldDescriptor, value protoreflect.Value) any {
	switch {
	case field.Message() != nil:
		if s, found := shapes[field.Message().Name()]; found {
			return s.convert(header, value.Message().Interface())
		}
		return presentFields(header, value.Message())
	case field.Enum() != nil:
		if known := field.Enum().Values().ByNumber(value.Enum()); known != nil && value.Enum() != 0 {
			return enumWord(known)
		}
		return nil
	case field.Kind() == protoreflect.BytesKind:
		return jsonform.NewKey(string(value.Bytes())) // The only lists of bytes are lists of keys.
	}
	return value.Interface()
}

// getRecord serves a GET of one record.
func getRecord(x *exchange) (any, error) {
	response, err := x.api.service.Get(x.ctx, x.request.Interface().(*lapsev1.GetRequest))
	if err != nil {
		return nil, err
	}
	record := response.Record
	if x.has(ifRevision.name) && x.given[ifRevision.name].Uint() != record.Revision {
		return nil, errcode.New(errcode.ConditionFailed, "the record is at revision %d", record.Revision)
	}
	x.setETag(record)
	switch document := record.Value.GetJson(); {
	case !x.isOn(rawParam.name):
		return x.route.present(response), nil
	case document != "":
		return rawReply(document), nil
	}
	// The type that the body was sent with is not stored, so no body can be served as a web page.
	x.w.Header().Set("Content-Type", bytesType)
	x.w.Header().Set("Content-Disposition", "attachment")
	return rawReply(record.Value.GetRaw()), nil
}

// getPolicy serves a collection's policy as lapse policy show --json prints it.
func getPolicy(x *exchange) (any, error) {
	response, err := x.api.service.GetCollection(x.ctx, x.request.Interface().(*lapsev1.GetCollectionRequest))
	if err != nil {
		return nil, err
	}
	return jsonform.FromPolicy(response.Collection), nil
}
