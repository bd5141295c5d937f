package rpc

import (
	"runtime"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/encoding"
	grpcproto "google.golang.org/grpc/encoding/proto"
	"google.golang.org/grpc/mem"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
)

// minBuffer is the smallest buffer to encode a reply in. gRPC does not return smaller buffers to their pool, so
// the call would not learn that they were sent.
const minBuffer = 2 << 10

// buffers is a pool with a size for each power of two from 2 KiB to 1 MiB, so that a buffer wastes at most half of its
// size. gRPC's default pool has no size between 32 KiB and 1 MiB.
var buffers = mem.NewTieredBufferPool(256, 2<<10, 4<<10, 8<<10, 16<<10, 32<<10, 64<<10, 128<<10, 256<<10, 512<<10, 1<<20)

// encodedReply is a reply that has been encoded and not yet written to the connection. It acts as its own buffer pool,
// so that gRPC calls its Put method once the reply has been written.
type encodedReply struct {
	call *call
	data *[]byte
	size int
	// dropped counts the reply as sent if it is garbage collected without gRPC having called Put.
	dropped runtime.Cleanup
}

// encode encodes a reply and counts it as unsent. The caller must send it.
func (c *call) encode(message any) (*encodedReply, error) {
	m := message.(proto.Message)
	size := proto.Size(m)
	data := buffers.Get(max(size, minBuffer))
	var err error
	if *data, err = (proto.MarshalOptions{UseCachedSize: true}).MarshalAppend((*data)[:0], m); err != nil {
		return nil, status.Errorf(codes.Internal, "the reply cannot be encoded: %v", err)
	}
	reply := &encodedReply{call: c, data: data, size: cap(*data)}
	reply.dropped = runtime.AddCleanup(reply, c.noteSent, reply.size)
	c.mu.Lock()
	defer c.mu.Unlock()
	c.unsent += reply.size
	return reply, nil
}

// Get implements mem.BufferPool.
func (*encodedReply) Get(size int) *[]byte { return buffers.Get(size) }

// Put implements mem.BufferPool. gRPC calls it once the reply has been written. It usually, but not always, calls
// it for a reply that it drops because the call or the connection has ended.
func (r *encodedReply) Put(data *[]byte) {
	buffers.Put(data)
	r.dropped.Stop()
	r.call.noteSent(r.size)
}

func (c *call) noteSent(bytes int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.unsent -= bytes; c.unsent == 0 && c.whenSent != nil {
		c.whenSent()
		c.whenSent = nil
	}
}

// replyCodec is a gRPC codec whose Marshal passes on the bytes of an encodedReply, without encoding them again.
type replyCodec struct{ encoding.CodecV2 }

func newReplyCodec() replyCodec { return replyCodec{encoding.GetCodecV2(grpcproto.Name)} }

func (replyCodec) Marshal(message any) (mem.BufferSlice, error) {
	reply := message.(*encodedReply)
	return mem.BufferSlice{mem.NewBuffer(reply.data, reply)}, nil
}
