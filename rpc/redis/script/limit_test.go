package script

import (
	"errors"
	"runtime"
	"runtime/debug"
	"strings"
	"testing"

	"github.com/lapse/lapse/rpc/redis/resp"
	"github.com/lapse/lapse/rpc/redis/script/lua"
)

// These are words of the errors for each limit.
const (
	work   = "steps of work"
	memory = "MiB of memory"
	depth  = "depth of calls"
	stack  = "values on the stack"
)

// These begin some of the scripts below.
const (
	big   = "local big, twin = ('1'):rep(4e6), ('1'):rep(4e6) "
	long  = "local long = {} for i = 1, 1e5 do long[i] = i end "
	dag   = "local dag = {} for i = 1, 15 do dag = {dag, dag, dag, dag, dag, dag} end "
	holes = "local holes = {} for i = 1, 5e4 do holes[-i] = 1 holes[-i] = nil end "
)

func forever(body string) string { return "while true do " + body + " end" }

var runaways = []struct{ name, source, limit string }{
	{"while", forever(""), work},
	{"repeat", "repeat until false", work},
	{"numeric for", "for i = 1, 1, 0 do end", work},
	{"generic for", "for _ in type, 1 do end", work},
	{"long condition", "local a = 1 while " + strings.Repeat("a + ", 900) + "a do end", work},
	{"arithmetic", "local x = 1.5 " + forever("x = (x * 3 + 1) % 1000 ^ 1.1"), work},
	{"calls", "local function f() end " + forever("f()"), work},
	{"globals", forever("local _ = math.floor"), work},
	{"fmod", forever("math.fmod(1e308, 3e-308)"), work},
	{"powers of denormals", forever("local _ = 1e-310 ^ 1.5 * 0.9999 ^ 7e6"), work},
	{"garbage under a deep stack", "local function f(n) if n > 0 then f(n - 1) end for i = 1, 1e9 do local _ = i + 0.5 end end f(1900)", work},
	{"sine", forever("math.sin(1e300)"), work},
	{"commands", forever("redis.call('TIME')"), "limit"},

	{"recursion", "local function f() return 1 + f() end f()", depth},
	{"tail calls", "local function f() return f() end f()", depth},
	{"nested recursion", "local function f() return " + strings.Repeat("{", 400) + "f()" + strings.Repeat("}", 400) + " end f()", depth},
	{"recursion in pcall", "local function f() pcall(f) end f()", depth},
	{"recursion in a handler", "local function f() xpcall(error, f) end f()", depth},
	{"pcall of pcall", "local t = {} for i = 1, 7000 do t[i] = pcall end pcall(unpack(t))", "limit"},
	{"recursion in __index", "return setmetatable({}, {__index = function(t, k) return t[k] end}).x", depth},
	{"recursion in __tostring", "tostring(setmetatable({}, {__tostring = tostring}))", depth},
	{"recursion in __call", "setmetatable({}, {__call = pcall})()", depth},
	{"recursion in gsub", "local function f() ('a'):gsub('.', f) end f()", depth},
	{"recursion in sort", "local function f() table.sort({1, 2}, f) end f()", depth},
	{"growing varargs", "local function f(...) return f(1, ...) end f()", stack},
	{"copying varargs", "local function f(...) " + forever("select('#', ...)") + " end f(unpack({}, 1, 7000))", work},
	{"many locals", "local function f() if false then local a" + strings.Repeat(", a", 190) + " end end " + forever("f()"), work},

	{"loop in pcall", forever("pcall(function() " + forever("") + " end)"), work},
	{"loop in a handler", forever("xpcall(error, function() " + forever("") + " end)"), work},
	{"errors", forever("pcall(error)"), work},
	{"deep errors", "local function f(n) if n == 0 then error() end f(n - 1) end " + forever("pcall(f, 1500)"), work},
	{"large errors", big + forever("pcall(function() error(big) end)"), memory},
	{"errors with long names", "local function f() local t = {} t." + strings.Repeat("a", 6e4) + "() end " + forever("pcall(f)"), memory},

	{"doubling", "local s = 'x' " + forever("s = s .. s"), memory},
	{"one wide concatenation", big + "return big" + strings.Repeat(" .. big", 5000), memory},
	{"rep", "return ('x'):rep(1e12)", memory},
	{"rep of nothing", forever("string.rep('', 2e9)"), "limit"},
	{"format", big + forever("string.format('%s%s', big, big)"), memory},
	{"format of floats", forever("string.format('%99.99f', 1e308)"), work},
	{"format of small floats", forever("string.format('%.99g', 1e-308)"), work},
	{"quoting", big + forever("string.format('%q', big)"), "limit"},
	{"upper", big + forever("big:upper()"), memory},
	{"reverse", big + forever("big:reverse()"), memory},
	{"sub", big + "local t = {} " + forever("t[#t + 1] = big:sub(2)"), "limit"},
	{"byte", big + forever("big:byte(1, 7000)"), work},
	{"tostring", forever("tostring(1.2345e-300)"), "limit"},
	{"tostring of tables", forever("tostring({})"), memory},
	{"tonumber", big + forever("tonumber(big)"), work},
	{"tonumber of a denormal", forever("tonumber('4.9e-324')"), work},
	{"tonumber between two floats", forever("tonumber('9007199254740993.000000000000000001')"), work},
	{"tonumber of a word", forever("tonumber('word')"), work},
	{"coercion", big + forever("local _ = big + 1"), work},
	{"equality", big + forever("local _ = big == twin"), work},
	{"order", big + forever("local _ = big < twin"), work},
	{"hashing", big + forever("local _ = math[big]"), work},
	{"searching keys", big + "local t = {} for i = 1, 4 do t[(big .. i):sub(-2e6)] = 1 end local key = big:sub(-2e6) " + forever("local _ = t[key]"), work},
	{"chain of __index", "local t = {} for i = 1, 98 do t = setmetatable({1, a = 1, b = 2}, {__index = t}) end " + forever("local _ = t.x"), work},
	{"sha1hex", big + forever("redis.sha1hex(big)"), memory},

	{"backtracking", "return ('a'):rep(40):match(('a*'):rep(40) .. 'b')", work},
	{"lazy backtracking", "return ('a'):rep(9000):find('.-.-.-b')", work},
	{"balance", "return ('('):rep(1e6):find('%b()')", work},
	{"back reference", big + "return big:find('(.*)%1x')", work},
	{"plain search", big + "return big:find(big:sub(2e6) .. 'x', 1, true)", work},
	{"long pattern", "local p = ('[\\1-\\255]'):rep(3000) " + forever("string.match('', p)"), work},
	{"literal pattern", "local p = ('a'):rep(16000) " + forever("string.match('', p)"), work},
	{"held patterns", "local p, t = ('a'):rep(16000), {} " + forever("t[#t + 1] = p:gmatch(p)"), memory},
	{"gsub", big + "return big:gsub('.', big)", memory},
	{"gmatch", big + forever("for _ in big:gmatch('.') do end"), work},

	{"array", "local t = {} " + forever("t[#t + 1] = 1"), memory},
	{"hash", "local t = {} for i = 1, 1e9 do t[-i] = i end", memory},
	{"reading a large hash", "local t = {} for i = 1, 1e5 do t[-i] = i end " + forever("for i = 1, 1e5 do local _ = t[-(i * 7919 % 1e5)] end"), work},
	{"linked tables", "local t " + forever("t = {t}"), memory},
	{"linked closures", "local f " + forever("local g = f f = function() return g end"), memory},
	{"insert", "local t = {} " + forever("table.insert(t, 1, 1)"), work},
	{"insert far below", "table.insert({}, -2e9, 1)", work},
	{"remove", long + forever("long[#long + 1] = table.remove(long, 1)"), work},
	{"length", long + "long[1e5] = nil " + forever("local _ = #long"), work},
	{"concat", big + "local t = {} for i = 1, 1000 do t[i] = big end return table.concat(t)", memory},
	{"sort", long + forever("table.sort(long, function(a, b) return a % 7 < b % 7 end)"), work},
	{"unpack", long + forever("unpack(long, 1, 7000)"), work},
	{"pairs", long + forever("for _ in pairs(long) do end"), work},
	{"next past removed keys", holes + forever("next(holes)"), work},

	{"cyclic reply", "local t = {} t[1] = t return t", "nested tables"},
	{"cyclic map", "local t = {} t.map = t return t", "nested tables"},
	{"exponential reply", dag + "return dag", "limit"},
	{"repeated string in a reply", big + "return {big, big, big, big, big, big, big, big}", memory},
	{"large replies", big + "redis.call('SET', 'k', big) " + forever("redis.call('GET', 'k')"), memory},
	{"large commands", big + forever("redis.call('SET', 'k', big)"), memory},
	{"exponential JSON", dag + "return cjson.encode(dag)", "limit"},
	{"JSON tables", "return cjson.decode('[' .. ('{},'):rep(2e6) .. '1]')", memory},
	{"JSON spaces", "local s = (' '):rep(1e6) .. 1 " + forever("cjson.decode(s)"), work},
	{"JSON escapes", `local s = '"' .. ('\\n'):rep(1e5) .. '"' ` + forever("cjson.decode(s)"), "limit"},
	{"exponential MessagePack", dag + "return cmsgpack.pack(dag)", "limit"},
	{"deep MessagePack", `return cmsgpack.unpack(('\145'):rep(1e6))`, depth},
	{"long MessagePack", big + "return cmsgpack.unpack(big)", stack},
	{"struct", big + forever("struct.pack('ss', big, big)"), memory},
}

func TestRunawayScriptsAreStopped(t *testing.T) {
	// The test crashes if a script makes the Go stack larger than this.
	defer debug.SetMaxStack(debug.SetMaxStack(16 << 20))
	for _, c := range runaways {
		t.Run(c.name, func(t *testing.T) {
			host := newFakeHost()
			reply, err := eval(host, c.source, nil, nil)
			var limit LimitError
			if !errors.As(err, &limit) || !strings.HasPrefix(err.Error(), "ERR the script") || !strings.Contains(err.Error(), c.limit) {
				t.Errorf("got %.200s, %v; want a LimitError with %q", render(reply), err, c.limit)
			}
			if host.held > lua.MaxMemory || host.calls > MaxCalls {
				t.Errorf("held %d bytes and made %d calls", host.held, host.calls)
			}
		})
	}
}

func BenchmarkRunaway(b *testing.B) {
	for _, c := range runaways {
		b.Run(c.name, func(b *testing.B) {
			s := mustCompile(b, c.source)
			b.ReportAllocs()
			for b.Loop() {
				if _, err := s.Run(newFakeHost(), nil, nil); err == nil {
					b.Fatal("the script was not stopped")
				}
			}
		})
	}
}

// heapHost measures the live heap when it is called.
type heapHost struct {
	fakeHost
	live int
}

func (h *heapHost) Call([]string) (resp.Value, error) {
	var stats runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&stats)
	h.live = int(stats.HeapAlloc) - h.live
	return resp.OK, nil
}

func TestHoldCoversTheLiveHeap(t *testing.T) {
	for _, statement := range []string{
		"t[i] = i + 0.5", "t[-i] = i + 0.5", "t['k' .. i] = 'v' .. i", "t[i] = {}", "t[i] = {i, x = i}",
		"t[i] = function() return i end", "t[i] = ('abc'):sub(2)", "t[i] = ('a'):gmatch('(a)')",
		"t[i] = ('%d'):format(i)", "t[i] = cjson.decode('[1, \"a\"]')",
	} {
		host := &heapHost{}
		source := "local t = {} redis.call('A') for i = 1, 2^15 do " + statement + " end redis.call('B') return #t"
		if _, err := eval(host, source, nil, nil); err != nil {
			t.Fatalf("%s: %v", statement, err)
		}
		if host.live > host.held+host.held/10 {
			t.Errorf("%s: the heap grew by %d bytes, and Reserve was told of %d", statement, host.live, host.held)
		}
	}
}

func TestHostErrorsStopAScriptUnchanged(t *testing.T) {
	stop := errors.New("stop")
	for name, c := range map[string]struct {
		host  fakeHost
		body  string
		calls int
	}{
		"Call":    {fakeHost{callErr: stop}, "redis.pcall('TIME')", 1},
		"Reserve": {fakeHost{holdErr: stop}, "local _ = ('x'):rep(1e5)", 0},
		"Pace":    {fakeHost{paceErr: stop}, "for i = 1, 1e5 do end", 0},
	} {
		source := "local function after() redis.call('TIME') end pcall(xpcall, function() " + c.body + " end, after) after()"
		if _, err := eval(&c.host, source, nil, nil); !errors.Is(err, stop) || err.Error() != "stop" || c.host.calls != c.calls {
			t.Errorf("%s: got %v after %d calls", name, err, c.host.calls)
		}
	}
}

func TestAPanicInTheHostStopsAScript(t *testing.T) {
	// A host without its map panics on SET.
	_, err := eval(&fakeHost{}, "pcall(redis.call, 'SET', 'k', 'v')", nil, nil)
	if limit := LimitError(""); !errors.As(err, &limit) || !strings.Contains(err.Error(), "internal error") {
		t.Errorf("got %v", err)
	}
}
