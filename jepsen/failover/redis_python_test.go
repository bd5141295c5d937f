//go:build clients

package failover

import (
	"bufio"
	"fmt"
	"os/exec"
	"strings"
	"testing"
)

// This test needs Debian's python3-redis, python3-django, python3-django-redis and python3-limits.
func TestClientsOfRedisInPython(t *testing.T) {
	s := start(t)
	follower := s.Others(s.leader())[0]
	for db, name := range []string{"redis_py.py", "redis_django.py", "redis_limits.py"} {
		script := exec.CommandContext(s.ctx, "/usr/bin/python3", "-B", "testdata/"+name, fmt.Sprintf("redis://%s/%d", follower.RedisAddress, db))
		script.Env = []string{}
		if output, err := script.CombinedOutput(); err != nil {
			t.Errorf("%s: %v\n%s", name, err, output)
		}
	}

	// The script prints the name of the member that it uses, and goes on once that has been killed.
	script := exec.CommandContext(s.ctx, "/usr/bin/python3", append([]string{"-B", "testdata/redis_sentinel.py"}, s.RedisAddresses()...)...)
	var complaints strings.Builder
	script.Env, script.Stderr = []string{}, &complaints
	tell, told := need(script.StdinPipe())(t), bufio.NewReader(need(script.StdoutPipe())(t))
	s.must(script.Start())
	if member, err := told.ReadString('\n'); err == nil {
		leader := s.leader()
		if strings.TrimSpace(member) != leader.Name {
			t.Errorf("the script uses %q, and the leader is %s", member, leader.Name)
		}
		leader.Kill()
		need(fmt.Fprintln(tell))(t)
	}
	if err := script.Wait(); err != nil {
		t.Fatalf("redis_sentinel.py: %v\n%s", err, &complaints)
	}
}
