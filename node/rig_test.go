package node

import (
	"bytes"
	"context"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/lapse/lapse/internal/base/inject"
	"github.com/lapse/lapse/model/pb"
	"github.com/lapse/lapse/testkit/testcluster"
)

// rig is real nodes in this process, with clocks and links that a test controls.
type rig struct {
	t     *testing.T
	ports *testcluster.Ports
	seats []*seat
	tune  []func(*Config)
}

// seat is one member through all its starts. Its Node is nil while it is down.
type seat struct {
	*Node
	rig     *rig
	config  Config
	wall    *inject.Clock
	network *inject.Network
	logs    logBuffer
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

// newRig lays out founders n1 to nN, and starts nothing.
func newRig(t *testing.T, founders int, tune ...func(*Config)) *rig {
	t.Helper()
	ports, err := testcluster.ClaimPorts()
	must(t, err)
	t.Cleanup(func() { must(t, ports.Release()) })
	r := &rig{t: t, ports: ports, tune: tune}
	var names []string
	for i := range founders {
		names = append(names, r.add(fmt.Sprintf("n%d", i+1)).config.Name)
	}
	for _, s := range r.seats {
		s.config.Cluster.Voters = names
		if founders > 1 {
			s.config.Cluster.Join = r.gossipAddresses()
		}
	}
	return r
}

// startRig returns a cluster in which every member is ready.
func startRig(t *testing.T, founders int, tune ...func(*Config)) *rig {
	t.Helper()
	r := newRig(t, founders, tune...)
	r.start(r.seats...)
	return r
}

// add lays out a member that looks for those before it.
func (r *rig) add(name string) *seat {
	s := &seat{rig: r, config: Defaults(), wall: inject.NewClock(), network: inject.NewNetwork()}
	s.config.Name, s.config.Dir, s.config.Time = name, filepath.Join(r.t.TempDir(), name), s.wall
	s.config.Logger = slog.New(slog.NewTextHandler(&s.logs, nil))
	s.config.Cluster.Join, s.config.Cluster.Dial = r.gossipAddresses(), s.network.Dial
	s.move()
	for _, tune := range r.tune {
		tune(&s.config)
	}
	r.seats = append(r.seats, s)
	r.t.Cleanup(func() {
		s.halt()
		s.network.Close()
		if r.t.Failed() {
			r.t.Logf("the log of %s:\n%s", name, &s.logs)
		}
	})
	return s
}

func (r *rig) gossipAddresses() (addresses []string) {
	for _, s := range r.seats {
		addresses = append(addresses, s.config.Cluster.Gossip)
	}
	return addresses
}

// move gives the member new addresses for its next start.
func (s *seat) move() {
	s.config.Cluster.Peer, s.config.Cluster.Gossip = s.rig.ports.Next(), s.rig.ports.Next()
}

func (s *seat) launch() {
	s.rig.t.Helper()
	var err error
	s.Node, err = Start(s.config)
	must(s.rig.t, err)
}

// halt stops the member without handing anything over.
func (s *seat) halt() {
	if s.Node == nil {
		return
	}
	if err := s.Close(); err != nil && s.Err() == nil {
		s.rig.t.Errorf("closing %s: %v", s.name, err)
	}
	s.Node = nil
}

func (s *seat) wipe() {
	s.halt()
	must(s.rig.t, os.RemoveAll(s.config.Dir))
}

func (s *seat) logged(text string) int { return strings.Count(s.logs.String(), text) }

func (s *seat) awaitLog(text string) {
	s.rig.t.Helper()
	eventually(s.rig.t, s.config.Name+" logs "+text, func() bool { return s.logged(text) > 0 })
}

func (s *seat) awaitFailure(text string) {
	s.rig.t.Helper()
	eventually(s.rig.t, s.name+" fails", func() bool { return s.Err() != nil })
	if !strings.Contains(s.Err().Error(), text) {
		s.rig.t.Fatalf("%s failed with %q, want %q", s.name, s.Err(), text)
	}
}

func (r *rig) start(seats ...*seat) {
	r.t.Helper()
	for _, s := range seats {
		s.launch()
	}
	r.awaitReady(seats...)
}

func (r *rig) awaitReady(seats ...*seat) {
	r.t.Helper()
	for _, s := range seats {
		eventually(r.t, s.name+" is ready", s.Ready)
	}
}

// leader waits for one of the seats, or of all, to lead and be ready.
func (r *rig) leader(among ...*seat) (leader *seat) {
	r.t.Helper()
	if len(among) == 0 {
		among = r.seats
	}
	eventually(r.t, "there is a leader", func() bool {
		i := slices.IndexFunc(among, func(s *seat) bool { return s.Node != nil && s.Ready() && s.Leader() == s.name })
		if i >= 0 {
			leader = among[i]
		}
		return i >= 0
	})
	return leader
}

// crown makes a member the leader, and returns its term.
func (r *rig) crown(s *seat) (crowned *term) {
	r.t.Helper()
	eventually(r.t, s.name+" leads", func() bool {
		leader := r.leader()
		if crowned = leader.regime.Load().term; crowned != nil && leader != s {
			_ = crowned.transfer(r.t.Context(), member{id: s.id, name: s.name}) // It is tried again.
		}
		return leader == s && crowned != nil
	})
	return crowned
}

func (r *rig) others(but ...*seat) []*seat {
	return slices.DeleteFunc(slices.Clone(r.seats), func(s *seat) bool { return slices.Contains(but, s) })
}

// isolate cuts every link between the given members and the rest. With none, it heals.
func (r *rig) isolate(side ...*seat) {
	for _, from := range r.seats {
		links := map[string]inject.Link{}
		for _, to := range r.seats {
			if slices.Contains(side, from) != slices.Contains(side, to) {
				links[to.config.Name] = inject.Cut()
			}
		}
		from.network.Set(links)
	}
}

// slow delays every link, each way.
func (r *rig) slow(delay time.Duration) {
	links := map[string]inject.Link{}
	for _, s := range r.seats {
		links[s.config.Name] = inject.Link{Delay: delay}
	}
	for _, s := range r.seats {
		s.network.Set(links)
	}
}

// verify demands that every member holds the same, sound state.
func (r *rig) verify() {
	r.t.Helper()
	var audits []Audit
	eventually(r.t, "every member is examined", func() bool {
		leader := r.leader()
		var err error
		_, audits, err = leader.Verify(r.t.Context())
		return err == nil && allExamined(r.memberNames(leader), audits)
	})
	for _, a := range audits {
		if !bytes.Equal(a.Report.Hash, audits[0].Report.Hash) || len(a.Report.Problems) > 0 {
			r.t.Fatalf("%s has %v, and %s has %v", a.Member, a.Report, audits[0].Member, audits[0].Report)
		}
	}
}

// memberNames returns, in order, those that the leader lists and those that serve its cluster.
func (r *rig) memberNames(leader *seat) []string {
	names := []string{leader.name}
	for _, m := range leader.regime.Load().engine.members() {
		names = append(names, m.name)
	}
	for _, s := range r.seats {
		if s.Node != nil && s.Ready() && s.ClusterID() == leader.ClusterID() {
			names = append(names, s.name)
		}
	}
	slices.Sort(names)
	return slices.Compact(names)
}

// allExamined reports whether there are members, and a hash from each of them.
func allExamined(names []string, audits []Audit) bool {
	return len(names) > 0 && slices.EqualFunc(names, audits, func(name string, a Audit) bool {
		return a.Member == name && a.Err == nil && len(a.Report.GetHash()) > 0
	})
}

func TestRigDemandsAHashFromEveryMember(t *testing.T) {
	names, report := []string{"n1", "n2"}, &pb.AuditResponse{Hash: []byte{1}}
	first, second := Audit{Member: "n1", Report: report}, Audit{Member: "n2", Report: report}
	if !allExamined(names, []Audit{first, second}) || allExamined(nil, nil) {
		t.Error("two hashes from two members do not pass, or a cluster of no members does")
	}
	for what, audits := range map[string][]Audit{
		"no audit":         nil,
		"a missing member": {first},
		"a member twice":   {first, first},
		"an empty report":  {first, {Member: "n2", Report: &pb.AuditResponse{}}},
		"a failed audit":   {first, {Member: "n2", Err: errStopping}},
	} {
		if allExamined(names, audits) {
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

// patient keeps a leader in place while a test holds up its links.
func patient(c *Config) { c.ElectionTimeout = 2 * time.Second }
