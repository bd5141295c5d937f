package cluster

import (
	"log/slog"
	"net"
	"testing"

	"github.com/lapse/lapse/internal/base/datadir"
	"github.com/lapse/lapse/testkit/testcluster"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// pair is two members that have founded a cluster. The follower listens for Raft connections.
type pair struct{ leader, follower *Cluster }

func startPair(t *testing.T) *pair {
	ports, err := testcluster.ClaimPorts()
	must(t, err)
	t.Cleanup(func() { must(t, ports.Release()) })
	gossip := []string{ports.Next(), ports.Next()}
	var members []*Cluster
	for i, name := range []string{"n1", "n2"} {
		dir, err := datadir.Open(t.TempDir())
		must(t, err)
		self, err := dir.Member()
		must(t, err)
		self.Name = name
		c, err := Start(Config{Peer: ports.Next(), Gossip: gossip[i], Join: gossip, Voters: []string{"n1", "n2"}},
			dir, self, slog.New(slog.DiscardHandler))
		must(t, err)
		t.Cleanup(func() {
			must(t, c.Close())
			must(t, dir.Close())
		})
		members = append(members, c)
	}
	p := &pair{leader: members[0], follower: members[1]}
	<-p.leader.Established()
	<-p.follower.Established()
	listener, _ := p.follower.ListenRaft()
	t.Cleanup(func() { must(t, listener.Close()) })
	return p
}

func TestHostNameIsAdvertisedAsItIs(t *testing.T) {
	p := startPair(t)
	_, port, err := net.SplitHostPort(p.leader.listener.Addr().String())
	must(t, err)
	for peer, want := range map[string]string{"db1:0": "db1:" + port, "0.0.0.0:0": "192.0.2.1:" + port, ":0": "192.0.2.1:" + port} {
		c := &Cluster{config: Config{Peer: peer}, listener: p.leader.listener}
		if got := c.advertisedPeer(net.ParseIP("192.0.2.1")); got != want {
			t.Errorf("--peer %s is advertised as %s, want %s", peer, got, want)
		}
	}
}
