// Package testredis runs Debian's redis-server, for the tests that compare Lapse with it or copy from it.
package testredis

import (
	"errors"
	"net"
	"os/exec"
	"testing"
	"time"

	"github.com/lapse/lapse/testkit/testcluster"
)

// startTimeout bounds the wait for a server to listen, which normally takes milliseconds.
const startTimeout = 30 * time.Second

// Start runs a server on loopback until the test ends, and returns its address. It stores nothing. flags are further
// arguments of redis-server.
func Start(t testing.TB, flags ...string) (address string) {
	t.Helper()
	ports, err := testcluster.ClaimPorts()
	if err != nil {
		t.Fatal(err)
	}
	address = ports.Next()
	host, port, _ := net.SplitHostPort(address)
	server := exec.Command("redis-server", append([]string{"--bind", host, "--port", port, "--dir", t.TempDir(), "--save", ""}, flags...)...)
	server.SysProcAttr = testcluster.ChildAttributes()
	if err := server.Start(); err != nil {
		t.Fatalf("this test needs Debian's redis-server: %v", errors.Join(err, ports.Release()))
	}
	t.Cleanup(func() {
		_ = server.Process.Kill() // It may have ended already.
		_ = server.Wait()         // It reports the kill.
		if err := ports.Release(); err != nil {
			t.Error(err)
		}
	})
	for began := time.Now(); ; time.Sleep(5 * time.Millisecond) {
		conn, err := net.Dial("tcp", address)
		if err == nil {
			_ = conn.Close() // Nothing has been written.
			return address
		}
		if time.Since(began) > startTimeout {
			t.Fatalf("redis-server does not listen: %v", err)
		}
	}
}
