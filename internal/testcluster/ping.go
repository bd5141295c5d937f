package testcluster

import (
	"context"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"

	"github.com/lapse/lapse/rpc/lapsev1"
)

// Ping asks one member whether it is ready, and who leads. One that does not
// answer promptly is not ready.
func Ping(ctx context.Context, address string) (ready bool, leader string) {
	conn, err := grpc.NewClient("passthrough:///"+address, grpc.WithTransportCredentials(insecure.NewCredentials()))
	if err != nil {
		return false, ""
	}
	defer func() { _ = conn.Close() }()
	ctx, cancel := context.WithTimeout(ctx, 500*time.Millisecond)
	defer cancel()
	answer, _ := lapsev1.NewLapseServiceClient(conn).Ping(ctx, &lapsev1.PingRequest{}) // A nil answer says the same.
	return answer.GetReady(), answer.GetHeader().GetLeader()
}
