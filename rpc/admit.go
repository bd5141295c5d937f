package rpc

import (
	"context"
	"strings"
	"sync"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/peer"

	"github.com/lapse/lapse/model/access"
	"github.com/lapse/lapse/model/errcode"
	"github.com/lapse/lapse/node/admission"
	"github.com/lapse/lapse/rpc/lapsev1"
)

// admittingServer registers services so that each of their calls is admitted, authenticated and measured. An
// interceptor cannot do this, because gRPC reads the whole request into memory before it runs an interceptor.
type admittingServer struct {
	*grpc.Server
	service service
}

func (a admittingServer) RegisterService(desc *grpc.ServiceDesc, implementation any) {
	admitting := *desc
	admitting.Methods, admitting.Streams = nil, nil
	for _, m := range desc.Methods {
		m.Handler = a.service.admitUnary("/"+desc.ServiceName+"/"+m.MethodName, m.Handler)
		admitting.Methods = append(admitting.Methods, m)
	}
	for _, s := range desc.Streams {
		s.Handler = a.service.admitStream("/"+desc.ServiceName+"/"+s.StreamName, s)
		admitting.Streams = append(admitting.Streams, s)
	}
	a.Server.RegisterService(&admitting, implementation)
}

func (s service) admitUnary(name string, handle grpc.MethodHandler) grpc.MethodHandler {
	method := s.methods[name]
	return func(server any, ctx context.Context, _ func(any) error, _ grpc.UnaryServerInterceptor) (any, error) {
		began := time.Now()
		var response any
		c, err := s.beginCall(ctx, name)
		if err == nil {
			response, err = handle(server, c.ctx, c.receiveSingle, nil)
		}
		// A bundle has already recorded the metrics of each call in it.
		if method != nil && (err != nil || name != lapsev1.LapseService_Bundle_FullMethodName) {
			method.Answered(outcome(err), time.Since(began))
		}
		if err == nil {
			response, err = c.encode(response)
		}
		c.end()
		return response, err
	}
}

func (s service) admitStream(name string, desc grpc.StreamDesc) grpc.StreamHandler {
	method := s.methods[name]
	return func(server any, stream grpc.ServerStream) (err error) {
		if method != nil {
			method.Opened()
			defer func() { method.Closed(outcome(err)) }()
		}
		c, err := s.beginCall(stream.Context(), name)
		defer c.end()
		if err != nil {
			return err
		}
		return desc.Handler(server, admittedStream{stream, c, desc.ClientStreams})
	}
}

// call is the state of one gRPC call, from its admission until its last reply has been written to the
// connection.
type call struct {
	service service
	ctx     context.Context
	request *admission.Request

	mu sync.Mutex
	// unsent is the bytes of replies that gRPC has yet to write to the connection.
	unsent int
	// whenSent, if set, is called once unsent is 0.
	whenSent func()
}

type callKey struct{}

// beginCall admits and authenticates a call, without reading its message. The caller must call end, even if
// beginCall fails.
func (s service) beginCall(ctx context.Context, method string) (c *call, err error) {
	c = &call{service: s}
	if caller, known := peer.FromContext(ctx); known {
		if c.request, err = admission.ClientAt(caller.Addr).Begin(); err != nil {
			return c, s.fail(err)
		}
	}
	c.ctx = context.WithValue(c.request.Context(ctx), callKey{}, c)
	ctx, err = s.authenticate(c.ctx, method)
	if err == nil {
		c.ctx = ctx
	}
	return c, err
}

// end releases the call's memory, once its replies have been written or the connection is closed.
func (c *call) end() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.request == nil || c.unsent == 0 {
		c.request.End()
		return
	}
	c.request.Send(c.unsent)
	cancelEndOnClose := context.AfterFunc(c.request.ConnectionContext(), c.request.End)
	c.whenSent = func() {
		if cancelEndOnClose() {
			c.request.End()
		}
	}
}

// flush waits until the replies so far have been written to the connection. gRPC's Send only queues a reply,
// and the queue drains only as fast as the client reads.
func flush(ctx context.Context) error {
	c, sent := ctx.Value(callKey{}).(*call), make(chan struct{})
	c.mu.Lock()
	unsent := c.unsent
	c.whenSent = func() { close(sent) }
	c.mu.Unlock()
	c.request.Send(unsent)
	if unsent > 0 {
		select {
		case <-sent:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	c.request.EndAwaitClient()
	return nil
}

// admittedStream is a stream that receives and encodes its messages with the methods of call, so that
// admission counts their memory.
type admittedStream struct {
	grpc.ServerStream
	call *call
	// several is set if the client may send more than one message.
	several bool
}

func (s admittedStream) Context() context.Context { return s.call.ctx }

func (s admittedStream) RecvMsg(message any) error {
	if !s.several {
		return s.call.receiveSingle(message)
	}
	if err := flush(s.call.ctx); err != nil {
		return err
	}
	return s.call.receive(message)
}

func (s admittedStream) SendMsg(message any) error {
	encoded, err := s.call.encode(message)
	if err != nil {
		return err
	}
	return s.ServerStream.SendMsg(encoded)
}

// authenticate refuses a call that is meant for another cluster, or has no valid token. The health service needs no
// token, because load balancers have none.
func (s service) authenticate(ctx context.Context, method string) (context.Context, error) {
	if strings.HasPrefix(method, "/"+grpc_health_v1.Health_ServiceDesc.ServiceName) {
		return ctx, nil
	}
	if meant := metadataValue(ctx, lapsev1.ClusterIDKey); meant != "" && meant != s.node.ClusterID() {
		return nil, s.fail(errcode.New(errcode.Unavailable, "%s does not belong to the cluster %.40q, as the other addresses do", s.node.Name(), meant))
	}
	ctx, err := s.node.Authenticate(ctx, access.Bearer(metadataValue(ctx, "authorization")))
	if err != nil {
		return nil, s.fail(err)
	}
	return ctx, nil
}

func metadataValue(ctx context.Context, key string) string {
	if values := metadata.ValueFromIncomingContext(ctx, key); len(values) > 0 {
		return values[0]
	}
	return ""
}
