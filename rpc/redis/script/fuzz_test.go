package script

import (
	"encoding/json"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/lapse/lapse/rpc/redis/resp"
)

// fuzzRun runs a script, and fails if it panicked.
func fuzzRun(t *testing.T, s *Script, args ...string) (reply resp.Value, ok bool) {
	reply, err := s.Run(newFakeHost(), testKeys, args)
	if err != nil && !strings.Contains(err.Error(), "stopped at the limit") {
		t.Fatal(err)
	}
	if reply.Kind != resp.KindBulk && strings.ContainsAny(reply.Text, "\r\n") {
		t.Fatalf("a line break in %q", reply.Text)
	}
	return reply, err == nil && !reply.IsError()
}

func FuzzCompileAndRun(f *testing.F) {
	paths, _ := filepath.Glob("testdata/same/*")
	for _, path := range paths {
		text, err := os.ReadFile(path)
		if err != nil {
			f.Fatal(err)
		}
		for line := range strings.Lines(string(text)) {
			if strings.Contains(line, "return") {
				f.Add(line)
			}
		}
	}
	f.Fuzz(func(t *testing.T, source string) {
		s, err := Compile(source)
		if err == nil {
			fuzzRun(t, s, testArgs...)
		} else if text := err.Error(); !strings.HasPrefix(text, "ERR ") || strings.Contains(text, "): panic:") ||
			strings.Contains(text, "): runtime error") || strings.ContainsAny(text, "\r\n") {
			t.Fatalf("%q", text)
		}
	})
}

// What cjson decodes and encodes again must be JSON. For a string it must mean what it does to encoding/json.
func FuzzJSON(f *testing.F) {
	f.Add(`{"a": [1, -2.5e3, null, true], "b": {}}`)
	f.Add(`"\u00e9\ud83d\ude00\n\/"`)
	s := mustCompile(f, "return cjson.encode(cjson.decode(ARGV[1]))")
	f.Fuzz(func(t *testing.T, text string) {
		reply, ok := fuzzRun(t, s, text)
		if !ok || !utf8.ValidString(text) {
			return
		}
		if !json.Valid([]byte(reply.Text)) {
			t.Fatalf("%q became %q", text, reply.Text)
		}
		var want, got string
		if json.Unmarshal([]byte(text), &want) == nil && (json.Unmarshal([]byte(reply.Text), &got) != nil || got != want) {
			t.Fatalf("%q became %q", text, reply.Text)
		}
	})
}

// A value that is not a table must be packed the same after it was unpacked again.
func FuzzMessagePack(f *testing.F) {
	for _, seed := range []string{"\x82\xa1a\x92\x01\xc0\x02\xc3", "\xd1\xff\x00", "\xcb12345678", "\xdd\xff\xff\xff\xff"} {
		f.Add(seed)
	}
	s := mustCompile(f, `
		local v = cmsgpack.unpack(ARGV[1])
		local packed = cmsgpack.pack(v)
		if type(v) == 'table' then return {0, 0} end
		return {packed, cmsgpack.pack((cmsgpack.unpack(packed)))}`)
	f.Fuzz(func(t *testing.T, data string) {
		if reply, ok := fuzzRun(t, s, data); ok && !reflect.DeepEqual(reply.Items[0], reply.Items[1]) {
			t.Fatal(render(reply))
		}
	})
}

func FuzzFormats(f *testing.F) {
	f.Add("%-5.2s %05d %q", "text")
	f.Add(">Bc0si3d", "\x01ab\x00123456789012")
	f.Add("(%a+)()%f[%W]%b<>", "%1 word<a>")
	s := mustCompile(f, `
		local format, data = ARGV[1], ARGV[2]
		pcall(string.format, format, data, #data, data)
		pcall(string.gsub, data, format, data)
		pcall(struct.pack, format, #data, data, data)
		pcall(struct.unpack, format, data)
		pcall(struct.size, format)`)
	f.Fuzz(func(t *testing.T, format, data string) { fuzzRun(t, s, format, data) })
}
