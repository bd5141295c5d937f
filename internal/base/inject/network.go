package inject

import (
	"context"
	"math/rand/v2"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/lapse/lapse/internal/base/wait"
)

const (
	// retransmission is how long TCP takes to resend a lost packet.
	retransmission = 200 * time.Millisecond
	dialTimeout    = 2 * time.Second
	// A chunk is the data of one read, of up to chunkBytes. A connection holds at most
	// chunksInFlight chunks in each direction.
	chunksInFlight, chunkBytes = 64, 64 << 10
)

// Link is the state of the connections that one member opens to another. The
// zero Link is healthy.
type Link struct {
	// HoldSends and HoldReplies stop a direction as a cut cable does: nothing fails, and what
	// was sent arrives once the link is restored.
	HoldSends, HoldReplies bool
	Delay                  time.Duration
	// Loss is the fraction of chunks that are lost. A lost chunk is delayed by the time of a
	// retransmission, except that one in five breaks its connection instead.
	Loss float64
}

// Cut is a link that carries nothing.
func Cut() Link { return Link{HoldSends: true, HoldReplies: true} }

// Network is one member's links to the others.
type Network struct {
	// Dialer opens the connections. It is the system's, unless a simulation replaces it.
	Dialer func(ctx context.Context, network, address string) (net.Conn, error)

	ctx   context.Context
	close context.CancelFunc
	pumps sync.WaitGroup
	// affectedMessages counts the chunks and dials that were held, delayed or lost.
	affectedMessages atomic.Int64

	mu    sync.Mutex
	links map[string]Link
	// changed is closed, and replaced, by each Set.
	changed chan struct{}
}

// NewNetwork returns a Network with healthy links.
func NewNetwork() *Network {
	n := &Network{Dialer: new(net.Dialer).DialContext, changed: make(chan struct{})}
	n.ctx, n.close = context.WithCancel(context.Background())
	return n
}

// Close drops every connection and what is in flight on it.
func (n *Network) Close() {
	n.close()
	n.pumps.Wait()
}

// Set replaces the links, by the name of the member at the far end. It keeps a reference to the
// map, so the caller must not change it.
func (n *Network) Set(links map[string]Link) {
	n.mu.Lock()
	defer n.mu.Unlock()
	close(n.changed)
	n.links, n.changed = links, make(chan struct{})
}

// await waits until held returns false for the link to the named member, and returns that link.
func (n *Network) await(ctx context.Context, name string, held func(Link) bool) (Link, error) {
	for {
		n.mu.Lock()
		link, changed := n.links[name], n.changed
		n.mu.Unlock()
		if !held(link) {
			return link, nil
		}
		n.affectedMessages.Add(1)
		select {
		case <-changed:
		case <-ctx.Done():
			return link, ctx.Err()
		}
	}
}

// Dial connects to a member through its link, so that the link's faults apply to the connection. It is for use as
// cluster.Config.Dial.
func (n *Network) Dial(ctx context.Context, name, address string) (net.Conn, error) {
	ctx, cancel := context.WithTimeout(ctx, dialTimeout)
	defer cancel()
	if _, err := n.await(ctx, name, func(l Link) bool { return l.HoldSends || l.HoldReplies }); err != nil {
		return nil, err
	}
	far, err := n.Dialer(ctx, "tcp", address)
	if err != nil {
		return nil, err
	}
	own, near := net.Pipe()
	n.pumps.Go(func() {
		ctx, end := context.WithCancel(n.ctx)
		var directions sync.WaitGroup
		directions.Go(func() { n.pump(ctx, end, name, near, far, func(l Link) bool { return l.HoldSends }) })
		directions.Go(func() { n.pump(ctx, end, name, far, near, func(l Link) bool { return l.HoldReplies }) })
		<-ctx.Done()
		_, _ = near.Close(), far.Close()
		directions.Wait()
	})
	return own, nil
}

type chunk struct {
	data []byte
	sent time.Time
}

// pump copies one direction of a connection, and applies the link's faults to it. When that direction ends, it calls
// end, which closes the whole connection.
func (n *Network) pump(ctx context.Context, end func(), name string, from, to net.Conn, held func(Link) bool) {
	defer end()
	chunks := make(chan chunk, chunksInFlight)
	n.pumps.Go(func() { readChunks(ctx, from, chunks) })
	for {
		c, open := <-chunks
		link, err := n.await(ctx, name, held)
		if !open || err != nil {
			return
		}
		delay := time.Until(c.sent.Add(link.Delay))
		if draw := rand.Float64(); draw < link.Loss/5 {
			return
		} else if draw < link.Loss {
			delay += retransmission
		}
		if delay > 0 {
			n.affectedMessages.Add(1)
			wait.For(ctx, delay)
		}
		if _, err := to.Write(c.data); err != nil {
			return
		}
	}
}

func readChunks(ctx context.Context, from net.Conn, chunks chan<- chunk) {
	defer close(chunks)
	buffer := make([]byte, chunkBytes)
	for {
		size, err := from.Read(buffer)
		if err != nil {
			return
		}
		select {
		case chunks <- chunk{append([]byte(nil), buffer[:size]...), time.Now()}:
		case <-ctx.Done():
			return
		}
	}
}
