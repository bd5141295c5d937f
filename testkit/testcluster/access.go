package testcluster

import (
	"context"
	"crypto/tls"
	"fmt"
	"net"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/metadata"

	"github.com/lapse/lapse/client"
	"github.com/lapse/lapse/internal/base/wait"
	"github.com/lapse/lapse/rpc/lapsev1"
	"github.com/lapse/lapse/testkit/testnet"
)

// Access is how clients reach a cluster.
type Access struct {
	Network testnet.Network
	// Keys is nil without security.
	Keys *Keys
}

// Endpoints is the names of some members, the addresses of their doors in the same order, and how to reach those.
type Endpoints struct {
	Access
	Names, GRPC, HTTP, DynamoDB, MongoDB, Redis []string
}

// Options returns the options with which a Go client uses the network, and the root token. They turn
// bundling on again, which GRPCOptions turns off.
func (a Access) Options() []client.DialOption {
	return append(a.Keys.Options(), client.GRPCOptions(a.grpcDialer()), client.Bundling(true))
}

func (a Access) grpcDialer() grpc.DialOption {
	return grpc.WithContextDialer(func(ctx context.Context, address string) (net.Conn, error) {
		return a.Network.DialContext(ctx, "tcp", address)
	})
}

// DialContext connects to a door, over TLS if the cluster has security.
func (a Access) DialContext(ctx context.Context, network, address string) (net.Conn, error) {
	conn, err := a.Network.DialContext(ctx, network, address)
	if err != nil || a.Keys == nil {
		return conn, err
	}
	config := a.Keys.TLS.Clone()
	config.ServerName, _, _ = net.SplitHostPort(address) // The address has just been dialled.
	secured := tls.Client(conn, config)
	if err := secured.HandshakeContext(ctx); err != nil {
		_ = conn.Close() // The handshake's error says more.
		return nil, err
	}
	return secured, nil
}

// FindLeader waits for a member that is ready and takes itself for the leader, and returns the position of its address.
func (a Access) FindLeader(ctx context.Context, addresses []string) (int, error) {
	for {
		for i, address := range addresses {
			if ready, leads := a.Ping(ctx, address); ready && leads {
				return i, nil
			}
		}
		if !wait.For(ctx, poll) {
			return 0, fmt.Errorf("there is no leader: %w", ctx.Err())
		}
	}
}

// Ping asks one member whether it is ready, and whether it leads. Both results are false if it does not answer within
// half a second.
func (a Access) Ping(ctx context.Context, address string) (ready, leads bool) {
	transport := insecure.NewCredentials()
	if k := a.Keys; k != nil {
		transport, ctx = credentials.NewTLS(k.TLS), metadata.AppendToOutgoingContext(ctx, "authorization", "Bearer "+k.Root)
	}
	conn, err := grpc.NewClient("passthrough:///"+address, grpc.WithTransportCredentials(transport), a.grpcDialer())
	if err != nil {
		return false, false
	}
	defer func() { _ = conn.Close() }()
	ctx, cancel := context.WithTimeout(ctx, 500*time.Millisecond)
	defer cancel()
	answer, _ := lapsev1.NewLapseServiceClient(conn).Ping(ctx, &lapsev1.PingRequest{}) // After an error the answer is nil, which gives false, false.
	return answer.GetReady(), answer != nil && answer.Header.GetLeader() == answer.Header.GetMember()
}
