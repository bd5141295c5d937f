package cluster

import (
	"context"
	"crypto/tls"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"time"

	"github.com/lapse/lapse/internal/base/wait"
	"github.com/lapse/lapse/model/pb"
)

// Every connection to a peer port opens with a handshake, in which the dialer names the cluster and the member
// that it wants. Raft's own messages name no recipient, and a member with an empty log votes for anybody. Without
// the handshake, a wiped or foreign member at a voter's address would count as that voter.
//
// Both ends also give the highest format that they support. A member that lacks the cluster's format gets no Raft
// connection, so it stores no entry and casts no vote. It can still ask to join, and is then told why it cannot.
const (
	handshakeMagic   = "lapse1"
	handshakeTimeout = 5 * time.Second
)

// channel is what a connection carries after the handshake.
type channel string

const (
	helloChannel channel = "hello" // carries nothing after the handshake; open to members of any cluster
	raftChannel  channel = "raft"
	rpcChannel   channel = "rpc"
)

type handshakeRequest struct {
	Channel channel `json:"channel"`
	Cluster string  `json:"cluster"`
	To      string  `json:"to"`
	ToName  string  `json:"to_name"`
	// MaxFormat is 0 if the sender runs Lapse 1.0.0. The same holds in handshakeResponse.
	MaxFormat uint32 `json:"max_format"`
}

type handshakeResponse struct {
	Refusal   string   `json:"refusal,omitempty"`
	Name      string   `json:"name"`
	Cluster   string   `json:"cluster"`
	Former    string   `json:"former,omitempty"`
	Voters    []string `json:"voters,omitempty"`
	MaxFormat uint32   `json:"max_format"`
}

// checkPeerFormat refuses a Raft connection if maxFormat, the highest format that the other end supports, is below
// the cluster's format.
func (c *Cluster) checkPeerFormat(ch channel, maxFormat uint32) error {
	if format := c.Self().Format; ch == raftChannel && max(maxFormat, pb.FirstFormat) < format {
		return fmt.Errorf("its release is too old for the cluster's format, which is %d", format)
	}
	return nil
}

// writeFrame writes the magic text, a 2-byte length and a message as JSON.
func writeFrame(w io.Writer, message any) error {
	body, err := json.Marshal(message)
	if err != nil {
		return err
	}
	_, err = w.Write(append(binary.BigEndian.AppendUint16([]byte(handshakeMagic), uint16(len(body))), body...))
	return err
}

func readFrame(r io.Reader, message any) error {
	head := make([]byte, len(handshakeMagic)+2)
	if _, err := io.ReadFull(r, head); err != nil {
		return err
	}
	if string(head[:len(handshakeMagic)]) != handshakeMagic {
		return errors.New("it does not speak the peer protocol")
	}
	body := make([]byte, binary.BigEndian.Uint16(head[len(handshakeMagic):]))
	if _, err := io.ReadFull(r, body); err != nil {
		return err
	}
	return json.Unmarshal(body, message)
}

// tlsConn is a TLS connection whose Close does not block. tls.Conn would first send a close_notify alert, which a
// frozen member can hold up.
type tlsConn struct{ *tls.Conn }

func (s tlsConn) Close() error { return s.NetConn().Close() }

// exchange runs talk, which performs a handshake on conn. It closes conn if talk fails, or takes longer than ctx
// or handshakeTimeout allows.
func exchange(ctx context.Context, conn net.Conn, talk func() error) error {
	ctx, cancel := context.WithTimeout(ctx, handshakeTimeout)
	defer cancel()
	detach := context.AfterFunc(ctx, func() { _ = conn.Close() })
	err := talk()
	if !detach() {
		return ctx.Err()
	}
	if err != nil {
		_ = conn.Close()
	}
	return err
}

// dial opens a connection to a member's peer port, and performs the handshake.
func (c *Cluster) dial(ctx context.Context, id string, ch channel) (net.Conn, handshakeResponse, error) {
	c.mu.Lock()
	peer, known := c.peers[id]
	c.mu.Unlock()
	var response handshakeResponse
	if !known {
		return nil, response, errors.New("gossip has not yet told its address")
	}
	var conn net.Conn
	var err error
	if c.config.Dial != nil {
		conn, err = c.config.Dial(ctx, peer.Name, peer.Peer)
	} else {
		conn, err = (&net.Dialer{Timeout: joinTimeout}).DialContext(ctx, "tcp", peer.Peer)
	}
	if err == nil && c.config.TLS != nil {
		conn = tlsConn{tls.Client(conn, c.config.TLS())}
	}
	if err == nil {
		err = exchange(ctx, conn, func() error {
			if err := writeFrame(conn, handshakeRequest{Channel: ch, Cluster: c.ID(), To: id, ToName: peer.Name, MaxFormat: pb.MaxFormat}); err != nil {
				return err
			}
			if err := readFrame(conn, &response); err != nil {
				return err
			}
			if response.Refusal != "" {
				c.noteRefusal(id)
				return errors.New(response.Refusal)
			}
			return c.checkPeerFormat(ch, response.MaxFormat)
		})
	}
	if err != nil {
		return nil, response, fmt.Errorf("%s at %s: %w", peer.Name, peer.Peer, err)
	}
	return conn, response, nil
}

// hello asks a member, which may be of any cluster or of none, for its name, its cluster and its --voters.
func (c *Cluster) hello(ctx context.Context, id string) (handshakeResponse, error) {
	conn, response, err := c.dial(ctx, id, helloChannel)
	if err != nil {
		return response, err
	}
	return response, conn.Close()
}

func (c *Cluster) accept() {
	for {
		conn, err := c.listener.Accept()
		if err == nil {
			c.tasks.Go(func() { c.handleConn(conn) })
		} else if !wait.For(c.ctx, minPause) { // Unless it is stopping, the member is most likely out of file descriptors.
			return
		}
	}
}

// handleConn answers the handshake on an incoming connection, and passes the connection to its channel's listener.
func (c *Cluster) handleConn(conn net.Conn) {
	if !c.allowsSource(conn.RemoteAddr()) {
		_ = conn.Close() // Nothing was read or written.
		return
	}
	if c.config.TLS != nil {
		conn = tlsConn{tls.Server(conn, c.config.TLS())}
	}
	var to *channelListener
	err := exchange(c.ctx, conn, func() error {
		var req handshakeRequest
		if err := readFrame(conn, &req); err != nil {
			return err
		}
		var response handshakeResponse
		to, response = c.route(req)
		return writeFrame(conn, response)
	})
	if err != nil || to == nil || !to.deliver(c.ctx, conn) {
		_ = conn.Close()
	}
}

// route returns the listener that gets a connection, or nil if none does, and the response for the dialer.
func (c *Cluster) route(req handshakeRequest) (to *channelListener, response handshakeResponse) {
	c.mu.Lock()
	defer c.mu.Unlock()
	self := c.Self()
	response = handshakeResponse{Name: self.Name, Cluster: self.Cluster, Former: self.Former, MaxFormat: pb.MaxFormat}
	switch {
	case req.To != c.id:
		c.noteClaim(req)
		response.Refusal = fmt.Sprintf("another member answers there: %s, with id %s", self.Name, c.id)
	case req.Channel == helloChannel:
		response.Voters = c.config.Voters
	case self.Cluster == "":
		response.Refusal = "it is not yet in a cluster"
	case req.Cluster != self.Cluster:
		response.Refusal = "it " + foreignText + ", " + self.Cluster
	case c.checkPeerFormat(req.Channel, req.MaxFormat) != nil:
		response.Refusal = fmt.Sprintf("it has format %d, which this release does not support", self.Format)
	case req.Channel == rpcChannel && c.rpc.ctx.Err() == nil:
		to = c.rpc
	case req.Channel == raftChannel && c.raft != nil:
		to = c.raft
	default:
		response.Refusal = "it is starting or stopping"
	}
	return to, response
}
