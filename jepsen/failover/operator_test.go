package failover

import (
	"errors"
	"fmt"
	"os/exec"
	"slices"
	"strings"
	"time"

	"github.com/lapse/lapse/internal/base/wait"
	"github.com/lapse/lapse/testkit/testcluster"
)

// What an operator does, with the commands of the manual.

// command is told of the present members, and has no other variable.
func (s *scene) command(args ...string) *exec.Cmd {
	cmd := exec.CommandContext(s.ctx, binary, args...)
	cmd.Env = append(s.Keys.Variables(), "LAPSE_ADDR="+strings.Join(s.Addresses(), ","))
	return cmd
}

// exits runs a command, and demands an exit status and some parts of its output.
func (s *scene) exits(status int, line string, parts ...string) {
	s.t.Helper()
	cmd := s.command(strings.Fields(line)...)
	output, err := cmd.CombinedOutput()
	if _, exited := errors.AsType[*exec.ExitError](err); !exited {
		s.must(err)
	}
	if cmd.ProcessState.ExitCode() != status || slices.ContainsFunc(parts, func(part string) bool { return !strings.Contains(string(output), part) }) {
		s.t.Fatalf("lapse %s: %s, with:\n%s\nwant status %d, with %q", line, cmd.ProcessState, output, status, parts)
	}
}

func (s *scene) lapse(line string, parts ...string) {
	s.t.Helper()
	s.exits(0, line, parts...)
}

// admit starts a node, and waits until it serves.
func (s *scene) admit(m *testcluster.Member) {
	s.t.Helper()
	s.must(m.Start())
	s.lapse("member add "+m.Name, m.Name+" serves as a")
	s.Members = append(s.Members, m)
}

// dismiss removes a member, and leaves its process as it is.
func (s *scene) dismiss(m *testcluster.Member) {
	s.t.Helper()
	s.lapse("member remove "+m.Name, m.Name+" has been removed")
	s.Members = s.Others(m)
}

// roles demands the members by name, with * after a replica and ? after one that is joining.
func (s *scene) roles(want string) {
	s.t.Helper()
	var got []string
	for _, m := range need(s.db.Members(s.ctx))(s.t).Members {
		switch {
		case m.Replica:
			m.Name += "*"
		case !m.Voter:
			m.Name += "?"
		}
		got = append(got, m.Name)
	}
	if strings.Join(got, " ") != want {
		s.t.Fatalf("the members are %v, want %s", got, want)
	}
}

func (s *scene) await(what string, holds func() bool) {
	s.t.Helper()
	for !holds() {
		if !wait.For(s.ctx, 10*time.Millisecond) {
			s.t.Fatalf("it never came true that %s", what)
		}
	}
}

// logs waits until a member logs something after what do has done.
func (s *scene) logs(m *testcluster.Member, text string, do func()) {
	s.t.Helper()
	before := len(m.Log())
	do()
	s.await(fmt.Sprintf("%s logs %q", m.Name, text), func() bool { return strings.Contains(m.Log()[before:], text) })
}

// ends waits for a member to stop by itself, with a status and some parts in its last words.
func (s *scene) ends(m *testcluster.Member, status int, parts ...string) {
	s.t.Helper()
	got, last := need(m.AwaitExit(s.ctx))(s.t), m.LogTail(2)
	if got != status || slices.ContainsFunc(parts, func(part string) bool { return !strings.Contains(last, part) }) {
		s.t.Fatalf("%s exited %d with:\n%s\nwant %d with %q", m.Name, got, last, status, parts)
	}
}

func (s *scene) refusesToStart(m *testcluster.Member, parts ...string) {
	s.t.Helper()
	s.must(m.Start())
	s.ends(m, 2, parts...)
}
