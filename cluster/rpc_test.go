package cluster

import (
	"strings"
	"testing"

	"github.com/lapse/lapse/model/pb"
)

func TestMemberThatHasStoppedServingRefusesCalls(t *testing.T) {
	p := startPair(t)
	stop := p.follower.Serve(pb.UnimplementedPeerServer{})
	conn, _, err := p.leader.dial(t.Context(), p.follower.id, rpcChannel)
	must(t, err)
	// The server's first frame shows that it has begun to listen.
	_, err = conn.Read(make([]byte, 1))
	must(t, err)
	must(t, conn.Close())

	stop(t.Context())
	if _, _, err = p.leader.dial(t.Context(), p.follower.id, rpcChannel); err == nil || !strings.Contains(err.Error(), "stopping") {
		t.Fatalf("the dial ended with %v", err)
	}
}
