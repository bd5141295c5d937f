package cluster

import (
	"net"
	"strings"
	"testing"

	"github.com/lapse/lapse/model/pb"
)

// wantRefusal greets the follower. An empty want is for a greeting that is accepted.
func (p *pair) wantRefusal(t *testing.T, g greeting, want string) {
	t.Helper()
	conn, err := net.Dial("tcp", p.follower.Addresses(p.follower.id).Peer)
	must(t, err)
	var answer reply
	must(t, writeFrame(conn, g))
	must(t, readFrame(conn, &answer))
	if !strings.Contains(answer.Refusal, want) || want == "" && answer.Refusal != "" {
		t.Errorf("%+v was answered with %+v, want %q", g, answer, want)
	}
	must(t, conn.Close())
}

func TestHandshakeRefusesAnotherMemberOrCluster(t *testing.T) {
	p := startPair(t)
	self := p.follower.Self()
	p.wantRefusal(t, greeting{Channel: raftChannel, Cluster: self.Cluster, To: self.ID}, "")
	p.wantRefusal(t, greeting{Channel: raftChannel, Cluster: self.Cluster, To: "the id before a wipe"}, "another member answers there")
	p.wantRefusal(t, greeting{Channel: rpcChannel, Cluster: "elsewhere", To: self.ID}, "belongs to another cluster")
}

func TestMemberThatLacksTheFormatGetsNoRaftConnection(t *testing.T) {
	p := startPair(t)
	self := p.follower.Self()
	must(t, p.follower.RaiseFormat(2, "1.1.0"))
	p.wantRefusal(t, greeting{Channel: raftChannel, Cluster: self.Cluster, To: self.ID}, "has format 2")
	p.wantRefusal(t, greeting{Channel: raftChannel, Cluster: self.Cluster, To: self.ID, MaxFormat: 2}, "")
	p.wantRefusal(t, greeting{Channel: rpcChannel, Cluster: self.Cluster, To: self.ID}, "")

	must(t, p.leader.RaiseFormat(pb.MaxFormat+1, "9.0.0"))
	if _, _, err := p.leader.dial(t.Context(), self.ID, raftChannel); err == nil || !strings.Contains(err.Error(), "too old") {
		t.Errorf("a leader of a later format connects to the follower: %v", err)
	}
}
