package release

import (
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/lapse/lapse/testkit/testcluster"
)

// TestTutorial types every command of the tutorial in order, with free ports in place of the page's.
func TestTutorial(t *testing.T) {
	u, ports := newUser(t, t.TempDir()), must(testcluster.ClaimPorts())
	t.Cleanup(func() { check(ports.Release()) })
	free := map[string]string{}
	page := regexp.MustCompile(`127\.0\.0\.1:\d+`).ReplaceAllStringFunc(string(must(os.ReadFile("../docs/tutorial.md"))), func(address string) string {
		if free[address] == "" {
			free[address] = ports.Next()
		}
		return free[address]
	})
	for _, block := range regexp.MustCompile("(?s)```(\\w+)\n(.*?)```").FindAllStringSubmatch(page, -1) {
		if block[1] == "console" {
			u.followTranscript(block[2])
			continue
		}
		for line := range strings.Lines(block[2]) {
			if strings.HasPrefix(line, "go ") {
				u.run("..", line)
			} else if output, err := u.enter(strings.TrimSpace(line)); err != nil {
				t.Fatalf("%s: %v\n%s", line, err, output)
			} else if line == "lapse member list\n" && (strings.Count(output, "\n") != 4 || strings.Count(output, " leader ") != 1) {
				// The page cannot show this output, since any of the three may be the leader.
				t.Errorf("%s lacks a member or the leader:\n%s", line, output)
			}
		}
	}
	if len(u.jobs) != 4 {
		t.Errorf("the tutorial has started %d nodes, where it should start three and restart one", len(u.jobs))
	}
}
