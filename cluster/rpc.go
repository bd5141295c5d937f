package cluster

import (
	"context"
	"net"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
	"google.golang.org/grpc/connectivity"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/keepalive"

	"github.com/lapse/lapse/model/limit"
	"github.com/lapse/lapse/model/pb"
)

const (
	keepaliveEvery = 10 * time.Second // The least that gRPC allows.
	// backoffCap bounds gRPC's pause between attempts to connect. With gRPC's jitter added, it is still within the
	// default election timeout.
	backoffCap = 200 * time.Millisecond
	// StreamWindow is how many bytes one call can have in flight, and connWindow all of a connection's calls. Fixed
	// windows save the ping that gRPC would send with each burst to estimate the bandwidth.
	StreamWindow, connWindow = 1 << 20, 8 << 20
)

// Serve answers the other members' calls until stop is called. stop waits for the calls in progress, until its
// context ends.
func (c *Cluster) Serve(service pb.PeerServer) (stop func(context.Context)) {
	server := grpc.NewServer(
		grpc.MaxRecvMsgSize(limit.Message), grpc.WaitForHandlers(true), grpc.NumStreamWorkers(16),
		grpc.StaticStreamWindowSize(StreamWindow), grpc.StaticConnWindowSize(connWindow),
		grpc.KeepaliveParams(keepalive.ServerParameters{Time: keepaliveEvery, Timeout: handshakeTimeout}),
		grpc.KeepaliveEnforcementPolicy(keepalive.EnforcementPolicy{MinTime: keepaliveEvery / 2}),
	)
	pb.RegisterPeerServer(server, service)
	c.tasks.Go(func() { _ = server.Serve(c.rpc) }) // The listener fails only by being closed.
	return func(ctx context.Context) {
		defer context.AfterFunc(ctx, server.Stop)()
		server.GracefulStop()
	}
}

// Peer returns a client for another member.
func (c *Cluster) Peer(id string) (pb.PeerClient, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.clients == nil {
		return nil, net.ErrClosed
	}
	if c.clients[id] == nil {
		client, err := grpc.NewClient("passthrough:///"+id,
			grpc.WithContextDialer(func(ctx context.Context, _ string) (net.Conn, error) {
				conn, _, err := c.dial(ctx, id, rpcChannel)
				return conn, err
			}),
			// gRPC adds no TLS of its own, because c.dial has already set TLS up if it is configured.
			grpc.WithTransportCredentials(insecure.NewCredentials()), grpc.WithIdleTimeout(0),
			// The back-off is kept short instead of being reset on demand, because ResetConnectBackoff races with
			// gRPC's own attempts to connect.
			grpc.WithConnectParams(grpc.ConnectParams{
				Backoff:           backoff.Config{BaseDelay: 20 * time.Millisecond, Multiplier: 1.5, Jitter: 0.2, MaxDelay: backoffCap},
				MinConnectTimeout: joinTimeout,
			}),
			grpc.WithKeepaliveParams(keepalive.ClientParameters{Time: keepaliveEvery, Timeout: handshakeTimeout}),
			grpc.WithStaticStreamWindowSize(StreamWindow), grpc.WithStaticConnWindowSize(connWindow),
			grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(limit.Message)),
		)
		if err != nil {
			return nil, err
		}
		c.clients[id] = client
	}
	return pb.NewPeerClient(c.clients[id]), nil
}

// Reconnect is for a caller that must know whether a member can be reached now. While gRPC backs off, it fails
// every call with the error of its last attempt. In that state Reconnect dials the member itself, and if the
// member answers, waits briefly for gRPC to reconnect too.
func (c *Cluster) Reconnect(ctx context.Context, id string) {
	c.mu.Lock()
	client := c.clients[id]
	c.mu.Unlock()
	if client == nil || client.GetState() != connectivity.TransientFailure {
		return
	}
	// A dial to a dead machine gets no refusal and just hangs, so it has a short timeout.
	dialing, cancel := context.WithTimeout(ctx, backoffCap)
	defer cancel()
	if conn, _, err := c.dial(dialing, id, rpcChannel); err == nil {
		_ = conn.Close() // It has carried nothing.
		following, cancel := context.WithTimeout(ctx, 2*backoffCap)
		defer cancel()
		client.WaitForStateChange(following, connectivity.TransientFailure)
	}
}
