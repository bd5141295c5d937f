package node

import (
	"bytes"
	"context"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/hashicorp/raft"

	"github.com/lapse/lapse/internal/base/inject"
	"github.com/lapse/lapse/internal/consensus"
	"github.com/lapse/lapse/model/pb"
	"github.com/lapse/lapse/testkit/testcluster"
)

// testCluster is real nodes in this process, with clocks and links that a test controls.
type testCluster struct {
	t       *testing.T
	ports   *testcluster.Ports
	members []*testMember
	tune    []func(*Config)
}

// testMember is one member through all its starts. Its Node is nil while it is down.
type testMember struct {
	*Node
	testCluster *testCluster
	config      Config
	wall        *inject.Clock
	network     *inject.Network
	logs        logBuffer
}

type logBuffer struct {
	mu   sync.Mutex
	text bytes.Buffer
}

func (b *logBuffer) Write(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.text.Write(p)
}

func (b *logBuffer) String() string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.text.String()
}

// newTestCluster lays out founders n1 to nN, and starts nothing.
func newTestCluster(t *testing.T, founders int, tune ...func(*Config)) *testCluster {
	t.Helper()
	ports, err := testcluster.ClaimPorts()
	must(t, err)
	t.Cleanup(func() { must(t, ports.Release()) })
	r := &testCluster{t: t, ports: ports, tune: tune}
	var names []string
	for i := range founders {
		names = append(names, r.add(fmt.Sprintf("n%d", i+1)).config.Name)
	}
	for _, s := range r.members {
		s.config.Cluster.Voters = names
		if founders > 1 {
			s.config.Cluster.Join = r.gossipAddresses()
		}
	}
	return r
}

// startTestCluster returns a cluster in which every member is ready.
func startTestCluster(t *testing.T, founders int, tune ...func(*Config)) *testCluster {
	t.Helper()
	r := newTestCluster(t, founders, tune...)
	r.start(r.members...)
	return r
}

// add lays out a member that looks for those before it.
func (r *testCluster) add(name string) *testMember {
	s := &testMember{testCluster: r, config: Defaults(), wall: inject.NewClock(), network: inject.NewNetwork()}
	s.config.Name, s.config.Dir, s.config.Time = name, filepath.Join(r.t.TempDir(), name), s.wall
	s.config.Logger = slog.New(slog.NewTextHandler(&s.logs, nil))
	s.config.Cluster.Join, s.config.Cluster.Dial = r.gossipAddresses(), s.network.Dial
	s.move()
	for _, tune := range r.tune {
		tune(&s.config)
	}
	r.members = append(r.members, s)
	r.t.Cleanup(func() {
		s.halt()
		s.network.Close()
		if r.t.Failed() {
			r.t.Logf("the log of %s:\n%s", name, &s.logs)
		}
	})
	return s
}

func (r *testCluster) gossipAddresses() (addresses []string) {
	for _, s := range r.members {
		addresses = append(addresses, s.config.Cluster.Gossip)
	}
	return addresses
}

// move gives the member new addresses for its next start.
func (s *testMember) move() {
	s.config.Cluster.Peer, s.config.Cluster.Gossip = s.testCluster.ports.Next(), s.testCluster.ports.Next()
}

func (s *testMember) launch() {
	s.testCluster.t.Helper()
	var err error
	s.Node, err = Start(s.config)
	must(s.testCluster.t, err)
}

// halt stops the member without handing anything over.
func (s *testMember) halt() {
	if s.Node == nil {
		return
	}
	if err := s.Close(); err != nil && s.Err() == nil {
		s.testCluster.t.Errorf("closing %s: %v", s.name, err)
	}
	s.Node = nil
}

func (s *testMember) wipe() {
	s.halt()
	must(s.testCluster.t, os.RemoveAll(s.config.Dir))
}

func (s *testMember) logged(text string) int { return strings.Count(s.logs.String(), text) }

func (s *testMember) awaitLog(text string) {
	s.testCluster.t.Helper()
	eventually(s.testCluster.t, s.config.Name+" logs "+text, func() bool { return s.logged(text) > 0 })
}

func (s *testMember) awaitFailure(text string) {
	s.testCluster.t.Helper()
	eventually(s.testCluster.t, s.name+" fails", func() bool { return s.Err() != nil })
	if !strings.Contains(s.Err().Error(), text) {
		s.testCluster.t.Fatalf("%s failed with %q, want %q", s.name, s.Err(), text)
	}
}

func (r *testCluster) start(members ...*testMember) {
	r.t.Helper()
	for _, s := range members {
		s.launch()
	}
	r.awaitReady(members...)
}

func (r *testCluster) awaitReady(members ...*testMember) {
	r.t.Helper()
	for _, s := range members {
		eventually(r.t, s.name+" is ready", s.Ready)
	}
}

// leader waits for one of the given members, or any member if none is given, to lead and be ready.
func (r *testCluster) leader(among ...*testMember) (leader *testMember) {
	r.t.Helper()
	if len(among) == 0 {
		among = r.members
	}
	eventually(r.t, "there is a leader", func() bool {
		i := slices.IndexFunc(among, func(s *testMember) bool { return s.Node != nil && s.Ready() && s.Leader() == s.name })
		if i >= 0 {
			leader = among[i]
		}
		return i >= 0
	})
	return leader
}

// makeLeader makes a member the leader, and returns its term.
func (r *testCluster) makeLeader(s *testMember) (led *term) {
	r.t.Helper()
	eventually(r.t, s.name+" leads", func() bool {
		leader := r.leader()
		if led = leader.leaderState.Load().term; led != nil && leader != s {
			_ = led.Transfer(r.t.Context(), consensus.Member{ID: s.id, Name: s.name}) // It is tried again.
		}
		return leader == s && led != nil
	})
	return led
}

func (r *testCluster) others(but ...*testMember) []*testMember {
	return slices.DeleteFunc(slices.Clone(r.members), func(s *testMember) bool { return slices.Contains(but, s) })
}

// isolate cuts every link between the given members and the rest. With none, it heals.
func (r *testCluster) isolate(side ...*testMember) {
	for _, from := range r.members {
		links := map[string]inject.Link{}
		for _, to := range r.members {
			if slices.Contains(side, from) != slices.Contains(side, to) {
				links[to.config.Name] = inject.Cut()
			}
		}
		from.network.Set(links)
	}
}

// slow delays every link, each way.
func (r *testCluster) slow(delay time.Duration) {
	links := map[string]inject.Link{}
	for _, s := range r.members {
		links[s.config.Name] = inject.Link{Delay: delay}
	}
	for _, s := range r.members {
		s.network.Set(links)
	}
}

// verify demands that every member holds the same, valid state.
func (r *testCluster) verify() {
	r.t.Helper()
	var found []Verification
	eventually(r.t, "every member is examined", func() bool {
		leader := r.leader()
		var err error
		_, found, err = leader.Verify(r.t.Context())
		return err == nil && allExamined(r.memberNames(leader), found)
	})
	for _, a := range found {
		if !bytes.Equal(a.Report.Hash, found[0].Report.Hash) || len(a.Report.Problems) > 0 {
			r.t.Fatalf("%s has %v, and %s has %v", a.Member, a.Report, found[0].Member, found[0].Report)
		}
	}
}

// memberNames returns, in order, those that the leader lists and those that serve its cluster.
func (r *testCluster) memberNames(leader *testMember) []string {
	names := []string{leader.name}
	for _, m := range leader.leaderState.Load().Raft.Members() {
		names = append(names, m.Name)
	}
	for _, s := range r.members {
		if s.Node != nil && s.Ready() && s.ClusterID() == leader.ClusterID() {
			names = append(names, s.name)
		}
	}
	slices.Sort(names)
	return slices.Compact(names)
}

// allExamined reports whether there are members, and a hash from each of them.
func allExamined(names []string, found []Verification) bool {
	return len(names) > 0 && slices.EqualFunc(names, found, func(name string, a Verification) bool {
		return a.Member == name && a.Err == nil && len(a.Report.GetHash()) > 0
	})
}

func TestVerifyHelperDemandsAHashFromEveryMember(t *testing.T) {
	t.Parallel()
	names, report := []string{"n1", "n2"}, &pb.AuditResponse{Hash: []byte{1}}
	first, second := Verification{Member: "n1", Report: report}, Verification{Member: "n2", Report: report}
	if !allExamined(names, []Verification{first, second}) || allExamined(nil, nil) {
		t.Error("two hashes from two members do not pass, or a cluster of no members does")
	}
	for what, found := range map[string][]Verification{
		"no verification":       nil,
		"a missing member":      {first},
		"a member twice":        {first, first},
		"an empty report":       {first, {Member: "n2", Report: &pb.AuditResponse{}}},
		"a failed verification": {first, {Member: "n2", Err: errStopping}},
	} {
		if allExamined(names, found) {
			t.Errorf("%s passes", what)
		}
	}
}

// forever bounds the waits for what must happen. It measures nothing.
const forever = time.Minute

func eventually(t *testing.T, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(forever); !holds(); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("it never came true that %s", what)
		}
	}
}

func within(t *testing.T, d time.Duration) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), d)
	t.Cleanup(cancel)
	return ctx
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func shortLog(c *Config) { c.TrailingLog = 16 << 10 }

// longElectionTimeout keeps a leader in place while a test holds up its links.
func longElectionTimeout(c *Config) { c.ElectionTimeout = 2 * time.Second }

// library returns the instance of hashicorp/raft behind a term, for tests that make it do what a node never asks of it.
func library(t *term) *raft.Raft { return private[*raft.Raft](t.Raft, "lib") }

// private returns a pointer that package consensus keeps out of its interface on purpose.
func private[T any](r *consensus.Raft, name string) T {
	field := reflect.ValueOf(r).Elem().FieldByName(name)
	return reflect.NewAt(field.Type().Elem(), field.UnsafePointer()).Interface().(T)
}
