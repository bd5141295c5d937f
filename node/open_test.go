package node

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/hashicorp/raft"
)

func refuses(t *testing.T, config Config, want string) {
	t.Helper()
	n, err := Start(config)
	if err == nil {
		must(t, n.Close())
	}
	if err == nil || !strings.Contains(err.Error(), want) {
		t.Fatalf("the start gave %v, want an error with %q", err, want)
	}
}

func (s *testMember) snapshot() {
	s.testCluster.t.Helper()
	eventually(s.testCluster.t, s.name+" takes a snapshot", func() bool { return s.leaderState.Load().Raft.Snapshot(s.ctx) == nil })
}

func TestLockedDirectoryIsRefused(t *testing.T) {
	t.Parallel()
	s := startTestCluster(t, 1).members[0]
	refuses(t, s.config, "is locked by another lapse")
	s.put("ada", nil)
}

func TestUnfitDirectoryIsRefused(t *testing.T) {
	t.Parallel()
	replace := func(name, content string) func(*Config) error {
		return func(c *Config) error { return os.WriteFile(filepath.Join(c.Dir, name), []byte(content), 0o600) }
	}
	remove := func(name string) func(*Config) error {
		return func(c *Config) error { return os.RemoveAll(filepath.Join(c.Dir, name)) }
	}
	for name, c := range map[string]struct {
		spoil func(*Config) error
		want  string
	}{
		"newer format":     {replace("member.json", `{"format": 9, "version": "7.0.0", "id": {"new": "shape"}}`), "has format 9, and this release reads up to format 2; run lapse 7.0.0 or later"},
		"garbled identity": {replace("member.json", `{"format": 1, "id`), "member.json cannot be read"},
		"no identity":      {remove("member.json"), "member.json is missing"},
		"no log":           {remove("raft.db"), "is damaged"},
		"emptied log":      {replace("raft.db", ""), "is damaged"},
		"garbled log":      {replace("raft.db", strings.Repeat("x", 1<<16)), "is damaged"},
		"garbled table": {func(c *Config) error {
			tables, err := filepath.Glob(filepath.Join(c.Dir, "state", "*", "*.sst"))
			for _, table := range tables {
				data, readErr := os.ReadFile(table)
				err = errors.Join(err, readErr, os.WriteFile(table, append([]byte{^data[0]}, data[1:]...), 0o600))
			}
			return err
		}, ".sst: pebble: "},
		"no state":   {remove("state"), "the log relies on it"},
		"other name": {func(c *Config) error { c.Name = "n7"; return nil }, "belongs to the member n1"},
	} {
		t.Run(name, func(t *testing.T) {
			s := startTestCluster(t, 1).members[0]
			s.put("ada", nil)
			s.snapshot()
			s.halt()
			must(t, c.spoil(&s.config))
			refuses(t, s.config, c.want)
		})
	}
}

func TestBadConfigIsRefused(t *testing.T) {
	t.Parallel()
	for want, spoil := range map[string]func(*Config){
		"cannot name a member":   func(c *Config) { c.Name = "a b" },
		"needs a --name":         func(c *Config) { c.Name = "" },
		"not among --voters":     func(c *Config) { c.Name = "n9" },
		"--join takes HOST:PORT": func(c *Config) { c.Cluster.Join = []string{"n2"} },
		"a replica cannot found": func(c *Config) { c.Replica = true },
		"--election-timeout":     func(c *Config) { c.ElectionTimeout = 0 },
		"--feed-age":             func(c *Config) { c.Feed.Age = -time.Hour },
		"give another --peer":    func(c *Config) { c.Cluster.Peer = "127.0.0.1:http-x" },
		"give another --gossip":  func(c *Config) { c.Cluster.Gossip = c.Cluster.Peer },
	} {
		t.Run(want, func(t *testing.T) {
			config := newTestCluster(t, 1).members[0].config
			spoil(&config)
			refuses(t, config, want)
		})
	}
}

func TestRestartReplaysNothingTwice(t *testing.T) {
	t.Parallel()
	r := startTestCluster(t, 1)
	s := r.members[0]
	first := s.put("ada", lasting(time.Hour))
	s.snapshot()
	second := s.put("bob", nil)
	s.halt()
	r.start(s)
	if ada := s.get("ada"); ada.Revision != first.Revision || ada.Deadline != first.Deadline {
		t.Fatalf("ada came back as %v, and was %v", ada, first)
	}
	if third := s.put("cy", nil); third.Revision != second.Revision+1 {
		t.Fatalf("revision %d follows %d", third.Revision, second.Revision)
	}
}

// A directory that holds only a state has applied entries that a new log would number again.
func TestStateAloneSeedsANewCluster(t *testing.T) {
	t.Parallel()
	r := startTestCluster(t, 1)
	s := r.members[0]
	s.fill("old", 1000, 10, nil)
	applied, oldCluster := s.machine.Applied(), s.status().ClusterID
	s.halt()
	for _, name := range []string{"member.json", "raft.db"} {
		must(t, os.Remove(filepath.Join(s.config.Dir, name)))
	}
	among := s.config
	among.Cluster.Voters = []string{"n1", "n2"}
	refuses(t, among, "start it alone")

	r.start(s)
	s.put("new", nil)
	var seed raft.Log
	if err := s.store.GetLog(applied, &seed); err != nil || s.get("new") == nil || s.status().ClusterID == oldCluster {
		t.Fatalf("the new log does not go on from entry %d: %v", applied, err)
	}
	r.start(r.add("n2"))
	if records := r.members[1].summary().Records; records != 1001 {
		t.Fatalf("the member that joined holds %d records, want 1001", records)
	}
	r.verify()
}
