package httpapi

import (
	"bytes"
	"encoding/base64"
	"errors"
	"io"
	"maps"
	"net/url"
	"slices"
	"strings"

	"github.com/go-json-experiment/json/jsontext"
	"google.golang.org/protobuf/reflect/protoreflect"
)

// maxListItems bounds the values of one parameter.
const maxListItems = 1000

// binding fills in a gRPC request message from the parameters of an HTTP request. It refuses a parameter that is
// unknown or is given twice, so that nothing which a client has sent is silently ignored.
type binding struct {
	params  []param
	request protoreflect.Message
	// given has the value of each parameter that has been set so far, by name. For a list it has the last item.
	given map[string]protoreflect.Value
	// choices has the first parameter that has filled each of the request's oneofs.
	choices map[protoreflect.OneofDescriptor]choice
}

type choice struct {
	param string
	field protoreflect.FieldDescriptor
}

func newBinding(params []param, request protoreflect.Message) *binding {
	return &binding{params: params, request: request, given: map[string]protoreflect.Value{}, choices: map[protoreflect.OneofDescriptor]choice{}}
}

func (b *binding) has(name string) bool { return b.given[name].IsValid() }

// isOn reports whether a boolean parameter has been given as true.
func (b *binding) isOn(name string) bool { return b.has(name) && b.given[name].Bool() }

// bytes returns the value of a parameter of bytesKind, or nil.
func (b *binding) bytes(name string) []byte {
	if !b.has(name) {
		return nil
	}
	return b.given[name].Bytes()
}

func (b *binding) find(name string) (param, error) {
	if i := indexOfParam(b.params, name); i >= 0 {
		return b.params[i], nil
	}
	if len(b.params) == 0 {
		return param{}, invalid("there is no parameter %.60q; this request takes none", name)
	}
	var names []string
	for _, p := range b.params {
		names = append(names, p.name)
	}
	return param{}, invalid("there is no parameter %.60q; this request takes %s", name, strings.Join(names, ", "))
}

// setQuery takes parameters from the query of a URL. A list has commas between its values, or is given several times.
func (b *binding) setQuery(query string) error {
	values, err := url.ParseQuery(query)
	if err != nil {
		return invalid("the query is malformed: %v; percent-encode its values", err)
	}
	for _, name := range slices.Sorted(maps.Keys(values)) {
		p, err := b.find(name)
		if err != nil {
			return err
		}
		for _, text := range values[name] {
			if err := b.setText(p, text); err != nil {
				return err
			}
		}
	}
	return nil
}

func (b *binding) setText(p param, text string) error {
	if p.clearedBy != "" && text == "none" {
		return b.setNone(p)
	}
	if !p.isList() {
		return b.parseAndSet(p, p.kind.parse, text)
	}
	for item := range strings.SplitSeq(text, ",") {
		if err := b.parseAndSet(p, p.kind.parse, item); err != nil {
			return err
		}
	}
	return nil
}

func (b *binding) parseAndSet(p param, parse func(string) (protoreflect.Value, error), text string) error {
	if p.notEmpty && text == "" {
		return invalid("%s is empty; give a value, or leave it out", p.name)
	}
	value, err := parse(text)
	if err != nil {
		return invalid("%s is %.60q: %v", p.name, text, err)
	}
	return b.set(p, p.fields, value)
}

func (b *binding) setNone(p param) error {
	if p.clearedBy != p.field {
		return b.set(p, p.clearedByFields, protoreflect.ValueOfBool(true))
	}
	return b.set(p, p.fields, b.request.NewField(p.fields[0]))
}

// set stores a parameter's value in the request. fields is the path to the field to set: each field is in the
// message that the previous field holds.
func (b *binding) set(p param, fields []protoreflect.FieldDescriptor, value protoreflect.Value) error {
	if b.has(p.name) && !p.isList() {
		return invalid("%s is given twice", p.name)
	}
	// A boolean that is false is not stored. Storing it would select its branch of a oneof, or create the message
	// that contains it.
	if b.given[p.name] = value; value.Interface() == false {
		return nil
	}
	message := b.request
	for i, field := range fields {
		if oneof := field.ContainingOneof(); oneof != nil {
			if first, chosen := b.choices[oneof]; !chosen {
				b.choices[oneof] = choice{p.name, field}
			} else if first.field != field {
				return invalid("%s and %s exclude each other; give one", first.param, p.name)
			}
		}
		switch {
		case i < len(fields)-1:
			message = message.Mutable(field).Message()
		case !field.IsList():
			message.Set(field, value)
		case message.Get(field).List().Len() >= maxListItems:
			return invalid("%s has more than %d values", p.name, maxListItems)
		default:
			message.Mutable(field).List().Append(value)
		}
	}
	return nil
}

// setObject takes parameters from the members of a JSON object, except one that is named skip.
func (b *binding) setObject(text []byte, skip string) error {
	return eachMember(text, func(name string, value jsontext.Value) error {
		if name == skip && skip != "" {
			return nil
		}
		if plain, found := strings.CutSuffix(name, "_base64"); found {
			if i := indexOfParam(b.params, plain); i >= 0 && b.params[i].kind.binary {
				return b.setBase64(b.params[i], value)
			}
		}
		p, err := b.find(name)
		switch {
		case err != nil:
			return err
		case value.Kind() != '[' || !p.isList():
			return b.setJSON(p, value)
		}
		return b.setList(p, value)
	})
}

// setList takes a list from a JSON array. It refuses an empty one, because the request would then be the same as one
// without the parameter. A rule with an empty unset, for example, would remove whole records.
func (b *binding) setList(p param, array jsontext.Value) error {
	err := eachElement(array, func(item jsontext.Value) error {
		if item.Kind() != '"' {
			return invalid("%s is a list of strings", p.name)
		}
		return b.parseAndSet(p, p.kind.parse, unquote(item))
	})
	if err == nil && !b.has(p.name) {
		return invalid("%s is an empty list; give at least one value, or leave it out", p.name)
	}
	return err
}

func (b *binding) setJSON(p param, value jsontext.Value) error {
	switch kind := value.Kind(); {
	// An empty string is refused for a boolean. setText would take it as true, because that is what an empty value
	// means in a query such as ?renew.
	case kind == '"' && (p.kind != booleanKind || len(value) > len(`""`)):
		return b.setText(p, unquote(value))
	case kind == 'n' && p.clearedBy != "":
		return b.setNone(p)
	case kind == '{' && p.kind.parseObject != nil:
		return b.parseAndSet(p, p.kind.parseObject, string(value))
	case (kind == '0' || kind == 't' || kind == 'f') && p.kind.literal:
		return b.setText(p, string(value))
	case p.kind == valueKind:
		return invalid("%s cannot be %.60s; give an object for a document, or a string for opaque bytes", p.name, value)
	}
	return invalid("%s cannot be %.60s; /v1/openapi.json has its type", p.name, value)
}

func (b *binding) setBase64(p param, value jsontext.Value) error {
	if value.Kind() == '"' {
		if data, ok := decodeBase64(unquote(value)); ok {
			return b.parseAndSet(p, p.kind.parse, data)
		}
	}
	return invalid("%s_base64 is not a string in base64", p.name)
}

// checkRequired refuses a request that lacks a required parameter.
func (b *binding) checkRequired() error {
	for _, p := range b.params {
		if p.required && !b.has(p.name) {
			return invalid("the parameter %s is missing. %s", p.name, p.doc)
		}
	}
	return nil
}

// decodeBase64 takes both the standard alphabet and that for URLs, with or without padding.
func decodeBase64(text string) (string, bool) {
	encoding := base64.RawURLEncoding
	if strings.ContainsAny(text, "+/") {
		encoding = base64.RawStdEncoding
	}
	data, err := encoding.DecodeString(strings.TrimRight(text, "="))
	return string(data), err == nil
}

// unquote returns the text of a JSON string that a decoder has accepted.
func unquote(value jsontext.Value) string {
	text, _ := jsontext.AppendUnquote(nil, value)
	return string(text)
}

// eachMember visits the members of a JSON object. A value is valid only during its visit.
func eachMember(text []byte, visit func(name string, value jsontext.Value) error) error {
	return eachItem(text, '{', "object", func(decoder *jsontext.Decoder) error {
		token, err := decoder.ReadToken()
		if err != nil {
			return malformed(err)
		}
		name := token.String()
		value, err := decoder.ReadValue()
		if err != nil {
			return malformed(err)
		}
		return visit(name, value)
	})
}

// eachElement visits the elements of a JSON array. A value is valid only during its visit.
func eachElement(text []byte, visit func(jsontext.Value) error) error {
	return eachItem(text, '[', "array", func(decoder *jsontext.Decoder) error {
		value, err := decoder.ReadValue()
		if err != nil {
			return malformed(err)
		}
		return visit(value)
	})
}

// eachItem calls read for each item of the object or the array that is the whole of text.
func eachItem(text []byte, opening jsontext.Kind, what string, read func(*jsontext.Decoder) error) error {
	decoder := jsontext.NewDecoder(bytes.NewBuffer(text))
	if token, err := decoder.ReadToken(); err != nil || token.Kind() != opening {
		return invalid("%.60q is not a JSON %s", text, what)
	}
	for next := decoder.PeekKind(); next != '}' && next != ']'; next = decoder.PeekKind() {
		if err := read(decoder); err != nil {
			return err
		}
	}
	if _, err := decoder.ReadToken(); err != nil {
		return malformed(err)
	}
	if _, err := decoder.ReadToken(); !errors.Is(err, io.EOF) {
		return invalid("there is more after the JSON %s", what)
	}
	return nil
}

func malformed(err error) error {
	if syntax, ok := errors.AsType[*jsontext.SyntacticError](err); ok {
		return invalid("the JSON is malformed at byte %d: %.200s", syntax.ByteOffset, syntax.Err)
	}
	return invalid("the JSON is malformed: %.200s", err)
}
