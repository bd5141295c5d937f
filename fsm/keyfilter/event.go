package keyfilter

import (
	"google.golang.org/protobuf/encoding/protowire"

	"github.com/lapse/lapse/model/pb"
)

// These are the numbers of the fields of pb.Chunk and pb.Event that a filter depends on.
const (
	chunkEventsField = 3

	causeField    = 2
	keyField      = 3
	redactedField = 15
)

// event is the part of a pb.Event that a filter depends on.
type event struct {
	key      []byte
	cause    pb.Cause
	redacted bool
}

// eachEvent visits the events of an encoded pb.Chunk. Apply reads every event of every feed this way, and it takes
// a fraction of the time of proto.Unmarshal, which allocates for each.
func eachEvent(chunk []byte, visit func(event)) error {
	for len(chunk) > 0 {
		outer, err := consumeField(&chunk)
		if err != nil {
			return err
		}
		if !outer.is(chunkEventsField, protowire.BytesType) {
			continue
		}
		var e event
		for len(outer.bytes) > 0 {
			switch f, err := consumeField(&outer.bytes); {
			case err != nil:
				return err
			case f.is(keyField, protowire.BytesType):
				e.key = f.bytes
			case f.is(causeField, protowire.VarintType):
				e.cause = pb.Cause(f.varint)
			case f.is(redactedField, protowire.VarintType):
				e.redacted = f.varint != 0
			}
		}
		visit(e)
	}
	return nil
}

// field is one field of an encoded message. Its value is in varint or in bytes, if it has one of those wire types.
type field struct {
	tag    uint64
	varint uint64
	bytes  []byte
}

func (f field) is(number protowire.Number, wireType protowire.Type) bool {
	return f.tag == protowire.EncodeTag(number, wireType)
}

// consumeField takes the first field off an encoded message.
func consumeField(message *[]byte) (f field, _ error) {
	number, wireType, n := protowire.ConsumeTag(*message)
	if n < 0 {
		return f, protowire.ParseError(n)
	}
	value := (*message)[n:]
	switch f.tag = protowire.EncodeTag(number, wireType); wireType {
	case protowire.VarintType:
		f.varint, n = protowire.ConsumeVarint(value)
	case protowire.BytesType:
		f.bytes, n = protowire.ConsumeBytes(value)
	default:
		n = protowire.ConsumeFieldValue(number, wireType, value)
	}
	if n < 0 {
		return f, protowire.ParseError(n)
	}
	*message = value[n:]
	return f, nil
}
