package main

import (
	"encoding/json"
	"io"
	"strings"
	"testing"
	"unicode"
)

func TestControlCharactersStayText(t *testing.T) {
	sh, _ := newShell(t)
	const key, value = "k\x1b[2J\r\n\u202e", "v\x07\x7f\u009b\U000e0001"
	for _, test := range []struct {
		outcome
		lines int
	}{
		{sh.run("put c", key, value), 1},
		{sh.run("put c doc", string(must(json.Marshal(map[string]string{key: value})))), 1},
		{sh.run("get c", key), 2},
		{sh.run("get c doc --raw"), 1},
		{sh.run("get c", key+"missing"), 1},
		{sh.run("incr c doc", key), 1},
		{sh.run("scan c"), 2},
		{sh.run("scan c --json"), 2},
		{sh.run("watch c --from 0 --no-follow"), 2},
		{sh.run("watch c --from 0 --no-follow --json"), 2},
		{sh.run("collection set", "c\u202e"), 9},
	} {
		text := test.stdout + test.stderr
		test.require(strings.Count(text, "\n") == test.lines, "another number of lines")
		test.require(!strings.ContainsFunc(text, func(r rune) bool { return r != '\n' && !unicode.IsGraphic(r) }), "only graphic characters")
	}

	var record struct{ Key, Value string }
	got := sh.run("get c --json", key)
	got.require(json.Unmarshal([]byte(got.stdout), &record) == nil && record.Key == key && record.Value == value, "the same key and value")
}

func TestOutputThatCannotBeWrittenIsAnError(t *testing.T) {
	sh, _ := newShell(t)
	sh.run("put c k v").shows()
	reader, closed := io.Pipe()
	must(0, reader.Close())
	for _, line := range []string{"get c k", "scan c", "watch c --from 0"} {
		var stderr strings.Builder
		args := append(strings.Fields(line), "--addr", sh.address)
		status := run(t.Context(), args, nil, closed, &stderr)
		outcome{t, args, status, "", stderr.String()}.fails(exitUsage, "cannot write the output")
	}
}
