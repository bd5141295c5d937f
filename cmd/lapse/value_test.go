package main

import (
	"context"
	"encoding/json"
	"io"
	"strings"
	"testing"
	"testing/iotest"

	"golang.org/x/text/encoding/unicode"
)

func TestValueFromStandardInput(t *testing.T) {
	sh, _ := newShell(t)
	sh.reading("{\r\n  \"a\": 1\r\n}\r\n").run("put c k -").shows()
	sh.reading(`{"b": 2}`).run("patch c k -").shows(`{"a":1,"b":2}`)

	const binary = "\x00\xff\x1b\n"
	sh.reading(binary).run("put c k -").shows()
	got := sh.run("take c k --raw")
	got.require(got.stdout == binary, binary)

	sh.reading("").run("put c k -").fails(exitUsage, "standard input was empty")
	sh.reading("").run("put c k - --raw").shows()
	sh.reading(strings.Repeat("x", 4<<20+1)).run("put c k -").fails(exitUsage, "the limit is 4194304 (4 MiB)")
	sh.reading(strings.Repeat("x", 33<<20)).run("put c k -").fails(exitUsage, "standard input is too long")
	execute(t.Context(), t, iotest.ErrReader(io.ErrUnexpectedEOF), "put", "c", "k", "-", "--addr", sh.address).
		fails(exitUsage, "cannot read standard input")
}

func TestInterruptEndsTheWaitForStandardInput(t *testing.T) {
	t.Parallel()
	terminal, keyboard := io.Pipe()
	defer func() { must(0, keyboard.Close()) }()
	ctx, interrupt := context.WithCancel(t.Context())
	interrupt()
	execute(ctx, t, terminal, "put", "c", "k", "-", "--addr", silentAddress(t)).fails(exitUsage, "interrupted")
}

func TestValueThatStartsWithABraceMustParse(t *testing.T) {
	sh, _ := newShell(t)
	sh.run("put c k {bad").fails(exitUsage, "give --raw")
	sh.run("put c k", "{\x00}\x00").fails(exitUsage, "UTF-16")
	sh.run("put c k {bad --raw").shows()
	sh.run("get c k --json").shows(`"value":"{bad"`)
}

func TestJSONAsEditorsSaveItIsADocument(t *testing.T) {
	sh, _ := newShell(t)
	const clean = "{\"n\": \"é😀\"}\r\n"
	for _, saved := range []string{
		"\ufeff" + clean, "\n  " + clean, "\ufeff\r\n\t" + clean,
		must(unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(clean)),
		must(unicode.UTF16(unicode.BigEndian, unicode.UseBOM).NewEncoder().String(" " + clean)),
	} {
		sh.reading(saved).run("put c k -").shows()
		sh.run("get c k --raw").prints(`{"n":"é😀"}`)
		sh.run("scan c --count --where", saved).prints("1")
		sh.run("put c k {}").shows()
		sh.reading(saved).run("patch c k -").shows(`{"n":"é😀"}`)
		sh.reading(saved).run("put c k - --raw").shows()
		got := sh.run("get c k --raw")
		got.require(got.stdout == saved, saved)
	}
	sh.reading("\ufeff"+`{"n":1,"n":2}`).run("put c k -").fails(exitUsage, "twice")
}

// Whatever is not a JSON object, and does not start with a brace, stays opaque, and no input is changed in place.
func FuzzAsDocument(f *testing.F) {
	for _, seed := range []string{"", "{", " {}", "\ufeff{}", "\xff\xfe{\x00}\x00", "\xfe\xff\x00{\x00", "\xff\xfe\x00\x00{\x00\x00\x00}"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, given string) {
		data := []byte(given)
		text, isDocument := asDocument(data)
		var object map[string]json.RawMessage
		if isDocument && given[0] != '{' && (json.Unmarshal(text, &object) != nil || object == nil) {
			t.Fatalf("%q is taken for the document %q", given, text)
		}
		if whyNotJSON(data); string(data) != given {
			t.Fatalf("%q was changed to %q", given, data)
		}
	})
}

func TestWhatOnlyLooksLikeAnObjectNeedsRaw(t *testing.T) {
	sh, _ := newShell(t)
	for value, cause := range map[string]string{
		"\xef\xbb\xbf{\"a\": 1,}":                    "not valid JSON",
		"\xef\xbb\xbf{\"a\": \"\xe9\"}":              "not valid JSON",
		"\r\n  {\n\"a\": 1}\n{}":                     "not valid JSON",
		"\xff\xfe{\x00}\x00\n":                       "not valid JSON",
		"\xff\xfe\x00\x00{\x00\x00\x00}\x00\x00\x00": "UTF-32",
		"\x00\x00\xfe\xff\x00\x00\x00{\x00\x00\x00}": "UTF-32",
		"\x00{\x00}":               "UTF-16",
		`'{"a": 1}'`:               "quote",
		"// exported\n{\"a\": 1}":  "comment",
		"```json\n{\"a\": 1}\n```": "code fence",
	} {
		sh.reading(value).run("put c k -").fails(exitUsage, cause)
		sh.reading(value).run("put c k - --raw").shows()
		got := sh.run("get c k --raw")
		got.require(got.stdout == value, value)
		sh.reading(value).run("add c - --raw").shows()
	}
	for _, value := range []string{"hello", " {name}", `[{"a": 1}]`, "\x00", `{"a":1}`, "\ufeffhello", "\xff\xfeh\x00i", "\xff\xfe", " 7\n"} {
		sh.reading(value).run("put c k -").shows()
		got := sh.run("get c k --raw")
		got.require(strings.TrimSuffix(got.stdout, "\n") == strings.TrimSuffix(value, "\n"), value)
	}
}
