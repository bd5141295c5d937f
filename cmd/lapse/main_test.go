package main

import (
	"context"
	"io"
	"net"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/lapse/lapse/client/lapsetest"
)

func TestMain(m *testing.M) {
	for _, variable := range os.Environ() {
		if name, _, _ := strings.Cut(variable, "="); strings.HasPrefix(name, "LAPSE_") {
			must(0, os.Unsetenv(name))
		}
	}
	m.Run()
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// outcome is what a command left behind.
type outcome struct {
	t              *testing.T
	args           []string
	status         int
	stdout, stderr string
}

func execute(ctx context.Context, t *testing.T, stdin io.Reader, args ...string) outcome {
	// Not a deadline, which the client would follow in place of --timeout.
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer time.AfterFunc(time.Minute, cancel).Stop()
	var stdout, stderr strings.Builder
	status := run(ctx, args, stdin, &stdout, &stderr)
	return outcome{t, args, status, stdout.String(), stderr.String()}
}

func (o outcome) require(ok bool, want any) outcome {
	if o.t.Helper(); !ok {
		o.t.Errorf("lapse %.200q exited %d\nstdout: %q\nstderr: %q\nwant:   %q", o.args, o.status, o.stdout, o.stderr, want)
	}
	return o
}

// prints requires success, exactly these lines, and no remark.
func (o outcome) prints(lines ...string) {
	o.t.Helper()
	want := strings.Join(append(lines, ""), "\n")
	o.require(o.status == exitDone && o.stdout == want && o.stderr == "", want)
}

// shows requires success, no remark, and each of parts in the output.
func (o outcome) shows(parts ...string) {
	o.t.Helper()
	o.require(o.status == exitDone && o.stderr == "", "success")
	o.has(parts...)
}

func (o outcome) has(parts ...string) outcome {
	o.t.Helper()
	for _, part := range parts {
		o.require(strings.Contains(o.stdout, part), part)
	}
	return o
}

// says requires an exit status, and a message on standard error.
func (o outcome) says(status int, message string) outcome {
	o.t.Helper()
	return o.require(o.status == status && strings.Contains(o.stderr, message), message)
}

// fails is says with no output.
func (o outcome) fails(status int, message string) {
	o.t.Helper()
	o.says(status, message).require(o.stdout == "", "no output")
}

// shell runs client commands against one address.
type shell struct {
	t       *testing.T
	address string
	stdin   string
}

// newShell starts a node whose clock stands at the start of 2030.
func newShell(t *testing.T) (shell, *lapsetest.Node) {
	t.Parallel()
	n := lapsetest.New(t, lapsetest.StartingAt(time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)))
	return shell{t: t, address: n.Address()}, n
}

// run splits line at its spaces, and adds the other arguments as they are.
func (s shell) run(line string, more ...string) outcome {
	args := append(append([]string{"--addr=" + s.address}, strings.Fields(line)...), more...)
	return execute(s.t.Context(), s.t, strings.NewReader(s.stdin), args...)
}

func (s shell) reading(stdin string) shell {
	s.stdin = stdin
	return s
}

// silentAddress accepts connections and never answers.
func silentAddress(t *testing.T) string {
	listener := must(net.Listen("tcp", "127.0.0.1:0"))
	t.Cleanup(func() { must(0, listener.Close()) })
	return listener.Addr().String()
}

func TestBadUsageIsRefusedWithoutACluster(t *testing.T) {
	t.Parallel()
	sh := shell{t: t, address: silentAddress(t)}
	for line, message := range map[string]string{
		"put c k":                             "VALUE is missing",
		"put c k two words":                   "quote one that holds spaces",
		"status extra":                        `takes no arguments, and was given "extra"`,
		"put c k -5":                          "then --, then the arguments",
		"put c k v --bogus":                   "unknown flag: --bogus\nRun 'lapse put --help'",
		"put c k v --ttl 5":                   "a duration with a unit",
		"put c k v --expires-at 2030-01-01":   "RFC 3339",
		"put c k v --ttl 1s --keep-ttl":       "--ttl and --keep-ttl exclude each other",
		"put c k v --if {} --if {}":           "give one filter",
		"scan c --where {} --where {}":        "give one filter",
		"touch c k --ttl 1s --persist":        "--ttl and --persist exclude each other",
		"get c k --stale --touch":             "--stale and --touch exclude each other",
		"get c k --raw --json":                "--raw and --json exclude each other",
		"get c k --ttl 1s":                    "--ttl needs --touch",
		"incr c k n --by 1.5":                 "a whole number",
		"del c k --if-revision -1":            "give a revision",
		"scan c --count --limit 1":            "--count and --limit exclude each other",
		"scan c --limit 0":                    "--limit must be above zero",
		"collection set c --default-ttl 0":    "to clear it, give none",
		"status --timeout 0":                  "the timeout must be above zero",
		"status --addr localhost":             "give HOST:PORT",
		"add c v --ttl 1s --ttl 1s --persist": "exclude each other",
	} {
		sh.run(line).fails(exitUsage, message)
	}
	for line, message := range map[string]string{
		"gett":             "Did you mean this?\n\tget",
		"collection":       "needs one of: list, show, set, drop",
		"collection bogus": `has no command "bogus"`,
	} {
		execute(t.Context(), t, nil, strings.Fields(line)...).fails(exitUsage, message)
	}
	execute(t.Context(), t, nil, "--help").shows("Exit status:", "put ", "serve ")
}

func TestUnreachableClusterExits3(t *testing.T) {
	t.Parallel()
	sh := shell{t: t, address: silentAddress(t)}
	for _, line := range []string{"put c k v", "get c k", "scan c", "watch c", "status", "verify", "collection list", "clock reset"} {
		sh.run(line, "--timeout=10ms").fails(exitUnreachable, "cannot reach Lapse at "+sh.address)
	}
}

func TestCommonFlagsMayComeBeforeTheCommand(t *testing.T) {
	sh, _ := newShell(t)
	sh.run("--json --timeout 1m put c k v").shows(`{"key":"k",`)
	sh.run("collection --json list").shows(`{"name":"c",`)
}

func TestVariablesStandInForFlags(t *testing.T) {
	n, silent := lapsetest.New(t), silentAddress(t)
	t.Setenv("LAPSE_ADDR", silent+", "+n.Address())
	execute(t.Context(), t, nil, "scan", "c", "--count").prints("0")
	t.Setenv("LAPSE_TIMEOUT", "10ms")
	execute(t.Context(), t, nil, "status", "--addr", silent).fails(exitUnreachable, "cannot reach")
	t.Setenv("LAPSE_TIMEOUT", "soon")
	execute(t.Context(), t, nil, "status").fails(exitUsage, "LAPSE_TIMEOUT")
	execute(t.Context(), t, nil, "scan", "c", "--count", "--timeout", "1m").prints("0")
}
