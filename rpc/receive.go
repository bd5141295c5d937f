package rpc

import (
	"context"
	"encoding/binary"
	"errors"
	"io"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/mem"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/lapse/lapse/model/limit"
	"github.com/lapse/lapse/node/admission"
)

const (
	// headerSize is the size of the header that gRPC puts before a message: a flag for compression, and the
	// length.
	headerSize = 5
	// maxFields bounds the number of fields in a request, including those of nested messages. An empty message takes
	// two bytes to send, and a hundred times that once it is decoded.
	maxFields = 64 * limit.BatchOperations
)

// transportStream lists methods that grpc-go's server stream has, but that the interface grpc.ServerTransportStream
// does not declare. They are the only way to learn a message's size before its body is read. Every call uses them,
// so any test fails if a new release of grpc-go drops them.
type transportStream interface {
	ReadMessageHeader([]byte) error
	Read(n int) (mem.BufferSlice, error)
}

// receiveSingle reads the message of a call that has just one.
func (c *call) receiveSingle(message any) error {
	err := c.receive(message)
	if errors.Is(err, io.EOF) {
		return status.Error(codes.Internal, "the call has no request")
	}
	if err != nil {
		return err
	}
	if _, err = c.readHeader(); errors.Is(err, io.EOF) {
		c.request.EndAwaitClient()
		return nil
	} else if err == nil {
		return status.Error(codes.Internal, "the call has more than one request")
	}
	return err
}

// receive reads the next message, once there is memory for it. It returns io.EOF if there is none.
func (c *call) receive(message any) error {
	size, err := c.readHeader()
	if err != nil {
		return err
	}
	// A large message may have to wait for memory. Meanwhile the client can already send one flow-control window of it.
	if c.request.EndAwaitClient(); size > admission.Small {
		err = c.request.Buffer(min(size, admission.Window))
	}
	if err == nil {
		// The message is held three times: as frames, as one buffer and decoded. Later, up to limit.BatchBytes of it
		// are held twice more, as a command and as a log entry.
		err = c.request.Receive(c.ctx, size, 3*size+2*min(size, limit.BatchBytes))
	}
	if err != nil {
		return c.service.fail(err)
	}
	frames, err := streamOf(c.ctx).Read(size)
	if errors.Is(err, io.EOF) {
		err = io.ErrUnexpectedEOF
	}
	if err != nil {
		return streamError(err)
	}
	c.request.EndAwaitClient()
	body := frames.MaterializeToBuffer(buffers)
	frames.Free()
	defer body.Free()
	decoded := message.(proto.Message)
	// A field takes at least two bytes, so a smaller message cannot have too many.
	if size > 2*maxFields && countFields(body.ReadOnlyData(), decoded.ProtoReflect().Descriptor(), limit.Depth) > maxFields {
		return c.service.fail(invalid("the request has more than %d fields; a batch has up to %d operations", maxFields, limit.BatchOperations))
	}
	if err := proto.Unmarshal(body.ReadOnlyData(), decoded); err != nil {
		return status.Errorf(codes.Internal, "the request cannot be decoded: %v", err)
	}
	return nil
}

// readHeader returns the size of the next message, or io.EOF.
func (c *call) readHeader() (int, error) {
	var header [headerSize]byte
	c.request.AwaitClient(headerSize)
	if err := streamOf(c.ctx).ReadMessageHeader(header[:]); err != nil {
		return 0, streamError(err)
	}
	switch size := binary.BigEndian.Uint32(header[1:]); {
	case header[0] != 0:
		return 0, status.Error(codes.Unimplemented, "requests cannot be compressed")
	case size > limit.Message:
		return 0, status.Errorf(codes.ResourceExhausted, "the request has %d bytes, and the limit is %d MiB", size, limit.Message>>20)
	default:
		return int(size), nil
	}
}

func streamOf(ctx context.Context) transportStream {
	return grpc.ServerTransportStreamFromContext(ctx).(transportStream)
}

func streamError(err error) error {
	if _, isStatus := status.FromError(err); isStatus || errors.Is(err, io.EOF) {
		return err
	}
	return status.Errorf(codes.Internal, "the request did not arrive whole: %v", err)
}

// countFields counts the fields of an encoded message and of the messages in it, down to a depth. It stops at a
// malformed field, since decoding will refuse the message anyway.
func countFields(data []byte, kind protoreflect.MessageDescriptor, depth int) (count int) {
	for len(data) > 0 && count <= maxFields {
		number, wireType, size := protowire.ConsumeField(data)
		if size < 0 {
			break
		}
		if field := kind.Fields().ByNumber(number); field != nil && field.Message() != nil && wireType == protowire.BytesType && depth > 0 {
			_, _, tag := protowire.ConsumeTag(data)
			inner, _ := protowire.ConsumeBytes(data[tag:])
			count += countFields(inner, field.Message(), depth-1)
		}
		count, data = count+1, data[size:]
	}
	return count
}
