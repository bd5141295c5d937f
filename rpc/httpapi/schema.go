package httpapi

import (
	"encoding/json"
	"maps"
	"reflect"
	"strings"

	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/lapse/lapse/rpc/jsonform"
)

// schemas collects the named schemas of the OpenAPI document. It describes the replies that reply.go makes.
type schemas map[string]object

// goTypeNames renames the Go types whose own names would be unclear in the document, or would clash with the names of
// protobuf messages.
var goTypeNames = map[reflect.Type]string{
	reflect.TypeFor[failure](): "Error", reflect.TypeFor[deletedReply](): "Deleted", reflect.TypeFor[touchedReply](): "Touched",
	reflect.TypeFor[jsonform.Policy](): "PolicyStatus", reflect.TypeFor[jsonform.Rebuild](): "PolicyRebuild", reflect.TypeFor[jsonform.Name](): "RecordName",
}

func reference(name string) object { return object{"$ref": "#/components/schemas/" + name} }

func objectSchema(properties object, required []string) object {
	schema := object{"type": "object", "properties": properties}
	if len(required) > 0 {
		schema["required"] = required
	}
	return schema
}

// with returns a schema with one more keyword. OpenAPI allows no keyword beside a $ref, so a reference is first wrapped
// in allOf.
func with(schema object, keyword string, value any) object {
	if schema["$ref"] != nil {
		schema = object{"type": "object", "allOf": []object{schema}}
	}
	schema = maps.Clone(schema)
	schema[keyword] = value
	return schema
}

func nullable(schema object) object { return with(schema, "nullable", true) }

// ofReply describes the reply of a route that does not stream.
func (s schemas) ofReply(r *route) object {
	switch {
	case r.replyType != nil:
		return s.ofGoType(r.replyType)
	case r.replyField != "":
		return s.ofValue(r.method.response.Fields().ByName(r.replyField))
	}
	schema := s.ofMessage(r.method.response)
	if r.withHeader {
		properties := s[string(r.method.response.Name())]["properties"].(object)
		properties["time"], properties["member"], properties["leader"] = textKind.schema, textKind.schema, textKind.schema
	}
	return schema
}

func (s schemas) ofMessage(message protoreflect.MessageDescriptor) object {
	if shape, found := shapes[message.Name()]; found {
		return s.ofGoType(shape.goType)
	}
	properties, required := object{}, []string{}
	for i := range message.Fields().Len() {
		field := message.Fields().Get(i)
		switch name := jsonName(field); {
		case name == "":
			continue
		case field.IsList():
			properties[name] = object{"type": "array", "items": s.ofValue(field)}
		case field.Kind() == protoreflect.BytesKind:
			properties[name], properties[name+"_base64"] = textKind.schema, s.ofGoType(reflect.TypeFor[[]byte]())
			continue
		case field.HasPresence() || field.Enum() != nil:
			properties[name] = nullable(s.ofValue(field))
		default:
			properties[name] = s.ofValue(field)
		}
		required = append(required, jsonName(field))
	}
	s[string(message.Name())] = objectSchema(properties, required)
	return reference(string(message.Name()))
}

// ofValue describes what presentValue returns.
func (s schemas) ofValue(field protoreflect.FieldDescriptor) object {
	switch {
	case field.Message() != nil:
		return s.ofMessage(field.Message())
	case field.Enum() != nil:
		// The words are not given as an enum, because later releases may add to them.
		words := kindOf(field).schema["enum"].([]string)
		return with(textKind.schema, "description", "One of "+strings.Join(words, ", ")+".")
	case field.Kind() == protoreflect.BytesKind:
		return s.ofGoType(reflect.TypeFor[jsonform.Key]())
	}
	return kindOf(field).schema
}

// ofGoType describes what encoding/json makes of a type.
func (s schemas) ofGoType(t reflect.Type) object {
	switch kind := t.Kind(); {
	case t == reflect.TypeFor[json.RawMessage](), kind == reflect.Map:
		return documentKind.schema
	case t == reflect.TypeFor[[]byte]():
		return object{"type": "string", "format": "byte"}
	case kind == reflect.Interface:
		return valueKind.schema
	case kind == reflect.Pointer:
		return nullable(s.ofGoType(t.Elem()))
	case kind == reflect.Slice:
		return object{"type": "array", "items": s.ofGoType(t.Elem())}
	case kind == reflect.String:
		return textKind.schema
	case kind == reflect.Bool:
		return booleanKind.schema
	case kind != reflect.Struct:
		return int64Kind.schema
	}
	properties, required := object{}, []string{}
	for _, field := range reflect.VisibleFields(t) {
		if name, option, _ := strings.Cut(field.Tag.Get("json"), ","); name != "" {
			if properties[name] = s.ofGoType(field.Type); option == "" {
				required = append(required, name)
			}
		}
	}
	name, renamed := goTypeNames[t]
	if !renamed {
		name = t.Name()
	}
	s[name] = objectSchema(properties, required)
	return reference(name)
}
