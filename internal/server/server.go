// Package server puts a node and its doors together, and stops them in an order that fails no request. Start with
// Start.
package server

import (
	"context"
	"crypto/tls"
	"errors"
	"net"
	"net/netip"
	"sync"
	"time"

	"google.golang.org/grpc"

	"github.com/lapse/lapse/node"
	"github.com/lapse/lapse/node/actions/target"
	"github.com/lapse/lapse/node/admission"
	"github.com/lapse/lapse/node/metrics"
	"github.com/lapse/lapse/rpc"
	"github.com/lapse/lapse/rpc/door"
	"github.com/lapse/lapse/rpc/dynamodb"
	"github.com/lapse/lapse/rpc/httpapi"
	"github.com/lapse/lapse/rpc/mongodb"
	"github.com/lapse/lapse/rpc/redis"
)

const (
	// shutdownTimeout is how long a stopping server waits for the requests in progress.
	shutdownTimeout = 3 * time.Second
	// tlsBytes is about what TLS adds to the memory of a connection.
	tlsBytes = 32 << 10
)

// Config describes a server. Start from Defaults.
type Config struct {
	node.Config
	// Listen is the gRPC address, and HTTP that of the HTTP API, the console, health, metrics and profiles.
	Listen, HTTP string
	// MongoDB, DynamoDB and Redis are the addresses of those doors. A door with an empty address is not opened.
	MongoDB, DynamoDB, Redis string
	// AdvertiseMongoDB and AdvertiseRedis are the addresses at which clients reach those doors, if they differ.
	AdvertiseMongoDB, AdvertiseRedis string
	// Certs, if set, is a directory of certificates, and turns security on. ClusterKey is the file of the cluster key,
	// if that is not in Certs.
	Certs, ClusterKey string
	// DataKeyFile and PreviousDataKeyFile, if set, are the files from which DataKey and PreviousDataKey are read.
	DataKeyFile, PreviousDataKeyFile string
	// Insecure allows addresses beyond loopback without Certs.
	Insecure bool
	// ClientsFrom, if not empty, has the only networks from which clients may connect.
	// PeersFrom is the same for the peer and gossip ports.
	ClientsFrom, PeersFrom []string
}

// Defaults returns the configuration of a single member on loopback.
func Defaults() Config {
	return Config{Config: node.Defaults(), Listen: "127.0.0.1:7400", HTTP: "127.0.0.1:7480"}
}

// Ephemeral returns the configuration of a single member on loopback, with ports that the system chooses.
func Ephemeral(dir string) Config {
	const anyPort = "127.0.0.1:0"
	config := Defaults()
	config.Dir, config.Listen, config.HTTP = dir, anyPort, anyPort
	config.Cluster.Peer, config.Cluster.Gossip = anyPort, anyPort
	return config
}

// Server is a node that is being served.
type Server struct {
	Node *node.Node
	// These are the addresses on which the server listens. The address of a door that is not open is empty.
	Address, HTTPAddress, MongoDBAddress, DynamoDBAddress, RedisAddress string

	grpc  *grpc.Server
	doors []door.Server
	tasks sync.WaitGroup
}

// Start starts a node and listens.
func Start(config Config) (_ *Server, err error) {
	if err := config.readDataKeys(); err != nil {
		return nil, err
	}
	store, err := config.secure()
	if err != nil {
		return nil, err
	}
	clients, err := newSourceFilter("--clients-from", config.ClientsFrom, config.Logger)
	if err != nil {
		return nil, err
	}
	peers, err := newSourceFilter("--peers-from", config.PeersFrom, config.Logger)
	if err != nil {
		return nil, err
	}
	if peers != nil {
		config.Cluster.AllowSource = peers.admits
	}
	// Members tell each other the ports of the MongoDB and Redis doors, so those are opened before the node starts.
	advertised := advertisedListeners{}
	defer func() {
		if err != nil {
			advertised.close()
		}
	}()
	if config.Cluster.MongoDB, err = advertised.open(config, "mongodb", config.MongoDB, config.AdvertiseMongoDB); err != nil {
		return nil, err
	}
	if config.Cluster.Redis, err = advertised.open(config, "redis", config.Redis, config.AdvertiseRedis); err != nil {
		return nil, err
	}
	// The guard keeps actions from connecting to this member's own ports. ClientPorts is read from it before the peer
	// and gossip addresses are added, and so has only the ports for clients.
	guard := target.NewGuard()
	if network := config.Cluster.Network; network != nil {
		guard.Dial = func(ctx context.Context, to netip.AddrPort) (net.Conn, error) {
			return network.DialContext(ctx, "tcp", to.String())
		}
	}
	guard.AddOwn(config.Listen, config.HTTP, config.MongoDB, config.DynamoDB, config.Redis)
	config.Cluster.ClientPorts = guard.OwnPorts()
	guard.AddOwn(config.Cluster.Peer, config.Cluster.Gossip)
	config.Actions.Guard, config.Actions.AppendEvent = guard, rpc.AppendEvent
	n, err := startNode(config.Config)
	if err != nil {
		return nil, err
	}
	var forClients *tls.Config
	if store != nil {
		forClients = store.ForClients()
	}
	measured := metrics.New(n, store, config.Logger)
	s := &Server{Node: n, grpc: rpc.NewServer(n, forClients, measured.Requests)}
	admitted := func(l net.Listener, overhead admission.Overhead) net.Listener {
		if forClients != nil {
			overhead.Connection += tlsBytes
		}
		return n.Admission().Listen(clients.wrap(l), overhead)
	}
	calls, err := config.listen("--listen", config.Listen)
	if err != nil {
		return nil, errors.Join(err, s.Close())
	}
	s.Address = calls.Addr().String()
	s.tasks.Go(func() { _ = s.grpc.Serve(admitted(calls, rpc.Overhead)) }) // Serve returns only when the server is stopped.
	shared := door.Config{Node: n, Requests: measured.Requests, Logger: config.Logger, Key: config.Key}
	listening := []any{"member", n.Name(), "grpc", s.Address}
	for _, d := range []struct {
		name, address string
		bound         *string
		overhead      admission.Overhead
		open          func(door.Config) door.Server
	}{
		{"http", config.HTTP, &s.HTTPAddress, door.HTTPOverhead, func(door.Config) door.Server {
			return door.HTTPServer(httpapi.Handler(shared, router(routes(shared, measured.Handler))), config.Logger)
		}},
		{"mongodb", config.MongoDB, &s.MongoDBAddress, mongodb.Overhead, mongodb.NewServer},
		{"dynamodb", config.DynamoDB, &s.DynamoDBAddress, door.HTTPOverhead, dynamodb.NewServer},
		{"redis", config.Redis, &s.RedisAddress, redis.Overhead, redis.NewServer},
	} {
		if d.address == "" {
			continue
		}
		listener := advertised[d.name]
		if listener == nil {
			listener, err = config.listen("--"+d.name, d.address)
		}
		if err != nil {
			return nil, errors.Join(err, s.Close())
		}
		listener = admitted(listener, d.overhead)
		if *d.bound = listener.Addr().String(); forClients != nil {
			listener = tls.NewListener(listener, forClients)
		}
		server := d.open(shared)
		s.doors, listening = append(s.doors, server), append(listening, d.name, *d.bound)
		s.tasks.Go(func() { _ = server.Serve(listener) })
	}
	guard.AddOwn(s.Address, s.HTTPAddress, s.MongoDBAddress, s.DynamoDBAddress, s.RedisAddress) // The system may have chosen these ports.
	config.Logger.Info("listening", listening...)
	return s, nil
}

// Shutdown hands over the lead, lets the requests in progress finish, and then calls Close.
func (s *Server) Shutdown(ctx context.Context) error {
	s.Node.Drain(ctx)
	ctx, cancel := context.WithTimeout(ctx, shutdownTimeout)
	defer cancel()
	defer context.AfterFunc(ctx, s.grpc.Stop)()
	var stopping sync.WaitGroup
	for _, d := range s.doors {
		stopping.Go(func() { _ = d.Shutdown(ctx) }) // Close, below, ends any requests that are left.
	}
	s.grpc.GracefulStop()
	stopping.Wait()
	return s.Close()
}

// Close stops at once.
func (s *Server) Close() error {
	s.grpc.Stop()
	var err error
	for _, d := range s.doors {
		err = errors.Join(err, d.Close())
	}
	s.tasks.Wait()
	return errors.Join(err, s.Node.Close())
}
