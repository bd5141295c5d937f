package metrics_test

import (
	"context"
	"io"
	"math"
	"net/http"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/lapse/lapse/client"
	"github.com/lapse/lapse/internal/base/certs"
	"github.com/lapse/lapse/internal/server"
	"github.com/lapse/lapse/ttl"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// member is a real server, with a clock that stands still until a test moves it.
type member struct {
	*server.Server
	t      *testing.T
	ctx    context.Context
	config server.Config
	clock  *ttl.Manual
	db     *client.DB
	web    *http.Client
	// url is that of the metrics, and token is sent with each scrape.
	url, token string
}

func start(t *testing.T, tune ...func(*server.Config)) *member {
	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
	t.Cleanup(cancel)
	m := &member{t: t, ctx: ctx, config: server.Ephemeral(t.TempDir()), clock: ttl.NewManual(time.Now().Truncate(time.Second))}
	m.config.Time, m.config.Feed.Age = m.clock, math.MaxInt64
	for _, tune := range tune {
		tune(&m.config)
	}
	m.launch()
	t.Cleanup(m.halt)
	return m
}

func (m *member) launch() {
	m.Server = must(server.Start(m.config))
	transport, options := &http.Transport{DisableKeepAlives: true}, []client.DialOption(nil)
	m.web, m.url = &http.Client{Transport: transport}, "http://"+m.HTTPAddress+"/metrics"
	if dir := m.config.Certs; dir != "" {
		root, secret, err := must(certs.ReadKey(filepath.Join(dir, certs.ClusterKeyFile))).Root()
		must(0, err)
		m.url, m.token = "https://"+m.HTTPAddress+"/metrics", root.Id+":"+secret
		transport.TLSClientConfig = must(certs.Trusting(filepath.Join(dir, certs.AuthorityFile)))
		options = append(options, client.TLS(transport.TLSClientConfig.Clone()), client.Token(m.token))
	}
	m.db = must(client.Dial(m.ctx, []string{m.Address}, options...))
}

func (m *member) halt() {
	if m.Server != nil {
		must(0, m.db.Close())
		must(0, m.Close())
		m.Server = nil
	}
}

func (m *member) get(token string) (status int, text string) {
	req := must(http.NewRequestWithContext(m.ctx, http.MethodGet, m.url, nil))
	if token != "" {
		req.Header.Set("Authorization", "Bearer "+token)
	}
	resp, err := m.web.Do(req)
	must(0, err)
	defer func() { must(0, resp.Body.Close()) }()
	return resp.StatusCode, string(must(io.ReadAll(resp.Body)))
}

// series is values by name and labels, spelt as in a scrape.
type series map[string]float64

func (m *member) scrape() series {
	m.t.Helper()
	status, text := m.get(m.token)
	if status != http.StatusOK {
		m.t.Fatalf("a scrape gave %d: %s", status, text)
	}
	found := series{}
	for line := range strings.Lines(text) {
		if space := strings.LastIndexByte(line, ' '); line[0] != '#' {
			found[line[:space]] = must(strconv.ParseFloat(strings.TrimSpace(line[space:]), 64))
		}
	}
	return found
}

// shows waits for a scrape that has all of want, and returns it.
func (m *member) shows(want series) series {
	m.t.Helper()
	for deadline := time.Now().Add(time.Minute); ; time.Sleep(10 * time.Millisecond) {
		got, wrong := m.scrape(), series{}
		for name, value := range want {
			if found, ok := got[name]; !ok {
				wrong[name] = math.NaN()
			} else if found != value {
				wrong[name] = found
			}
		}
		if len(wrong) == 0 {
			return got
		}
		if time.Now().After(deadline) {
			m.t.Fatalf("got %v, want %v", wrong, want)
		}
	}
}

func (s series) containing(text string) (names []string) {
	for name := range s {
		if strings.Contains(name, text) {
			names = append(names, name)
		}
	}
	return names
}

func (m *member) put(collection, key string, options ...client.Option) {
	must(m.db.Collection(collection).Put(m.ctx, key, "body", options...))
}

// consumer makes one that has no holder, at the start of the feed.
func (m *member) consumer(collection, name string) {
	ctx, cancel := context.WithCancel(m.ctx)
	defer cancel()
	_ = m.db.Collection(collection).Consume(ctx, name, func(ctx context.Context, _ client.Event) error {
		cancel()
		return ctx.Err()
	}) // It ends with the handler's error.
}

// action creates an action that takes no event of these tests, and so makes no request.
func (m *member) action(collection, name string) {
	_, _, err := m.db.Collection(collection).CreateAction(m.ctx, client.Action{Name: name, Webhook: "http://127.0.0.1:1", Only: []client.Cause{client.Unset}})
	must(0, err)
}

// startThree returns a cluster, whose members share the machine's clock, with its leader first.
func startThree(t *testing.T, tune ...func(*server.Config)) (members []*member) {
	var join []string
	for _, name := range []string{"n1", "n2", "n3"} {
		m := start(t, append(tune, func(c *server.Config) {
			c.Name, c.Time, c.Cluster.Voters, c.Cluster.Join = name, ttl.System(), []string{"n1", "n2", "n3"}, join
			c.ElectionTimeout = time.Second
		})...)
		members, join = append(members, m), append(join, m.Node.GossipAddress())
	}
	for _, m := range members {
		m.shows(series{"lapse_ready": 1})
	}
	must(0, members[0].db.TransferLead(members[0].ctx, "n1"))
	members[0].shows(series{"lapse_raft_is_leader": 1, "lapse_ready": 1})
	return members
}

func secured(t *testing.T) func(*server.Config) {
	dir := t.TempDir()
	must(certs.Make(dir, nil, 48*time.Hour))
	return func(c *server.Config) { c.Certs = dir }
}
