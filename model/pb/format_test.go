package pb

import (
	"slices"
	"testing"

	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protodesc"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/types/descriptorpb"
	"google.golang.org/protobuf/types/dynamicpb"
)

// eachPath calls visit for every field that an entry can hold, with the fields that lead to it.
func eachPath(d protoreflect.MessageDescriptor, above []protoreflect.FieldDescriptor, visit func(path []protoreflect.FieldDescriptor)) {
	for i := range d.Fields().Len() {
		path := append(slices.Clip(above), d.Fields().Get(i))
		if visit(path); d.Fields().Get(i).Message() != nil {
			eachPath(d.Fields().Get(i).Message(), path, visit)
		}
	}
}

// nest encodes an entry that holds the given encoded field at the end of a path.
func nest(t *testing.T, path []protoreflect.FieldDescriptor, data []byte) *Entry {
	for i := len(path) - 1; i >= 0; i-- {
		data = protowire.AppendBytes(protowire.AppendTag(nil, path[i].Number(), protowire.BytesType), data)
	}
	entry := &Entry{}
	if err := proto.Unmarshal(data, entry); err != nil {
		t.Fatal(err)
	}
	return entry
}

func varint(number protowire.Number, value uint64) []byte {
	return protowire.AppendVarint(protowire.AppendTag(nil, number, protowire.VarintType), value)
}

func TestAnUnknownFieldOrEnumValueIsFoundAtEveryPlaceInAnEntry(t *testing.T) {
	places := 0
	eachPath((&Entry{}).ProtoReflect().Descriptor(), nil, func(path []protoreflect.FieldDescriptor) {
		var sound, spoiled *Entry
		switch last := path[len(path)-1]; {
		case last.IsMap():
			t.Fatalf("%s is a map, which FindUnsupported does not support", last.FullName())
		case last.Message() != nil:
			sound, spoiled = nest(t, path, nil), nest(t, path, varint(999, 1))
		case last.Enum() != nil:
			sound, spoiled = nest(t, path[:len(path)-1], varint(last.Number(), 1)), nest(t, path[:len(path)-1], varint(last.Number(), 999))
		default:
			return
		}
		places++
		if found := FindUnsupported(sound, MaxFormat); found != nil {
			t.Errorf("%v is refused for %+v", sound, found)
		}
		if found := FindUnsupported(spoiled, MaxFormat); found == nil || found.Format != 0 {
			t.Errorf("at %s, something unknown gave %+v", path[len(path)-1].FullName(), found)
		}
	})
	if places < 50 {
		t.Fatalf("only %d places were tried", places)
	}
}

func TestAFieldOrEnumValueNeedsItsFormat(t *testing.T) {
	// No enum value of the log has a later format yet, so this schema has its own.
	fieldOptions, valueOptions := &descriptorpb.FieldOptions{}, &descriptorpb.EnumValueOptions{}
	proto.SetExtension(fieldOptions, E_SinceFormat, uint32(2))
	proto.SetExtension(valueOptions, E_ValueSinceFormat, uint32(3))
	file, err := protodesc.NewFile(&descriptorpb.FileDescriptorProto{
		Name: new("test.proto"), Syntax: new("proto3"),
		EnumType: []*descriptorpb.EnumDescriptorProto{{Name: new("Kind"), Value: []*descriptorpb.EnumValueDescriptorProto{
			{Name: new("OLD"), Number: new(int32(0))}, {Name: new("NEW"), Number: new(int32(1)), Options: valueOptions},
		}}},
		MessageType: []*descriptorpb.DescriptorProto{{Name: new("Test"), Field: []*descriptorpb.FieldDescriptorProto{
			{Name: new("count"), Number: new(int32(1)), Type: descriptorpb.FieldDescriptorProto_TYPE_UINT64.Enum(), Options: fieldOptions},
			{
				Name: new("kinds"), Number: new(int32(2)), Label: descriptorpb.FieldDescriptorProto_LABEL_REPEATED.Enum(),
				Type: descriptorpb.FieldDescriptorProto_TYPE_ENUM.Enum(), TypeName: new(".Kind"),
			},
		}}},
	}, nil)
	if err != nil {
		t.Fatal(err)
	}
	for needed, data := range map[uint32][]byte{1: varint(2, 0), 2: varint(1, 5), 3: append(varint(2, 0), varint(2, 1)...)} {
		message := dynamicpb.NewMessage(file.Messages().Get(0))
		if err := proto.Unmarshal(data, message); err != nil {
			t.Fatal(err)
		}
		for format := uint32(1); format <= 3; format++ {
			if found := FindUnsupported(message, format); (found != nil) != (format < needed) || found != nil && found.Format != needed {
				t.Errorf("%v needs format %d, and at format %d gave %+v", message, needed, format, found)
			}
		}
	}
}

func BenchmarkFindUnsupportedInAPut(b *testing.B) {
	command := &Command{RequestId: &RequestId{Id: make([]byte, 16)}, Kind: &Command_Write{Write: &Write{Operations: []*Operation{{
		Collection: "c", Key: []byte("k"), Expiry: &Expiry{Kind: &Expiry_Ttl{Ttl: 1}}, Kind: &Operation_Put{Put: &Put{Body: make([]byte, 256)}},
	}}}}}
	for b.Loop() {
		FindUnsupported(command, MaxFormat)
	}
}

// Lapse 1.0.0 decodes a stored record as a Record.
func TestAStoredRecordIsEncodedAsARecord(t *testing.T) {
	stored, record := (&StoredRecord{}).ProtoReflect().Descriptor().Fields(), (&Record{}).ProtoReflect().Descriptor().Fields()
	for i := range stored.Len() {
		field := stored.Get(i)
		if other := record.ByNumber(field.Number()); other != nil && (other.Name() != field.Name() || other.Kind() != field.Kind()) {
			t.Errorf("field %d is %s in StoredRecord, and %s in Record", field.Number(), field.Name(), other.Name())
		}
		if other := record.ByName(field.Name()); other != nil && other.Number() != field.Number() {
			t.Errorf("%s has the number %d in StoredRecord, and %d in Record", field.Name(), field.Number(), other.Number())
		}
	}
}
