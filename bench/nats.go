package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/nats-io/nats.go/jetstream"
)

const (
	natsProgram = "../bin/nats-server"
	natsBucket  = "records"
	// natsStream is the stream in which NATS keeps the bucket.
	natsStream = "KV_" + natsBucket
)

// natsConfig is the configuration file of one server. Without sync_interval, NATS acknowledges a write before it is on
// any disk.
const natsConfig = `server_name: %q
listen: %q
http: %q
jetstream { store_dir: %q, sync_interval: always }
cluster { name: bench, listen: %q, routes: [%s] }
`

// natsCluster is three NATS servers with one JetStream key-value bucket of three replicas. Each server's name is its
// address. Clients connect to the bucket's leader, which saves a hop.
type natsCluster struct {
	processGroup
	*natsClient
	// monitors are the addresses of the servers' HTTP monitoring endpoints.
	monitors []string
}

func startNATS(ctx context.Context, _ options, dir string) (store, error) {
	t, err := newProcessGroup(dir)
	if err != nil {
		return nil, err
	}
	n := &natsCluster{processGroup: t}
	if err = n.configure(); err == nil {
		err = t.start()
	}
	if err == nil {
		err = retry(ctx, n.createBucket)
	}
	if err == nil {
		err = retry(ctx, func(ctx context.Context) (err error) {
			n.natsClient, err = n.dialLeader(ctx)
			return err
		})
	}
	if err != nil {
		return nil, t.abandon(err)
	}
	return n, nil
}

// configure writes each server's configuration file, and sets its command.
func (n *natsCluster) configure() (err error) {
	var listeners, routes []string
	for i := range n.nodes {
		listeners, n.monitors = append(listeners, n.ports.Next()), append(n.monitors, n.ports.Next())
		routes = append(routes, fmt.Sprintf("%q", "nats://"+listeners[i]))
	}
	for i, p := range n.nodes {
		config := fmt.Appendf(nil, natsConfig, p.address, p.address, n.monitors[i], p.dir, listeners[i], strings.Join(routes, ", "))
		err = errors.Join(err, os.WriteFile(p.dir+".conf", config, 0o600))
		p.command = []string{natsProgram, "--config", p.dir + ".conf"}
	}
	return err
}

// createBucket creates the bucket, and turns its direct gets off. Any replica may answer a direct get, so it can miss an
// acknowledged write. Without them, only the leader answers.
func (n *natsCluster) createBucket(ctx context.Context) error {
	conn, js, err := connectJetStream(n.addresses())
	if err != nil {
		return err
	}
	defer conn.Close()
	// A watcher learns of an expiry only from a marker. The markers outlast the run, so removing them costs nothing.
	bucket := jetstream.KeyValueConfig{Bucket: natsBucket, Replicas: len(n.nodes), LimitMarkerTTL: time.Hour}
	if _, err := js.CreateOrUpdateKeyValue(ctx, bucket); err != nil {
		return err
	}
	stream, err := js.Stream(ctx, natsStream)
	if err != nil {
		return err
	}
	config := stream.CachedInfo().Config
	config.AllowDirect = false
	return errorOf(js.UpdateStream(ctx, config))
}

// findLeader returns the bucket's leader. It fails unless both followers are up to date.
func (n *natsCluster) findLeader(ctx context.Context) (*process, error) {
	conn, js, err := connectJetStream(n.addresses())
	if err != nil {
		return nil, err
	}
	defer conn.Close()
	stream, err := js.Stream(ctx, natsStream)
	if err != nil {
		return nil, err
	}
	group := stream.CachedInfo().Cluster
	leader := slices.Index(n.addresses(), group.Leader)
	if leader < 0 || slices.ContainsFunc(group.Replicas, func(p *jetstream.PeerInfo) bool { return !p.Current }) {
		return nil, errors.New("the bucket has no leader, or a follower is behind")
	}
	return n.nodes[leader], nil
}

func (n *natsCluster) dialLeader(ctx context.Context) (*natsClient, error) {
	leader, err := n.findLeader(ctx)
	if err != nil {
		return nil, err
	}
	return dialNATS(ctx, leader.address)
}

func (n *natsCluster) dial(ctx context.Context) (writer, error) {
	return dialNATS(ctx, n.conn.ConnectedAddr())
}

func (n *natsCluster) close() error { return errors.Join(n.natsClient.close(), n.stop()) }

func (n *natsCluster) leader(ctx context.Context) (func(), error) {
	if err := n.start(); err != nil {
		return nil, err
	}
	var leader *process
	err := retry(ctx, func(ctx context.Context) (err error) {
		for _, monitor := range n.monitors {
			if err := getJSON(ctx, "http://"+monitor+"/healthz", &struct{}{}); err != nil {
				return err
			}
		}
		leader, err = n.findLeader(ctx)
		return err
	})
	return leader.kill, err
}

// term returns the term of the bucket's Raft group.
func (n *natsCluster) term(ctx context.Context) (uint64, error) {
	const account = "$G" // Clients that do not authenticate are in this account.
	var groups map[string]map[string]struct{ Term uint64 }
	if err := getJSON(ctx, "http://"+n.monitors[0]+"/raftz?acc="+account, &groups); err != nil {
		return 0, err
	}
	for name, group := range groups[account] {
		if strings.HasPrefix(name, "S-") { // A consumer's group begins with "C-".
			return group.Term, nil
		}
	}
	return 0, errors.New("the server reports no Raft group for the bucket")
}

// getJSON decodes the answer to an HTTP GET. Any status but 200 is an error.
func getJSON(ctx context.Context, url string, into any) error {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return err
	}
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return err
	}
	if response.StatusCode == http.StatusOK {
		err = json.NewDecoder(response.Body).Decode(into)
	} else {
		err = fmt.Errorf("%s: %s", url, response.Status)
	}
	return errors.Join(err, response.Body.Close())
}
