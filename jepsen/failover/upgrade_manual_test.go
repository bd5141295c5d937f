//go:build upgrade

package failover

import (
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/lapse/lapse/internal/base/wait"
	"github.com/lapse/lapse/jepsen/history"
	"github.com/lapse/lapse/jepsen/workload"
	"github.com/lapse/lapse/testkit/testcluster"
)

// manualBlock returns the first block of code under a heading of docs/upgrading.md.
func manualBlock(t *testing.T, heading string) string {
	page := string(need(os.ReadFile("../../docs/upgrading.md"))(t))
	match := regexp.MustCompile("(?s)\n## " + heading + "\n.*?```\\w+\n(.*?)```").FindStringSubmatch(page)
	if match == nil {
		t.Fatalf("the manual has no commands under %q", heading)
	}
	return match[1]
}

// machine is a member with the files that the systemd unit uses, below a directory of its own.
type machine struct {
	*testcluster.Member
	scene *scene
	root  string
	// handovers counts its restarts as the leader.
	handovers int
}

func newMachine(s *scene, m *testcluster.Member) *machine {
	root := s.t.TempDir()
	for path, target := range map[string]string{"old/lapse": releasedBinary(s.t), "new/lapse": binary, "usr/local/bin/lapse": releasedBinary(s.t)} {
		s.must(os.MkdirAll(filepath.Dir(filepath.Join(root, path)), 0o700))
		s.must(os.Symlink(target, filepath.Join(root, path)))
	}
	s.must(os.MkdirAll(filepath.Join(root, "etc/lapse"), 0o700))
	s.must(os.WriteFile(filepath.Join(root, "etc/lapse/lapse.env"), nil, 0o600))
	return &machine{Member: m, scene: s, root: root}
}

// run types one line, with this machine's paths and addresses, and returns its output.
func (m *machine) run(line string) string {
	s, bin := m.scene, filepath.Join(m.root, "usr/local/bin")
	s.t.Helper()
	if line == "systemctl restart lapse" {
		if s.leader() == m.Member {
			m.handovers++
		}
		s.must(m.Terminate())
		variables := strings.Fields(string(need(os.ReadFile(filepath.Join(m.root, "etc/lapse/lapse.env")))(s.t)))
		m.SetProgram(testcluster.Program{Binary: filepath.Join(bin, "lapse"), Variables: variables})
		s.must(m.Start())
		return ""
	}
	local := strings.NewReplacer(" /", " "+m.root+"/", ">/", ">"+m.root+"/", "10.0.0.1:7400", m.Address, "10.0.0.1:7480", m.HTTPAddress)
	line = local.Replace(line)
	command := exec.CommandContext(s.ctx, "sh", "-c", line)
	command.Dir, command.Env = m.root, []string{"PATH=" + bin + ":" + os.Getenv("PATH"), "LAPSE_ADDR=" + strings.Join(s.Addresses(), ",")}
	output, err := command.CombinedOutput()
	if err != nil {
		s.t.Fatalf("on %s, %s: %v\n%s", m.Name, line, err, output)
	}
	return string(output)
}

func (m *machine) follow(heading string) {
	m.scene.t.Helper()
	for line := range strings.Lines(manualBlock(m.scene.t, heading)) {
		m.run(strings.TrimSpace(line))
	}
}

// followTranscript demands each line of output that the manual shows.
func (m *machine) followTranscript(heading string) {
	m.scene.t.Helper()
	line, shown, _ := strings.Cut(manualBlock(m.scene.t, heading), "\n")
	output := m.run(strings.TrimPrefix(line, "$ "))
	squeeze := func(text string) string { return strings.Join(strings.Fields(text), " ") }
	for want := range strings.Lines(shown) {
		if want != "…\n" && !strings.Contains(squeeze(output), squeeze(want)) {
			m.scene.t.Errorf("%s prints:\n%s\nThe manual shows:\n%s", line, output, want)
		}
	}
}

// startWorkloads runs the chaos suite's clients, through all three doors, and waits
// until they have stored some data. The function returned stops them, and judges their history.
func (s *scene) startWorkloads() (finish func()) {
	timeline := &history.Timeline{}
	clients := need(workload.Connect(s.ctx, s.Endpoints(), timeline))(s.t)
	s.must(clients.Prepare(s.ctx))
	feed := clients.Watch(s.ctx)
	working, stop := context.WithCancel(s.ctx)
	var workers sync.WaitGroup
	workers.Go(func() { clients.Run(working, 1) })
	s.t.Cleanup(func() {
		stop()
		workers.Wait()
		s.must(clients.Close())
	})
	s.await("the clients are at work", func() bool { return len(clients.History.Ops()) > 500 })
	return func() {
		// Some checkers need more operations than a quick upgrade leaves time for.
		inconclusive := func(v history.Verdict) bool { return v.Result == history.Inconclusive }
		for slices.ContainsFunc(workload.Check(clients.History.Ops(), timeline), inconclusive) && wait.For(s.ctx, time.Second) {
			continue
		}
		stop()
		workers.Wait()
		s.must(clients.Finish(s.ctx, feed))
		ops := clients.History.Ops()
		for _, v := range slices.Concat(workload.Check(ops, timeline), feed.Check(ops, timeline)) {
			if s.t.Log(v.Result, v.Checker, v.Evidence); v.Result != history.Passed {
				s.t.Errorf("%s: %+v", v.Checker, v.Examples)
			}
		}
	}
}

func TestUpgradeUnderLoadAsTheManualSays(t *testing.T) {
	// With the default timeout, a test machine that is busy could cause an election by itself.
	s := startWith(t, testcluster.Config{Binary: releasedBinary(t), Flags: []string{"--election-timeout", "1s"}})
	var machines []*machine
	for _, m := range s.Members {
		machines = append(machines, newMachine(s, m))
	}
	n1, n2 := machines[0], machines[1]
	firstTerm := s.statusAt(s.leader()).Term
	finishWorkloads := s.startWorkloads()

	n1.follow("Before you begin")
	n1.follow("Upgrade each member")
	n1.followTranscript("See where the upgrade stands")
	for _, m := range machines[1:] {
		m.follow("Upgrade each member")
	}
	n2.follow("Go back")
	if version := s.statusAt(n1.Member).Members[1].Version; version != lastRelease.Version {
		t.Fatalf("n2 has gone back to %q", version)
	}
	s.verify()
	n2.follow("Upgrade each member")
	for _, m := range machines {
		s.wantFormat(m.Member, lastRelease.Format)
		m.follow("Finish the upgrade")
	}
	s.awaitNewFormat()

	finishWorkloads()
	s.verify()
	handovers := 0
	for _, m := range machines {
		if handovers += m.handovers; strings.Contains(m.Log(), "stopping before another member has taken the lead") {
			t.Errorf("%s has stopped without handing over", m.Name)
		}
	}
	if elections := s.statusAt(s.leader()).Term - firstTerm; elections != uint64(handovers) || handovers == 0 {
		t.Errorf("there were %d elections for %d handovers", elections, handovers)
	}

	n1.follow("Go back after the format has risen")
	restored := s.NewNode("m1")
	s.must(os.Rename(filepath.Join(n1.root, "var/lib/lapse-restored"), restored.DataDir))
	s.moveTo(restored)
	s.verify()
	if status := s.statusAt(restored); status.Format != lastRelease.Format || status.Records == 0 {
		t.Errorf("the restored cluster has %+v", status)
	}
}
