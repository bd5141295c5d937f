package pb

import (
	"fmt"
	"sync"

	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
)

// A format is a version of all that members must agree on: what a log entry can
// hold, what applying it does, and how the state is stored. A cluster starts at
// FirstFormat, and this release can apply every format up to MaxFormat.
const (
	FirstFormat = 1
	MaxFormat   = 2
)

// ReleaseOrFirst returns the release that a member has reported. Lapse 1.0.0 is
// the only one that reports none.
func ReleaseOrFirst(reported *Release) *Release {
	if reported == nil {
		return &Release{Version: "1.0.0", MaxFormat: FirstFormat}
	}
	return reported
}

// FormatOf returns the format that introduced a field or an enum value. See format.proto.
func FormatOf(d protoreflect.Descriptor) uint32 {
	option := E_SinceFormat
	if _, isValue := d.(protoreflect.EnumValueDescriptor); isValue {
		option = E_ValueSinceFormat
	}
	return max(proto.GetExtension(d.Options(), option).(uint32), FirstFormat)
}

// Unsupported is a field or an enum value that a format does not have.
type Unsupported struct {
	// Name is a noun phrase, such as "field 9 of Put".
	Name string
	// Format is the one that introduced it; 0 if this release does not know it.
	Format uint32
}

// FindUnsupported returns the first field or enum value, at any depth of a
// message, that a format does not have. It returns nil if there is none.
func FindUnsupported(message proto.Message, format uint32) *Unsupported {
	// A message that cannot be encoded cannot reach the log either.
	encoded, _ := proto.Marshal(message)
	return FindUnsupportedInEncoding(message.ProtoReflect().Descriptor(), encoded, format)
}

// FindUnsupportedInEncoding is FindUnsupported for the well-formed encoding of a message. Every command is checked on every
// member, and reading its encoding is several times quicker than reflection.
func FindUnsupportedInEncoding(d protoreflect.MessageDescriptor, encoded []byte, format uint32) *Unsupported {
	return planFor(d).check(encoded, format)
}

// checkPlan describes one type of message.
type checkPlan struct {
	name protoreflect.Name
	// byNumber has each field at its number, and nil elsewhere.
	byNumber []*plannedField
}

type plannedField struct {
	protoreflect.FieldDescriptor
	format uint32
	// wireType is that of one value. packable is set if several values may also come together, as bytes.
	wireType protowire.Type
	packable bool
	// message is set if the field holds messages, and values if it holds enum values.
	message *checkPlan
	values  map[protoreflect.EnumNumber]uint32
}

var plans sync.Map // of *checkPlan, by protoreflect.MessageDescriptor

// planFor returns the checkPlan of a type of message. It supports neither maps nor a message that contains
// itself, as a Result does. The log has neither.
func planFor(d protoreflect.MessageDescriptor) *checkPlan {
	if known, ok := plans.Load(d); ok {
		return known.(*checkPlan)
	}
	p := &checkPlan{name: d.Name()}
	for i := range d.Fields().Len() {
		field := d.Fields().Get(i)
		p.byNumber = append(p.byNumber, make([]*plannedField, max(int(field.Number())+1-len(p.byNumber), 0))...)
		p.byNumber[field.Number()] = planField(field)
	}
	plans.Store(d, p)
	return p
}

func planField(d protoreflect.FieldDescriptor) *plannedField {
	field := &plannedField{FieldDescriptor: d, format: FormatOf(d), wireType: wireTypeOf(d.Kind())}
	if field.packable = d.IsList() && field.wireType != protowire.BytesType; d.Message() != nil {
		field.message = planFor(d.Message())
	}
	if d.Enum() != nil {
		field.values = map[protoreflect.EnumNumber]uint32{}
		for i := range d.Enum().Values().Len() {
			value := d.Enum().Values().Get(i)
			field.values[value.Number()] = FormatOf(value)
		}
	}
	return field
}

func wireTypeOf(kind protoreflect.Kind) protowire.Type {
	switch kind {
	case protoreflect.StringKind, protoreflect.BytesKind, protoreflect.MessageKind:
		return protowire.BytesType
	case protoreflect.Fixed32Kind, protoreflect.Sfixed32Kind, protoreflect.FloatKind:
		return protowire.Fixed32Type
	case protoreflect.Fixed64Kind, protoreflect.Sfixed64Kind, protoreflect.DoubleKind:
		return protowire.Fixed64Type
	}
	return protowire.VarintType
}

func (p *checkPlan) check(encoded []byte, format uint32) *Unsupported {
	for len(encoded) > 0 {
		number, wireType, tagLength := protowire.ConsumeTag(encoded)
		encoded = encoded[max(tagLength, 0):]
		length := protowire.ConsumeFieldValue(number, wireType, encoded)
		var field *plannedField
		if length >= 0 && int(number) < len(p.byNumber) {
			field = p.byNumber[number]
		}
		switch {
		case field == nil, wireType != field.wireType && (wireType != protowire.BytesType || !field.packable):
			return &Unsupported{Name: fmt.Sprintf("field %d of %s", number, p.name)}
		case field.format > format:
			return &Unsupported{Name: fmt.Sprintf("the field %s of %s", field.Name(), p.name), Format: field.format}
		}
		if found := field.checkValue(wireType, encoded[:length], format); found != nil {
			return found
		}
		encoded = encoded[length:]
	}
	return nil
}

func (f *plannedField) checkValue(wireType protowire.Type, encoded []byte, format uint32) *Unsupported {
	if f.message == nil && f.values == nil {
		return nil
	}
	if wireType == protowire.BytesType {
		encoded, _ = protowire.ConsumeBytes(encoded)
	}
	if f.message != nil {
		return f.message.check(encoded, format)
	}
	for len(encoded) > 0 {
		value, length := protowire.ConsumeVarint(encoded)
		if since, known := f.values[protoreflect.EnumNumber(value)]; !known || since > format || length < 0 {
			return &Unsupported{Name: fmt.Sprintf("value %d of the enum %s", int32(value), f.Enum().Name()), Format: since}
		}
		encoded = encoded[length:]
	}
	return nil
}
