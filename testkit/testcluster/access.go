package testcluster

import (
	"context"
	"fmt"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/metadata"

	"github.com/lapse/lapse/internal/base/wait"
	"github.com/lapse/lapse/rpc/lapsev1"
)

// FindLeader waits for a member that is ready and takes itself for the leader,
// and returns the position of its address.
func FindLeader(ctx context.Context, addresses []string) (int, error) {
	return (*Keys)(nil).findLeader(ctx, addresses)
}

func (k *Keys) findLeader(ctx context.Context, addresses []string) (int, error) {
	for {
		for i, address := range addresses {
			if ready, leads := k.ping(ctx, address); ready && leads {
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
func Ping(ctx context.Context, address string) (ready, leads bool) {
	return (*Keys)(nil).ping(ctx, address)
}

func (k *Keys) ping(ctx context.Context, address string) (ready, leads bool) {
	transport := insecure.NewCredentials()
	if k != nil {
		transport, ctx = credentials.NewTLS(k.TLS), metadata.AppendToOutgoingContext(ctx, "authorization", "Bearer "+k.Root)
	}
	conn, err := grpc.NewClient("passthrough:///"+address, grpc.WithTransportCredentials(transport))
	if err != nil {
		return false, false
	}
	defer func() { _ = conn.Close() }()
	ctx, cancel := context.WithTimeout(ctx, 500*time.Millisecond)
	defer cancel()
	answer, _ := lapsev1.NewLapseServiceClient(conn).Ping(ctx, &lapsev1.PingRequest{}) // After an error the answer is nil, which gives false, false.
	return answer.GetReady(), answer != nil && answer.Header.GetLeader() == answer.Header.GetMember()
}
