//go:build clients

package failover

import (
	"bufio"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/lapse/lapse/internal/base/certs"
	"github.com/lapse/lapse/testkit/testcluster"
)

// This test needs Debian's python3-pymongo.
func TestClientsOfMongoDBSeeExactExpiryAndFailOver(t *testing.T) {
	s := startWith(t, testcluster.Config{Secure: true})
	export := filepath.Join(t.TempDir(), "users.json")
	s.must(os.WriteFile(export, []byte(`{"_id":{"$oid":"5f0000000000000000000001"},"n":{"$numberLong":"1"}}`+"\n"+`{"_id":"42"}`+"\n"), 0o600))
	s.lapse("import app.users "+export, "2 written")

	script := exec.CommandContext(s.ctx, "/usr/bin/python3", append([]string{"testdata/ttl_index.py"}, s.MongoDBAddresses()...)...)
	var complaints strings.Builder
	script.Env, script.Stderr = []string{"TOKEN=" + s.Keys.Root, "AUTHORITY=" + filepath.Join(s.Keys.Dir, certs.AuthorityFile)}, &complaints
	tell, told := need(script.StdinPipe())(t), bufio.NewReader(need(script.StdoutPipe())(t))
	s.must(script.Start())
	if _, err := told.ReadString('\n'); err == nil {
		s.lapse("policy show app.sessions", "expiresAt_1")
		s.lapse("policy invalid app.sessions", `the text "tomorrow"`, "expiresAt is missing")
		s.leader().Kill()
		need(fmt.Fprintln(tell))(t)
	}
	if err := script.Wait(); err != nil {
		t.Fatalf("pymongo: %v\n%s", err, &complaints)
	}
}
