package cluster

import (
	"net"
	"sync"

	"github.com/hashicorp/memberlist"
)

// allowsSource reports whether a connection or a packet may come from an address.
func (c *Cluster) allowsSource(source net.Addr) bool {
	return c.config.AllowSource == nil || c.config.AllowSource(source)
}

// filteredTransport hands memberlist only the packets and connections that Config.AllowSource allows.
type filteredTransport struct {
	memberlist.Transport
	packets chan *memberlist.Packet
	streams chan net.Conn
	// Once closing is closed, whatever arrives is dropped. The goroutines go on reading until closed is closed,
	// because NetTransport can shut down only while its channels are read.
	closing, closed chan struct{}
	tasks           sync.WaitGroup
	shutdown        func() error
}

// filterGossip wraps memberlist's transport in a filteredTransport, unless every source is allowed.
func (c *Cluster) filterGossip(inner memberlist.Transport) memberlist.Transport {
	if c.config.AllowSource == nil {
		return inner
	}
	t := &filteredTransport{
		Transport: inner, packets: make(chan *memberlist.Packet), streams: make(chan net.Conn),
		closing: make(chan struct{}), closed: make(chan struct{}),
	}
	t.shutdown = sync.OnceValue(func() error {
		close(t.closing)
		err := inner.Shutdown()
		close(t.closed)
		t.tasks.Wait()
		return err
	})
	t.tasks.Go(func() {
		forward(t, inner.PacketCh(), t.packets, func(p *memberlist.Packet) bool { return c.allowsSource(p.From) }, func(*memberlist.Packet) {})
	})
	t.tasks.Go(func() {
		forward(t, inner.StreamCh(), t.streams, func(conn net.Conn) bool { return c.allowsSource(conn.RemoteAddr()) },
			func(conn net.Conn) { _ = conn.Close() }) // Nothing was read or written.
	})
	return t
}

func forward[T any](t *filteredTransport, from <-chan T, to chan<- T, allowed func(T) bool, drop func(T)) {
	for {
		select {
		case <-t.closed:
			return
		case item := <-from:
			if !allowed(item) {
				drop(item)
				continue
			}
			select {
			case to <- item:
			case <-t.closing:
				drop(item)
			}
		}
	}
}

func (t *filteredTransport) PacketCh() <-chan *memberlist.Packet { return t.packets }
func (t *filteredTransport) StreamCh() <-chan net.Conn           { return t.streams }
func (t *filteredTransport) Shutdown() error                     { return t.shutdown() }
