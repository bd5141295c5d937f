package httpapi

import (
	"fmt"
	"slices"
	"strings"

	"google.golang.org/protobuf/reflect/protoreflect"
)

// param is a parameter of a route, or of an operation in a batch.
type param struct {
	name, doc string
	// field is the dotted path of the request's field that the parameter fills. It is empty for a parameter that the
	// route handles itself.
	field string
	// kind says how the value is written. By default it follows from the type of the field.
	kind     *kind
	required bool
	// notEmpty refuses an empty value. It is for a parameter without which a request changes more, so that a variable
	// which was never set cannot have that effect.
	notEmpty bool
	// clearedBy, if set, lets the value be "none". It is the dotted path of a boolean field, which "none" sets to true. If
	// it is the same path as field, "none" sets that field to its zero value instead.
	clearedBy string

	// The function resolve sets fields and clearedByFields to the descriptors along the paths in field and clearedBy.
	fields, clearedByFields []protoreflect.FieldDescriptor
}

// at returns a copy of the parameter, changed to fill the given field.
func (p param) at(field string) param {
	p.field = field
	return p
}

// nonEmpty returns a copy of the parameter that has notEmpty set.
func (p param) nonEmpty() param {
	p.notEmpty = true
	return p
}

func (p param) isList() bool { return len(p.fields) > 0 && p.fields[len(p.fields)-1].IsList() }

func indexOfParam(params []param, name string) int {
	return slices.IndexFunc(params, func(p param) bool { return p.name == name })
}

// resolve returns a copy of params in which the paths of fields have been looked up in a type of request, and each
// missing kind has been filled in.
func resolve(request protoreflect.MessageType, params []param) []param {
	params = slices.Clone(params)
	for i := range params {
		p := &params[i]
		p.fields, p.clearedByFields = findField(request.Descriptor(), p.field), findField(request.Descriptor(), p.clearedBy)
		if p.kind == nil {
			p.kind = kindOf(p.fields[len(p.fields)-1])
		}
	}
	return params
}

// findField returns the fields along a dotted path. It panics if there is no such field.
func findField(message protoreflect.MessageDescriptor, path string) (fields []protoreflect.FieldDescriptor) {
	for name := range strings.FieldsFuncSeq(path, func(r rune) bool { return r == '.' }) {
		field := message.Fields().ByName(protoreflect.Name(name))
		if field == nil {
			panic(fmt.Sprintf("%s has no field %s", message.FullName(), name))
		}
		fields, message = append(fields, field), field.Message()
	}
	return fields
}
