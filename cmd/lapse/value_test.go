package main

import (
	"context"
	"io"
	"strings"
	"testing"
	"testing/iotest"
)

func TestValueFromStandardInput(t *testing.T) {
	sh, _ := newShell(t)
	sh.reading("{\r\n  \"a\": 1\r\n}\r\n").run("put c k -").shows()
	sh.reading(`{"b": 2}`).run("patch c k -").shows(`{"a":1,"b":2}`)

	const binary = "\x00\xff\x1b\n"
	sh.reading(binary).run("put c k -").shows()
	got := sh.run("take c k --raw")
	got.require(got.stdout == binary, binary)

	sh.reading("").run("put c k -").says(exitDone, "standard input was empty")
	sh.reading("").run("put c k - --raw").shows()
	sh.reading(strings.Repeat("x", 4<<20+1)).run("put c k -").fails(exitUsage, "the limit is 4194304 (4 MiB)")
	sh.reading(strings.Repeat("x", 33<<20)).run("put c k -").fails(exitUsage, "standard input is too long")
	execute(t.Context(), t, iotest.ErrReader(io.ErrUnexpectedEOF), "put", "c", "k", "-", "--addr", sh.address).
		fails(exitUsage, "cannot read standard input")
}

func TestInterruptEndsTheWaitForStandardInput(t *testing.T) {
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

func TestObjectThatIsStoredAsBytesWarns(t *testing.T) {
	sh, _ := newShell(t)
	for value, cause := range map[string]string{
		"\xef\xbb\xbf{\"a\": 1}":   "byte-order mark",
		"\r\n  {\n\"a\": 1}":       "white space",
		"\xff\xfe{\x00}\x00":       "UTF-16",
		"\xfe\xff\x00{\x00}":       "UTF-16",
		"\x00{\x00}":               "UTF-16",
		`'{"a": 1}'`:               "quote",
		"// exported\n{\"a\": 1}":  "comment",
		"```json\n{\"a\": 1}\n```": "code fence",
	} {
		sh.reading(value).run("put c k -").says(exitDone, "stored as opaque bytes").says(exitDone, cause)
		got := sh.run("get c k --raw")
		got.require(got.stdout == value, value)
		sh.reading(value).run("add c - --raw").shows()
	}
	for _, value := range []string{"hello", " {name}", `[{"a": 1}]`, "\x00", `{"a": 1}`} {
		sh.reading(value).run("put c k -").shows()
	}
}
