// Package rpc is the gRPC door. It translates the calls of lapsev1 into a node's operations, and holds no expiry
// logic. Before some changes of rules, indexes or settings, it asks the MongoDB and DynamoDB doors whether the change
// would break what their clients have set up.
//
// Before a call's message is read, the call is admitted and, unless it is to the health service, authenticated
// (admit.go). The node's errors are translated in one place (errors.go). Start with write.go and read.go.
//
// It is internal to the server and not for import; programs use lapsev1 or client.
package rpc

import (
	"crypto/tls"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/keepalive"
	"google.golang.org/grpc/reflection"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/lapse/lapse/node"
	"github.com/lapse/lapse/node/admission"
	"github.com/lapse/lapse/node/metrics"
	"github.com/lapse/lapse/rpc/lapsev1"
	"github.com/lapse/lapse/ttl"
)

const (
	streamsPerConnection = 8192
	// headerBytes bounds a call's metadata, at the size that gRPC's other implementations allow.
	headerBytes = 16 << 10
	readBuffer  = 16 << 10
)

// Overhead is the memory of a connection (three goroutines, a read buffer and header tables) and of a call (a
// goroutine and a stream).
var Overhead = admission.Overhead{Connection: 56 << 10, Request: 16 << 10}

// NewServer returns a gRPC server for a node, with health and reflection. It
// speaks plain text if config is nil.
func NewServer(n *node.Node, config *tls.Config, requests *metrics.Requests) *grpc.Server {
	s, transport := service{node: n, methods: measuredMethods(requests)}, insecure.NewCredentials()
	if config != nil {
		transport = credentials.NewTLS(config)
	}
	server := grpc.NewServer(
		grpc.Creds(transport), grpc.ForceServerCodecV2(newReplyCodec()),
		// Calls beyond this limit wait in the client, and use no memory on the server.
		grpc.MaxConcurrentStreams(streamsPerConnection),
		grpc.MaxHeaderListSize(headerBytes), grpc.ReadBufferSize(readBuffer), grpc.WaitForHandlers(true),
		// A worker keeps its grown stack between calls. A new goroutine for each call would have to grow one again.
		grpc.NumStreamWorkers(128),
		// A stream starts with a small flow-control window, which grows only when call.receive has got memory for
		// the request and reads it.
		grpc.StaticStreamWindowSize(admission.Window), grpc.StaticConnWindowSize(8<<20),
		grpc.KeepaliveParams(keepalive.ServerParameters{Time: time.Minute}),
		grpc.KeepaliveEnforcementPolicy(keepalive.EnforcementPolicy{MinTime: 5 * time.Second, PermitWithoutStream: true}),
	)
	admitting := admittingServer{server, s}
	lapsev1.RegisterLapseServiceServer(admitting, s)
	grpc_health_v1.RegisterHealthServer(admitting, healthService{node: n})
	reflection.Register(admitting)
	return server
}

// Service returns the implementation of the gRPC service, without admission or authentication, for a door that does
// those itself.
func Service(n *node.Node) lapsev1.LapseServiceServer { return service{node: n} }

type service struct {
	lapsev1.UnimplementedLapseServiceServer
	node *node.Node
	// methods has the metrics of each call, by its full name. Health and reflection have none.
	methods map[string]*metrics.Method
}

func (s service) header(now ttl.Time) *lapsev1.Header {
	return &lapsev1.Header{
		Member: s.node.Name(), Leader: s.node.Leader(), Now: timestamp(now), ClusterId: s.node.ClusterID(), ClockEpoch: new(s.node.ClockEpoch()),
	}
}

// timestamp converts a time to protobuf's form. It returns nil for ttl.Never.
func timestamp(t ttl.Time) *timestamppb.Timestamp {
	if t == ttl.Never {
		return nil
	}
	return timestamppb.New(t.Std())
}
