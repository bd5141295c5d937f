package httpapi

import (
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/dustin/go-humanize"
	"github.com/go-json-experiment/json"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/lapse/lapse/model/humantime"
	"github.com/lapse/lapse/rpc/jsonform"
	"github.com/lapse/lapse/rpc/lapsev1"
)

// kind is the type of a parameter: how its value is parsed, and how the OpenAPI document describes it.
type kind struct {
	// schema describes the value in the OpenAPI document.
	schema object
	// parse reads a value from the query, or from a JSON string.
	parse func(text string) (protoreflect.Value, error)
	// literal is set if JSON may also give the value as a number or a boolean, whose text goes to parse.
	literal bool
	// parseObject, if set, reads the value from a JSON object.
	parseObject func(text string) (protoreflect.Value, error)
	// binary is set if the value may hold any bytes. JSON can then give it in base64, under its name with _base64 added.
	binary bool
}

// lostPlus matches a time whose offset had a plus sign, which a query has turned into a space.
var lostPlus = regexp.MustCompile(`(T[\d:.]+) (\d\d:\d\d)$`)

func message(m proto.Message, err error) (protoreflect.Value, error) {
	return protoreflect.ValueOfMessage(m.ProtoReflect()), err
}

// checkText refuses text that is not UTF-8, which gRPC would not allow in a string field.
func checkText(text string) error {
	if !utf8.ValidString(text) {
		return errors.New("it is not UTF-8 text")
	}
	return nil
}

var (
	textKind = &kind{schema: object{"type": "string"}, parse: func(text string) (protoreflect.Value, error) {
		return protoreflect.ValueOfString(text), checkText(text)
	}}
	bytesKind = &kind{schema: object{"type": "string"}, binary: true, parse: func(text string) (protoreflect.Value, error) {
		return protoreflect.ValueOfBytes([]byte(text)), nil
	}}
	// A boolean without a value, as in ?renew, is true.
	booleanKind = &kind{schema: object{"type": "boolean"}, literal: true, parse: func(text string) (protoreflect.Value, error) {
		on, err := strconv.ParseBool(text)
		if err != nil && text != "" {
			return protoreflect.Value{}, errors.New("give true or false")
		}
		return protoreflect.ValueOfBool(on || text == ""), nil
	}}
	int64Kind = &kind{schema: object{"type": "integer", "format": "int64"}, literal: true, parse: func(text string) (protoreflect.Value, error) {
		n, err := strconv.ParseInt(text, 10, 64)
		if err != nil {
			err = errors.New("give a whole number of up to 64 bits")
		}
		return protoreflect.ValueOfInt64(n), err
	}}
	uint32Kind = unsignedKind(32, func(n uint64) protoreflect.Value { return protoreflect.ValueOfUint32(uint32(n)) })
	uint64Kind = unsignedKind(64, protoreflect.ValueOfUint64)
	sizeKind   = &kind{schema: object{"type": "string", "example": "64MiB"}, literal: true, parse: func(text string) (protoreflect.Value, error) {
		size, err := humanize.ParseBytes(text)
		if err != nil || size == 0 {
			err = errors.New("give a size above zero, such as 64MiB or 1GB, or none")
		}
		return protoreflect.ValueOfUint64(size), err
	}}
	durationKind = &kind{schema: object{"type": "string", "example": "30m"}, literal: true, parse: func(text string) (protoreflect.Value, error) {
		d, err := humantime.ParseDuration(text)
		return message(durationpb.New(d), err)
	}}
	timeKind = &kind{schema: object{"type": "string", "example": "2030-01-01T00:00:00Z"}, literal: true, parse: func(text string) (protoreflect.Value, error) {
		t, err := humantime.ParseTime(lostPlus.ReplaceAllString(text, "$1+$2"))
		return message(timestamppb.New(t), err)
	}}
	documentKind = &kind{schema: object{"type": "object"}, parse: parseDocument, parseObject: parseDocument}
	valueKind    = &kind{
		schema: object{"oneOf": []object{{"type": "object"}, {"type": "string"}}}, binary: true,
		parse:       func(text string) (protoreflect.Value, error) { return message(rawValue([]byte(text)), nil) },
		parseObject: func(text string) (protoreflect.Value, error) { return message(documentValue(text), nil) },
	}
	recordNameKind = &kind{schema: object{"type": "string", "example": "users/ada"}, binary: true, parse: parseRecordName, parseObject: parseRecordNameObject}
)

func unsignedKind(bits int, value func(uint64) protoreflect.Value) *kind {
	return &kind{schema: object{"type": "integer", "format": "int64", "minimum": 0}, literal: true, parse: func(text string) (protoreflect.Value, error) {
		n, err := strconv.ParseUint(text, 10, bits)
		if err != nil {
			err = fmt.Errorf("give a whole number of up to %d bits that is not negative", bits)
		}
		return value(n), err
	}}
}

// parseDocument leaves the parsing of the JSON to the service.
func parseDocument(text string) (protoreflect.Value, error) {
	return message(&lapsev1.Document{Kind: &lapsev1.Document_Json{Json: text}}, checkText(text))
}

func rawValue(data []byte) *lapsev1.Value { return &lapsev1.Value{Kind: &lapsev1.Value_Raw{Raw: data}} }

func documentValue(text string) *lapsev1.Value {
	return &lapsev1.Value{Kind: &lapsev1.Value_Json{Json: text}}
}

// parseRecordName reads COLLECTION/KEY. The name of a collection has no slash.
func parseRecordName(text string) (protoreflect.Value, error) {
	collection, key, found := strings.Cut(text, "/")
	if !found {
		return protoreflect.Value{}, errors.New("give COLLECTION/KEY")
	}
	return message(&lapsev1.RecordName{Collection: collection, Key: []byte(key)}, checkText(collection))
}

// parseRecordNameObject reads a record's name from a JSON object, in the form of the member parent in a record's JSON.
func parseRecordNameObject(text string) (protoreflect.Value, error) {
	var name jsonform.Name
	if json.Unmarshal([]byte(text), &name, json.RejectUnknownMembers(true)) != nil || name.Text != "" && name.Base64 != nil {
		return protoreflect.Value{}, errors.New("give COLLECTION/KEY, or an object with collection and either key or key_base64")
	}
	return message(&lapsev1.RecordName{Collection: name.Collection, Key: append(name.Base64, name.Text...)}, nil)
}

// choiceKind returns a kind that accepts the keys of values, and parses each to its value.
func choiceKind(values map[string]protoreflect.Value) *kind {
	words := slices.Sorted(maps.Keys(values))
	return &kind{schema: object{"type": "string", "enum": words}, parse: func(text string) (protoreflect.Value, error) {
		value, known := values[text]
		if !known {
			return value, fmt.Errorf("give one of %s", strings.Join(words, ", "))
		}
		return value, nil
	}}
}

// enumKind returns a kind that accepts the names of an enum's values, as enumWord spells them. zero is the word for the
// unspecified value, or empty if a client cannot give that value.
func enumKind(enum protoreflect.EnumDescriptor, zero string) *kind {
	values := map[string]protoreflect.Value{}
	for i := 1; i < enum.Values().Len(); i++ {
		values[enumWord(enum.Values().Get(i))] = protoreflect.ValueOfEnum(enum.Values().Get(i).Number())
	}
	if zero != "" {
		values[zero] = protoreflect.ValueOfEnum(0)
	}
	return choiceKind(values)
}

// enumWord returns the name of an enum's value in lower case, without the prefix that all its values share.
func enumWord(value protoreflect.EnumValueDescriptor) string {
	unspecified := value.Parent().(protoreflect.EnumDescriptor).Values().Get(0).Name()
	return strings.ToLower(strings.TrimPrefix(string(value.Name()), strings.TrimSuffix(string(unspecified), "UNSPECIFIED")))
}

var (
	scalarKinds = map[protoreflect.Kind]*kind{
		protoreflect.StringKind: textKind, protoreflect.BytesKind: bytesKind, protoreflect.BoolKind: booleanKind,
		protoreflect.Int64Kind: int64Kind, protoreflect.Uint32Kind: uint32Kind, protoreflect.Uint64Kind: uint64Kind,
	}
	messageKinds = map[protoreflect.Name]*kind{
		"Duration": durationKind, "Timestamp": timeKind, "Document": documentKind, "Value": valueKind, "RecordName": recordNameKind,
	}
)

// kindOf returns the kind that suits a field. It panics if there is none.
func kindOf(field protoreflect.FieldDescriptor) *kind {
	k := scalarKinds[field.Kind()]
	if field.Enum() != nil {
		k = enumKind(field.Enum(), "")
	} else if field.Message() != nil {
		k = messageKinds[field.Message().Name()]
	}
	if k == nil {
		panic(fmt.Sprintf("no parameter can fill %s", field.FullName()))
	}
	return k
}
