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
	m := message.ProtoReflect()
	return planFor(m.Descriptor()).check(m, format)
}

// checkPlan lists the fields of one type of message that have to be checked, to skip the rest. Every
// command is checked on every member, and most fields are scalars of the first format.
type checkPlan struct {
	fields []plannedField
	// For each of oneofs, only the field that is set is checked.
	oneofs []protoreflect.OneofDescriptor
	// byIndex has every field, by its index in the message.
	byIndex []plannedField
}

type plannedField struct {
	protoreflect.FieldDescriptor
	format uint32
	// message is set if the field holds messages, and values if it holds enum values.
	message *checkPlan
	values  map[protoreflect.EnumNumber]uint32
}

var plans sync.Map // of *checkPlan, by protoreflect.MessageDescriptor

// planFor returns the checkPlan of a type of message. It supports neither maps nor a message that contains
// itself, since the log has none.
func planFor(d protoreflect.MessageDescriptor) *checkPlan {
	if known, ok := plans.Load(d); ok {
		return known.(*checkPlan)
	}
	p := &checkPlan{}
	for i := range d.Fields().Len() {
		field := planField(d.Fields().Get(i))
		p.byIndex = append(p.byIndex, field)
		if oneof := field.ContainingOneof(); oneof != nil && !oneof.IsSynthetic() {
			if oneof.Fields().Get(0) == field.FieldDescriptor {
				p.oneofs = append(p.oneofs, oneof)
			}
		} else if field.format > FirstFormat || field.message != nil || field.values != nil {
			p.fields = append(p.fields, field)
		}
	}
	plans.Store(d, p)
	return p
}

func planField(d protoreflect.FieldDescriptor) plannedField {
	field := plannedField{FieldDescriptor: d, format: FormatOf(d)}
	if d.Message() != nil {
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

func (p *checkPlan) check(m protoreflect.Message, format uint32) *Unsupported {
	if unknown := m.GetUnknown(); len(unknown) > 0 {
		number, _, _ := protowire.ConsumeTag(unknown)
		return &Unsupported{Name: fmt.Sprintf("field %d of %s", number, m.Descriptor().Name())}
	}
	for _, oneof := range p.oneofs {
		if set := m.WhichOneof(oneof); set != nil {
			if found := p.byIndex[set.Index()].check(m, format); found != nil {
				return found
			}
		}
	}
	for i := range p.fields {
		if field := &p.fields[i]; m.Has(field.FieldDescriptor) {
			if found := field.check(m, format); found != nil {
				return found
			}
		}
	}
	return nil
}

// check looks at a field that is set in m.
func (f *plannedField) check(m protoreflect.Message, format uint32) *Unsupported {
	switch {
	case f.format > format:
		return &Unsupported{Name: fmt.Sprintf("the field %s of %s", f.Name(), m.Descriptor().Name()), Format: f.format}
	case f.message == nil && f.values == nil:
		return nil
	case !f.IsList():
		return f.checkValue(m.Get(f.FieldDescriptor), format)
	}
	list := m.Get(f.FieldDescriptor).List()
	for i := range list.Len() {
		if found := f.checkValue(list.Get(i), format); found != nil {
			return found
		}
	}
	return nil
}

func (f *plannedField) checkValue(value protoreflect.Value, format uint32) *Unsupported {
	if f.message != nil {
		return f.message.check(value.Message(), format)
	}
	if since, known := f.values[value.Enum()]; !known || since > format {
		return &Unsupported{Name: fmt.Sprintf("value %d of the enum %s", value.Enum(), f.Enum().Name()), Format: since}
	}
	return nil
}
