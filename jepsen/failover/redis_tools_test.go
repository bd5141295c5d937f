//go:build clients

package failover

import (
	"encoding/csv"
	"fmt"
	"net"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/lapse/lapse/internal/base/certs"
	"github.com/lapse/lapse/testkit/testcluster"
)

// These tests need Debian's redis-tools.

// redisTool runs redis-cli or redis-benchmark against a member, and returns all that it prints.
func (s *scene) redisTool(tool string, m *testcluster.Member, input string, args ...string) string {
	s.t.Helper()
	host, port, _ := net.SplitHostPort(m.RedisAddress)
	cmd := exec.CommandContext(s.ctx, tool, append([]string{"-h", host, "-p", port}, args...)...)
	cmd.Env, cmd.Stdin = []string{}, strings.NewReader(input)
	output, err := cmd.CombinedOutput()
	if err != nil {
		s.t.Fatalf("%s: %v\n%s", tool, err, output)
	}
	return strings.TrimSpace(string(output))
}

// redisCLI checks what redis-cli prints for some arguments.
func (s *scene) redisCLI(m *testcluster.Member, line, want string) {
	s.t.Helper()
	if got := s.redisTool("redis-cli", m, "", strings.Fields(line)...); got != want {
		s.t.Errorf("redis-cli %s: got %q, want %q", line, got, want)
	}
}

func TestClientsRedisToolsWorkThroughAnyMember(t *testing.T) {
	s := start(t)
	leader := s.leader()
	follower := s.Others(leader)[0]

	s.redisCLI(follower, "SET session ada EXAT 4000000000", "OK")
	s.redisCLI(leader, "EXPIRETIME session", "4000000000")
	s.redisCLI(follower, "HSET user name ada", "1")
	s.redisCLI(follower, "--no-raw HGETALL user", "1) \"name\"\n2) \"ada\"")
	s.redisCLI(follower, "--no-raw -3 HGETALL user", `1# "name" => "ada"`)

	var commands strings.Builder
	var keys []string
	for i := range 1000 {
		keys = append(keys, "piped:"+key(i))
		fmt.Fprintf(&commands, "*3\r\n$3\r\nSET\r\n$%d\r\n%s\r\n$1\r\nv\r\n", len(keys[i]), keys[i])
	}
	if output := s.redisTool("redis-cli", follower, commands.String(), "--pipe"); !strings.HasSuffix(output, "errors: 0, replies: 1000") {
		t.Errorf("--pipe: %s", output)
	}
	scanned := strings.Fields(s.redisTool("redis-cli", follower, "", "--scan", "--pattern", "piped:*"))
	if slices.Sort(scanned); !slices.Equal(scanned, keys) {
		t.Errorf("--scan gave %d keys", len(scanned))
	}

	// redis-benchmark fails at the first error reply, and a warning would not be valid CSV.
	output := s.redisTool("redis-benchmark", leader, "", "-n", "200", "-c", "20", "--csv")
	rows := need(csv.NewReader(strings.NewReader(output)).ReadAll())(t)
	for _, test := range []string{"PING_INLINE", "SET", "GET", "INCR", "LPOP", "SPOP", "ZPOPMIN", "LRANGE_600", "MSET"} {
		if !slices.ContainsFunc(rows, func(row []string) bool { return strings.HasPrefix(row[0], test) }) {
			t.Errorf("redis-benchmark has not run %s:\n%s", test, output)
		}
	}
	s.redisCLI(follower, "GET counter:__rand_int__", "200")
	s.redisCLI(follower, "LLEN mylist", "200")
	s.verify()
}

func TestClientsRedisCLIUsesTLSAndAToken(t *testing.T) {
	s := startWith(t, testcluster.Config{Secure: true})
	follower := s.Others(s.leader())[0]
	secured := "--tls --no-auth-warning --cacert " + filepath.Join(s.Keys.Dir, certs.AuthorityFile)
	id, secret, _ := strings.Cut(s.Keys.Root, ":")
	s.redisCLI(follower, secured+" -a "+s.Keys.Root+" SET session ada", "OK")
	s.redisCLI(follower, secured+" -3 --user "+id+" --pass "+secret+" GET session", "ada")
	s.redisCLI(follower, secured+" GET session", "NOAUTH Authentication required.")
}
