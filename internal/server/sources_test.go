package server

import (
	"errors"
	"net"
	"net/netip"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/lapse/lapse/testkit/testcluster"
)

func TestEveryClientPortClosesAConnectionFromAnotherNetwork(t *testing.T) {
	for network, taken := range map[string]bool{"local": true, "127.0.0.1/32": true, "192.0.2.0/24": false} {
		config := Ephemeral(t.TempDir())
		config.MongoDB, config.DynamoDB, config.ClientsFrom = config.Listen, config.Listen, []string{network}
		s := must(Start(config))
		for _, address := range []string{s.Address, s.HTTPAddress, s.MongoDBAddress, s.DynamoDBAddress} {
			conn := must(net.Dial("tcp", address))
			// A port that has taken the connection speaks first, or waits for the client.
			must(0, conn.SetReadDeadline(time.Now().Add(map[bool]time.Duration{true: 50 * time.Millisecond, false: time.Minute}[taken])))
			if _, err := conn.Read(make([]byte, 1)); (err == nil || errors.Is(err, os.ErrDeadlineExceeded)) != taken {
				t.Errorf("with clients from %s, a read of %s gives %v", network, address, err)
			}
			must(0, conn.Close())
		}
		must(0, s.Close())
	}
}

func TestLocalNetworksAreOnlyThoseOfTheInterfaces(t *testing.T) {
	f := must(newSourceFilter("--clients-from", []string{"local", "198.51.100.1/32"}, nil))
	for source, allowed := range map[string]bool{"127.0.0.1": true, "::ffff:198.51.100.1": true, "198.51.100.2": false, "203.0.113.9": false} {
		if f.allows(netip.MustParseAddr(source)) != allowed {
			t.Errorf("%s: allowed should be %v", source, allowed)
		}
	}
	if _, err := newSourceFilter("--clients-from", []string{"office"}, nil); err == nil || !strings.Contains(err.Error(), "--clients-from takes") {
		t.Errorf("a word for a network gives %v", err)
	}
}

func TestPeerAndGossipPortsCloseAConnectionFromAnotherNetwork(t *testing.T) {
	ports := must(testcluster.ClaimPorts())
	defer func() { must(0, ports.Release()) }()
	for network, taken := range map[string]bool{"local": true, "192.0.2.0/24": false} {
		config := Ephemeral(t.TempDir())
		config.Cluster.Peer, config.PeersFrom = ports.Next(), []string{network}
		s := must(Start(config))
		for _, address := range []string{config.Cluster.Peer, s.Node.GossipAddress()} {
			conn := must(net.Dial("tcp", address))
			// A port that has taken the connection waits for at least two seconds before it closes it.
			must(0, conn.SetReadDeadline(time.Now().Add(map[bool]time.Duration{true: 50 * time.Millisecond, false: 1900 * time.Millisecond}[taken])))
			if _, err := conn.Read(make([]byte, 1)); errors.Is(err, os.ErrDeadlineExceeded) != taken {
				t.Errorf("with peers from %s, a read of %s gives %v", network, address, err)
			}
			must(0, conn.Close())
		}
		must(0, s.Close())
	}
}

func TestABareAddressAllowsOnlyItself(t *testing.T) {
	f := must(newSourceFilter("--peers-from", []string{"198.51.100.1", "2001:db8::1", "::ffff:192.0.2.1", "fe80::1%eth0"}, nil))
	for source, want := range map[string]bool{
		"198.51.100.1": true, "2001:db8::1": true, "192.0.2.1": true, "fe80::1%eth0": true, "198.51.100.0": false, "2001:db8::": false,
	} {
		if got := f.allows(netip.MustParseAddr(source)); got != want {
			t.Errorf("allows(%s) = %v", source, got)
		}
	}
}
