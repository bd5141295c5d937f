package cluster

import (
	"context"
	"errors"
	"net"
	"slices"
	"testing"

	"github.com/lapse/lapse/internal/base/datadir"
)

func TestMemberWhosePortRefusesIsContactedThoughGossipTakesItForAlive(t *testing.T) {
	const gossipAddress = "127.0.0.1:7602"
	near, far := net.Pipe()
	c := &Cluster{
		config: Config{Dial: func(context.Context, string, string) (net.Conn, error) { return near, nil }},
		peers:  map[string]datadir.Peer{"old": {Name: "n2", Gossip: gossipAddress}},
		alive:  map[string]memberMeta{"old/1": {ID: "old", Name: "n2"}},
	}
	c.self.Store(&datadir.Member{Name: "n1", Cluster: "cluster"})
	if addresses := c.addressesToJoin(); len(addresses) > 0 {
		t.Fatalf("with nobody missing, it contacts %v", addresses)
	}
	answered := make(chan error)
	go func() {
		answered <- errors.Join(readFrame(far, &handshakeRequest{}), writeFrame(far, handshakeResponse{Refusal: "this is another node"}))
	}()
	_, _, refusal := c.dial(t.Context(), "old", rpcChannel)
	if err := <-answered; err != nil || refusal == nil {
		t.Fatalf("the dial gave %v, and the answer %v", refusal, err)
	}
	if first, second := c.addressesToJoin(), c.addressesToJoin(); !slices.Equal(first, []string{gossipAddress}) || len(second) > 0 {
		t.Errorf("after a refusal it contacts %v, and then %v", first, second)
	}
}
