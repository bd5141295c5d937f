package cluster

import (
	"io"
	"log"
	"net"
	"strconv"
	"testing"

	"github.com/hashicorp/memberlist"
)

func TestGossipDropsPacketsFromOtherSources(t *testing.T) {
	config := &memberlist.Config{BindAddr: "127.0.0.1", Logger: log.New(io.Discard, "", 0)}
	inner, err := new(Cluster).listenForGossip(config)
	if err != nil {
		t.Fatal(err)
	}
	dial := func() net.Conn {
		conn, err := net.Dial("udp", net.JoinHostPort("127.0.0.1", strconv.Itoa(config.BindPort)))
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { _ = conn.Close() })
		return conn
	}
	outsider, member := dial(), dial()
	send := func(from net.Conn, text string) {
		if _, err := from.Write([]byte(text)); err != nil {
			t.Fatal(err)
		}
	}
	c := &Cluster{config: Config{AllowSource: func(source net.Addr) bool { return source.String() == member.LocalAddr().String() }}}
	transport := c.filterGossip(inner)
	send(outsider, "stranger")
	send(member, "member")
	if got := string((<-transport.PacketCh()).Buf); got != "member" {
		t.Errorf("the first packet is from the %s", got)
	}
	// Packets that nobody reads must not hold up the shutdown.
	for range 3 {
		send(member, "unread")
	}
	if err := transport.Shutdown(); err != nil {
		t.Error(err)
	}
}
