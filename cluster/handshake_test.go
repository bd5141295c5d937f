package cluster

import (
	"net"
	"strings"
	"testing"

	"github.com/lapse/lapse/model/pb"
)

// wantRefusal sends the follower a handshake. If want is empty, the handshake must be accepted.
func (p *pair) wantRefusal(t *testing.T, g handshakeRequest, want string) {
	t.Helper()
	conn, err := net.Dial("tcp", p.follower.Addresses(p.follower.id).Peer)
	must(t, err)
	var response handshakeResponse
	must(t, writeFrame(conn, g))
	must(t, readFrame(conn, &response))
	if !strings.Contains(response.Refusal, want) || want == "" && response.Refusal != "" {
		t.Errorf("%+v was answered with %+v, want %q", g, response, want)
	}
	must(t, conn.Close())
}

func TestHandshakeRefusesAnotherMemberOrCluster(t *testing.T) {
	p := startPair(t)
	self := p.follower.Self()
	p.wantRefusal(t, handshakeRequest{Channel: raftChannel, Cluster: self.Cluster, To: self.ID}, "")
	p.wantRefusal(t, handshakeRequest{Channel: raftChannel, Cluster: self.Cluster, To: "the id before a wipe"}, "another member answers there")
	p.wantRefusal(t, handshakeRequest{Channel: rpcChannel, Cluster: "elsewhere", To: self.ID}, "belongs to another cluster")
}

func TestMemberThatLacksTheFormatGetsNoRaftConnection(t *testing.T) {
	p := startPair(t)
	self := p.follower.Self()
	must(t, p.follower.RaiseFormat(2, "1.1.0"))
	p.wantRefusal(t, handshakeRequest{Channel: raftChannel, Cluster: self.Cluster, To: self.ID}, "has format 2")
	p.wantRefusal(t, handshakeRequest{Channel: raftChannel, Cluster: self.Cluster, To: self.ID, MaxFormat: 2}, "")
	p.wantRefusal(t, handshakeRequest{Channel: rpcChannel, Cluster: self.Cluster, To: self.ID}, "")

	must(t, p.leader.RaiseFormat(pb.MaxFormat+1, "9.0.0"))
	if _, _, err := p.leader.dial(t.Context(), self.ID, raftChannel); err == nil || !strings.Contains(err.Error(), "too old") {
		t.Errorf("a leader of a later format connects to the follower: %v", err)
	}
}

func FuzzReadFrame(f *testing.F) {
	f.Add("lapse1\x00\x0b{\"to\":\"a\"} ")
	f.Add("GET / HTTP/1.1\r\n\r\n")
	f.Fuzz(func(t *testing.T, input string) {
		var first, second handshakeRequest
		if readFrame(strings.NewReader(input), &first) != nil || len(input) > 1<<10 {
			return
		}
		var again strings.Builder
		must(t, writeFrame(&again, first))
		if must(t, readFrame(strings.NewReader(again.String()), &second)); first != second {
			t.Fatalf("%+v came back as %+v", first, second)
		}
	})
}
