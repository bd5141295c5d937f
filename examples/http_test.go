package examples_test

import (
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/lapse/lapse/internal/base/certs"
	"github.com/lapse/lapse/internal/server"
	"github.com/lapse/lapse/testkit/testcluster"
)

// serveHTTP starts a node, and returns the variables with which the scripts reach it.
func serveHTTP(t *testing.T, secured bool) (variables []string) {
	config, scheme := server.Ephemeral(t.TempDir()), "http"
	if secured {
		keys, err := testcluster.MakeKeys(t.TempDir())
		if err != nil {
			t.Fatal(err)
		}
		config.Certs, scheme = keys.Dir, "https"
		authority := filepath.Join(keys.Dir, certs.AuthorityFile)
		variables = []string{"LAPSE_TOKEN=" + keys.Root, "CURL_CA_BUNDLE=" + authority, "SSL_CERT_FILE=" + authority, "NODE_EXTRA_CA_CERTS=" + authority}
	}
	s, err := server.Start(config)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = s.Close() })
	if _, err := s.Node.AwaitSweep(t.Context()); err != nil {
		t.Fatal(err)
	}
	return append(variables, "PATH="+os.Getenv("PATH"), "LAPSE_URL="+scheme+"://"+s.HTTPAddress)
}

func TestHTTPExamplesRunWithAndWithoutSecurity(t *testing.T) {
	t.Parallel()
	const want = "items in the cart: 1\nthe cart has gone with its session\nreading the session gives 404\n"
	nodes := [][]string{serveHTTP(t, false), serveHTTP(t, true)}
	// With -I and -S, Python can import only its standard library.
	for program, command := range map[string][]string{
		"curl": {"sh", "http/session.sh"}, "python3": {"python3", "-I", "-S", "http/session.py"}, "node": {"node", "http/session.mjs"},
	} {
		t.Run(program, func(t *testing.T) {
			t.Parallel()
			if _, err := exec.LookPath(program); err != nil {
				t.Skip(err) // .ci/run installs it.
			}
			for _, variables := range nodes {
				script := exec.CommandContext(t.Context(), command[0], command[1:]...)
				script.Env = variables
				if output, err := script.CombinedOutput(); err != nil || string(output) != want {
					t.Errorf("%v\n%s", err, output)
				}
			}
		})
	}
}
