package fsm

import (
	"bytes"
	"compress/flate"
	"encoding/base64"
	"fmt"
	"io"
	"os"
	"strings"

	"google.golang.org/protobuf/proto"

	"github.com/lapse/lapse/model/pb"
)

const (
	goldenDir = "testdata/golden"
	// goldenTerm is the term in which every entry of a golden log was logged.
	goldenTerm = 2
	// compressFrom is the size from which a payload is stored compressed.
	compressFrom = 400
)

const goldenHeader = `# The golden log of format %d. It is generated; see fsm/golden_test.go.
#
# Each entry follows the lines of the scenario that it was made from, and what became of
# its commands; the codes are those of model/errcode. Its fields are:
# index, state hash, digest of the results, work, encoding, and the payload in base64.
# The hash and the digest are cut to 8 bytes. The encoding is raw or deflate.

`

// goldenEntry is one entry of a golden log, and what applying it must give.
type goldenEntry struct {
	// source is the comments and the line of the scenario that it was made from.
	source  []string
	payload []byte
	goldenOutcome
}

// goldenOutcome is what every member must agree on after an entry.
type goldenOutcome struct {
	state, results string
	work           int
}

func (e goldenEntry) decode(t tester) *pb.Entry {
	entry := &pb.Entry{}
	check(t, proto.Unmarshal(e.payload[1:], entry))
	return entry
}

func goldenPath(format uint32) string { return fmt.Sprintf("%s/format-%d.txt", goldenDir, format) }

func writeGoldenLog(t tester, format uint32, log []goldenEntry) {
	file := fmt.Appendf(nil, goldenHeader, format)
	for i, e := range log {
		for _, text := range e.source {
			file = fmt.Appendf(file, "# %s\n", shorten(text))
		}
		encoding, stored := "raw", e.payload
		if len(stored) >= compressFrom {
			encoding, stored = "deflate", deflate(t, stored)
		}
		file = fmt.Appendf(file, "%d %s %s %d %s %s\n", i+1, e.state, e.results, e.work, encoding, base64.StdEncoding.EncodeToString(stored))
	}
	check(t, os.WriteFile(goldenPath(format), file, 0o644))
}

// shorten cuts the long lines of the generated sections.
func shorten(text string) string {
	const longest = 1000
	if len(text) > longest {
		return fmt.Sprintf("%.*s ...", longest, text)
	}
	return text
}

func deflate(t tester, data []byte) []byte {
	var out bytes.Buffer
	w, err := flate.NewWriter(&out, flate.BestCompression)
	check(t, err)
	_, err = w.Write(data)
	check(t, err)
	check(t, w.Close())
	return out.Bytes()
}

func readGoldenLog(t tester, format uint32) (log []goldenEntry) {
	t.Helper()
	file, err := os.ReadFile(goldenPath(format))
	if err != nil {
		t.Fatalf("every format needs a golden log: %v\n%s", err, adviceOnDamage(format))
	}
	_, body, _ := strings.Cut(string(file), "\n\n")
	var e goldenEntry
	for text := range strings.Lines(body) {
		if comment, ok := strings.CutPrefix(text, "# "); ok {
			e.source = append(e.source, strings.TrimSpace(comment))
			continue
		}
		if err := e.parse(text, len(log)+1); err != nil {
			t.Fatalf("%s: entry %d: %v\n%s", goldenPath(format), len(log)+1, err, adviceOnDamage(format))
		}
		log, e = append(log, e), goldenEntry{}
	}
	return log
}

func (e *goldenEntry) parse(text string, wantIndex int) (err error) {
	var index int
	var encoding string
	if _, err := fmt.Sscan(text, &index, &e.state, &e.results, &e.work, &encoding); err != nil {
		return err
	}
	if index != wantIndex {
		return fmt.Errorf("it has the index %d", index)
	}
	e.payload, err = base64.StdEncoding.DecodeString(text[strings.LastIndexByte(text, ' ')+1:])
	if err == nil && encoding == "deflate" {
		e.payload, err = io.ReadAll(flate.NewReader(bytes.NewReader(e.payload)))
	}
	if err == nil && len(e.payload) == 0 {
		err = io.ErrUnexpectedEOF
	}
	return err
}
