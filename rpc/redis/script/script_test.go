package script

import (
	"os"
	"strings"
	"sync"
	"testing"

	"github.com/cockroachdb/datadriven"

	"github.com/lapse/lapse/rpc/redis/resp"
)

var testKeys, testArgs = []string{"key"}, []string{"first", "2"}

// walkScripts checks the replies to the scripts in a directory. The input of "eval" is one script, and that of
// "eval-lines" is one script on each line.
func walkScripts(t *testing.T, dir string, reply func(t *testing.T, source string) string) {
	datadriven.Walk(t, dir, func(t *testing.T, path string) {
		datadriven.RunTest(t, path, func(t *testing.T, d *datadriven.TestData) string {
			sources := []string{d.Input}
			if d.Cmd == "eval-lines" {
				sources = strings.Split(d.Input, "\n")
			}
			var out strings.Builder
			for _, source := range sources {
				out.WriteString(reply(t, source) + "\n")
			}
			return out.String()
		})
	})
}

func mustEval(t *testing.T, source string) string {
	t.Helper()
	reply, err := eval(newFakeHost(), source, testKeys, testArgs)
	if err != nil {
		t.Fatalf("%s: %v", source, err)
	}
	return render(reply)
}

// The replies in testdata/same are those of redis-server, which TestClientsRedisGivesTheSameReplies checks.
func TestRepliesThatRedisAlsoGives(t *testing.T) { walkScripts(t, "testdata/same", mustEval) }

func TestRepliesThatDifferFromRedis(t *testing.T) { walkScripts(t, "testdata/different", mustEval) }

func mustCompile(tb testing.TB, source string) *Script {
	tb.Helper()
	s, err := Compile(source)
	if err != nil {
		tb.Fatal(err)
	}
	return s
}

func TestScriptDescribesItself(t *testing.T) {
	s := mustCompile(t, "return 1")
	if s.SHA1() != "e0e1f9fabfc9d4800c877a703b823ac0578ff8db" || s.ReadOnly() || s.Size() <= 0 {
		t.Errorf("SHA1 %s, ReadOnly %v, Size %d", s.SHA1(), s.ReadOnly(), s.Size())
	}
	if !mustCompile(t, "#!lua flags=allow-oom,no-writes\nreturn 1").ReadOnly() {
		t.Error("no-writes does not make a script read-only")
	}
}

func TestCompileRefusesDeepOrLongSource(t *testing.T) {
	fill := func(unit string) string { return strings.Repeat(unit, (MaxSource-20)/len(unit)) }
	nest := func(before, after string) string {
		n := (MaxSource - 20) / len(before+after)
		return strings.Repeat(before, n) + " " + strings.Repeat(after, n)
	}
	for name, source := range map[string]string{
		"too long":    strings.Repeat(" ", MaxSource+1),
		"parentheses": "return " + fill("("),
		"tables":      "return " + nest("{", "}"),
		"calls":       "return " + nest("f(", ")"),
		"blocks":      nest("do ", "end "),
		"functions":   nest("return function() ", "end "),
		"unary":       "return " + fill("#") + "1",
		"sum":         "return " + fill("1+") + "1",
		"power":       "return " + fill("1^") + "1",
		"fields":      "a" + fill(".a") + "=1",
		"elseif":      "if a then " + fill("elseif a then ") + "end",
		"locals":      "local " + fill("a,") + "a",
	} {
		t.Run(name, func(t *testing.T) {
			if _, err := Compile(source); err == nil || !strings.HasPrefix(err.Error(), "ERR ") {
				t.Errorf("got %v, want a Redis error", err)
			}
		})
	}
}

// replyHost answers every command with one reply.
type replyHost struct {
	fakeHost
	reply resp.Value
}

func (h *replyHost) Call([]string) (resp.Value, error) { return h.reply, nil }

func TestRESP3RepliesReachScriptsAsInRESP2(t *testing.T) {
	pair := resp.Bulks("a", "b")
	host := &replyHost{reply: resp.Array(resp.Double(1.5), resp.Verbatim("v"), resp.NullArray,
		resp.Map(pair...), resp.Set(pair...), resp.Pairs(pair...), resp.Errorf("ERR inner"))}
	reply, err := eval(host, "return cjson.encode(redis.call('X'))", nil, nil)
	if want := `["1.5","v",false,["a","b"],["a","b"],["a","b"],{"err":"ERR inner"}]`; err != nil || reply.Text != want {
		t.Errorf("got %s, %v; want %s", render(reply), err, want)
	}
}

func limiterSource(tb testing.TB) string {
	source, err := os.ReadFile("testdata/limiter.lua")
	if err != nil {
		tb.Fatal(err)
	}
	return string(source)
}

func TestLimiterRunsConcurrentlyWithoutHoldOrPace(t *testing.T) {
	s := mustCompile(t, limiterSource(t))
	var wg sync.WaitGroup
	for range 8 {
		wg.Go(func() {
			host := newFakeHost()
			for _, want := range []string{`[1, 1, "-1", "30"]`, `[1, 0, "-1", "60"]`, `[0, 0, "30", "60"]`} {
				if reply, err := s.Run(host, testKeys, []string{"2", "2", "60", "1"}); err != nil || render(reply) != want {
					t.Errorf("got %s, %v; want %s", render(reply), err, want)
				}
			}
			if host.held != 0 || host.paces != 0 {
				t.Errorf("held %d bytes and paced %d times", host.held, host.paces)
			}
		})
	}
	wg.Wait()
}

func BenchmarkLimiter(b *testing.B) {
	s, host, args := mustCompile(b, limiterSource(b)), newFakeHost(), []string{"1000000000", "1000", "1", "1"}
	b.ReportAllocs()
	for b.Loop() {
		if reply, err := s.Run(host, testKeys, args); err != nil || reply.Items[0].Int != 1 {
			b.Fatal(render(reply), err)
		}
	}
}

func BenchmarkCompileLimiter(b *testing.B) {
	source := limiterSource(b)
	b.ReportAllocs()
	for b.Loop() {
		mustCompile(b, source)
	}
}
