package main

import (
	"bytes"
	"compress/gzip"
	"context"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
)

// numbered gives a line for each number from 1 to n.
func numbered(n int, format string) string {
	var out strings.Builder
	for i := range n {
		fmt.Fprintf(&out, format+"\n", i+1)
	}
	return out.String()
}

func TestImportCountsEveryRow(t *testing.T) {
	sh, _ := newShell(t)
	sh.run("put c same", `{"id":"same"}`).shows()
	sh.run("put c other", `{"n":1}`).shows()
	file := filepath.Join(t.TempDir(), "rows.csv")
	must(0, os.WriteFile(file, []byte("id,end\n00123,2031-01-01T00:00:00Z\nold,2029-01-01T00:00:00Z\nsame,\nother,\nbad,\x1b[31m\n,\nfresh,\n"+
		strings.Repeat("k", 5000)+",\nshort\n"), 0o600))
	const flags = "--key id --expires-field end --ttl 1h"
	sh.run("import c --dry-run "+flags, file).says(exitUsage, "3 rows refused").
		has("c: 2 would be written, 1 already present, 1 skipped, 1 already expired, 3 refused (bad time: 1, rule or limit: 1, unreadable: 1); this was a dry run\n")
	sh.run("scan c --count").prints("2")

	sh.run("import c --json "+flags, file).
		has(`{"collection":"c","written":2,"present":1,"skipped":1,"expired":1,"refused":3,"refused_because":{"bad time":1,"rule or limit":1,"unreadable":1},"last_line":10,"dry_run":false,"complete":true}`).
		says(exitUsage, "line 5: skipped: c/other exists with another body").says(exitUsage, `line 6: refused: end: "\x1b[31m" is not a time`).
		says(exitUsage, "the key has 5000 bytes").says(exitUsage, "line 10: refused: it has 1 of the header's 2 cells")
	sh.run("get c 00123").shows("expires in 365d", `"id":"00123"`)
	sh.run("get c fresh").shows("expires in 1h")
	sh.run("get c other --raw").prints(`{"n":1}`)

	sh.run("import c "+flags, file).has("0 written, 3 already present, 1 skipped, 1 already expired")
	sh.run("import c --on-conflict replace "+flags, file).has("4 written, 1 already expired")
	sh.run("get c other --raw").prints(`{"id":"other"}`)
	sh.reading(`{"id":"other","end":"2001-01-01T00:00:00Z"}`).run("import c - --on-conflict replace "+flags).says(exitDone, "the live record was not replaced")
}

func TestImportStopsAtAConflict(t *testing.T) {
	sh, _ := newShell(t)
	sh.run("put c 2", `{"_id":2}`).shows()
	sh.reading(numbered(3, `{"_id":%d}`)+"bad\n").run("import c - --on-conflict fail").has("1 written, 0 already expired, 1 refused (key exists: 1)").
		says(exitNo, "line 2: refused: c/2 exists").says(exitNo, "stopped after 2 rows, at line 2. To go on, run it again with --on-conflict skip")
	sh.run("get c 3").says(exitNo, "no such record")
}

func TestImportKeepsAges(t *testing.T) {
	sh, _ := newShell(t)
	sh.run("policy set c --name life --lifetime 30d").shows()
	sh.run("policy set c --name idle --idle 20d").shows()
	sh.reading("id;born;seen\na;22.12.2029;01.01.2030\nb;01.11.2029;01.01.2030\nc;22.12.2029;17.12.2029\nd;;01.01.2030\n").
		run("import c - --key id --created-field born --updated-field seen --time-zone UTC").
		has("2 written, 1 already expired, 1 refused").says(exitUsage, "line 5: refused: born: it is missing")
	sh.run("get c a").shows("expires in 20d")
	sh.run("get c c").shows("expires in 5d", "by rule idle")
}

func TestImportFollowsTheCollectionsRules(t *testing.T) {
	sh, _ := newShell(t)
	sh.run("policy set c --field expires_at --format seconds").shows()
	rows := sh.reading("ID,Expires At\na,1/13/2030 1:00 AM\nb,1/2/2030 1:00 AM\nc,soon\n")
	rows.run("import c - --key id").fails(exitUsage, `line 2: expires_at: "1/13/2030 1:00 AM" does not tell the time zone; give --time-zone`)
	rows.run("import c - --key id --time-zone +01:00").has("2 written").says(exitUsage, `line 4: refused: c/c: expires_at is the text "soon"`)
	sh.run("get c b").shows("expires in 1d (", "by rule default")
}

func TestImportWaitsForParents(t *testing.T) {
	sh, _ := newShell(t)
	rows := sh.reading(`{"_id":"grandchild","up":"child"}
{"_id":"child","up":"root","v":1}
{"_id":"child","v":2}
{"_id":"second try","up":"nobody"}
{"_id":"second try"}
{"_id":"under second try","up":"second try"}
{"_id":"under old","up":"old"}
{"_id":"x","up":"y"}
{"_id":"y","up":"x"}
` + numbered(1200, `{"_id":%d,"up":"root"}`) + `{"_id":"root","end":"2030-01-02T00:00:00Z"}
{"_id":"old","end":"2029-01-01T00:00:00Z"}
{"_id":"last","up":"1"}`)
	const command = "import c - --parent-field up --expires-field end --persist"
	const rest = "written, 1 skipped, 2 already expired, 3 refused (no parent: 3)"
	rows.run(command + " --dry-run").has("1,206 would be " + rest)
	sh.run("collection list --json").prints()
	rows.run(command).has("1,206 "+rest).says(exitUsage, "line 3: skipped").says(exitUsage, `line 4: refused: c/second try: its parent c/nobody does not exist`)
	sh.run("get c child").shows(`"v":1`)
	sh.run("get c grandchild").shows("expires in 1d", "with c/root")
	sh.reading("id,up\nk,root\n").run("import d - --key id --parent c --parent-field up").shows("1 written")
	sh.run("get d k").shows("with c/root")
}

func TestDryRunSeesKeysThatRepeatFarApart(t *testing.T) {
	sh, _ := newShell(t)
	rows := sh.reading(numbered(1000, `{"_id":%d}`) + `{"_id":1}` + "\n" + `{"_id":2,"n":1}`)
	rows.run("import c - --dry-run").has("1,000 would be written, 1 already present, 1 skipped")
	rows.run("import c - --dry-run --on-conflict fail").says(exitNo, "line 1001: refused")
}

func TestImportHonoursUniqueIndexes(t *testing.T) {
	sh, n := newShell(t)
	sh.run("index create c email --unique --sparse").shows()
	sh.run("index create c seat --unique --when", `{"open":true}`).shows()
	sh.run("policy set c --name unused --idle 1000d").shows()
	sh.run("policy pause c").shows()
	sh.run("put c stored", `{"email":"stored"}`).shows()
	sh.run("put c due --ttl 1s", `{"email":"due"}`).shows()
	n.Advance(time.Minute)
	rows := sh.reading(`{"_id":"a","email":"stored"}
{"_id":"b","email":"due","seat":1,"open":true}
{"_id":"c","email":"due"}
{"_id":"old","email":"old","end":"2029-01-01T00:00:00Z"}
` + numbered(1000, `{"_id":%[1]d,"email":"e%[1]d","seat":1}`) + `{"_id":"d","email":["other","e1"]}
{"_id":"e","email":"old"}
{"_id":"f","seat":1.0,"open":true}
{"_id":"g"}
{"_id":"h"}`)
	const command, rest = "import c - --expires-field end --persist", "1 already expired, 4 refused (unique value taken: 4)"
	for run, counts := range []string{"1,004 would be written, ", "1,004 written, ", "0 written, 1,004 already present, "} {
		rows.run(command+fmt.Sprintf(" --dry-run=%t", run == 0)).has(counts+rest).
			says(exitUsage, `line 1: refused: c/a has the same email as c/stored, and the index "email" is unique`).
			says(exitUsage, "line 3: refused: c/c has the same email as c/b").says(exitUsage, "line 1005: refused: c/d has the same email as c/1,").
			says(exitUsage, "line 1007: refused: c/f has the same seat as c/b")
	}
	sh.run("verify").shows()
}

func TestDryRunFreesTheUniqueValueOfAReplacedRow(t *testing.T) {
	sh, _ := newShell(t)
	sh.run("index create c n --unique").shows()
	rows := sh.reading(numbered(1000, `{"_id":%[1]d,"n":%[1]d}`) + `{"_id":1,"n":0}
{"_id":"a","n":1}
{"_id":2,"n":2,"more":true}
{"_id":"b","n":2}`)
	const rest = "written, 0 already expired, 1 refused"
	rows.run("import c - --on-conflict replace --dry-run").has("1,003 would be "+rest).says(exitUsage, "c/b has the same n as c/2")
	rows.run("import c - --on-conflict replace").has("1,003 "+rest).says(exitUsage, "c/b has the same n as c/2")
}

func TestReplacingKeepsAParentOnlyIfTheFileTellsNone(t *testing.T) {
	sh, _ := newShell(t)
	sh.run("put c root v --ttl 1h").shows()
	sh.run("put c k v --parent c/root").shows()
	rows := sh.reading(`{"_id":"k"}
{"_id":"other","up":"root"}`)
	rows.run("import c - --on-conflict replace").shows("2 written")
	sh.run("get c k").shows("with c/root")
	rows.run("import c - --on-conflict replace --parent-field up").shows("2 written")
	sh.run("get c k").shows("never expires")
	sh.run("get c other").shows("with c/root")
}

func TestImportWarnsOfAnAgeThatNoRuleCounts(t *testing.T) {
	sh, _ := newShell(t)
	rows := sh.reading(`{"_id":1,"at":"2029-01-01T00:00:00Z"}`)
	rows.run("import c - --created-field at --ttl 1h").says(exitDone, "no rule of c counts from --created-field, and a TTL counts from the import")
	rows.run("import c - --updated-field at").says(exitDone, "lapse policy set c --idle D")
	sh.run("policy set d --lifetime 1000d").shows()
	rows.run("import d - --created-field at").shows("1 written")
}

func TestImportNamesWhatItLeavesOutAtTheEnd(t *testing.T) {
	sh, _ := newShell(t)
	sh.reading("id,n\na,1\nid,n\n").run("import c - --key id").says(exitDone, "line 3: left out, since it repeats the header")
	sh.reading("a,1\nid,n\n").run("import c - --key id").says(exitDone, "line 1: left out, since it is above the header")
}

// stalled stands for a pipe that has gone quiet. It interrupts once a record has been written.
type stalled struct {
	sh        shell
	interrupt context.CancelFunc
}

func (s stalled) Read([]byte) (int, error) {
	for s.sh.run("get c 1").status != exitDone && s.sh.t.Context().Err() == nil {
		time.Sleep(time.Millisecond)
	}
	s.interrupt()
	<-s.sh.t.Context().Done()
	return 0, io.EOF
}

func TestInterruptedImportCanBeRunAgain(t *testing.T) {
	sh, _ := newShell(t)
	rows := numbered(2500, `{"_id":%d,"pad":"`+strings.Repeat("x", 500)+`"}`)
	ctx, interrupt := context.WithCancel(t.Context())
	defer interrupt()
	first := execute(ctx, t, io.MultiReader(strings.NewReader(rows), stalled{sh, interrupt}), "import", "c", "-", "--json", "--addr", sh.address)
	written := strings.TrimSpace(sh.run("scan c --count").stdout)
	first.has(`"written":`+written+",", `"complete":false`).says(exitUsage, "interrupted. The import stopped after").
		says(exitUsage, "at line "+written+". It is safe to run it again")
	sh.reading(rows).run("import c - --json").shows(`"present":`+written+",", `"complete":true`)
	sh.run("scan c --count").prints("2500")
}

func TestImportTakesAMongodumpFile(t *testing.T) {
	sh, _ := newShell(t)
	doc := string(must(bson.Marshal(bson.D{{Key: "_id", Value: 7}, {Key: "at", Value: bson.DateTime(0)}})))
	dump := filepath.Join(t.TempDir(), "app")
	file := filepath.Join(dump, "carts.bson")
	must(0, os.Mkdir(dump, 0o700))
	must(0, os.WriteFile(file, []byte(doc), 0o600))
	sh.run("import app.carts", dump).fails(exitUsage, "lapse import app.carts "+file)
	sh.run("import app.carts", file).shows("1 written")
	sh.run("get app.carts 7 --raw").prints(`{"_id":7,"at":{"$date":"1970-01-01T00:00:00.000Z"}}`)
	sh.reading(doc+doc[:9]).run("import app.carts -").has("1 already present").says(exitUsage, "stopped after 1 row, at document 1")
}

func TestImportTakesWhatTheAWSCommandPrints(t *testing.T) {
	sh, _ := newShell(t)
	sh.reading(`{"Items":[{"id":{"S":"a"}}],"Count":2,"ScannedCount":2,"NextToken":"e30="}`).run("import c - --key id --json").
		has(`"written":1,`, `"complete":false`).says(exitUsage, "only a part of the answer")
	batch := sh.reading(`{"Responses":{"c":[{"id":{"S":"b"}}],"other":[{"id":{"S":"x"}}]},"UnprocessedKeys":{}}`)
	batch.run("import c - --key id").has("1 written, 0 already expired, 1 refused (other table: 1)").says(exitUsage, "--table")
	batch.run("import d - --key id --table other").shows("1 written")
	sh.run("scan c --count").prints("2")
	sh.run("get d x --raw").prints(`{"id":"x"}`)
}

func TestImportNoticesThatNoRowHasTheRulesField(t *testing.T) {
	sh, _ := newShell(t)
	sh.run("policy set c --field expires_at").shows()
	rows := sh.reading("id,valid_until\na,2030-01-02T00:00:00Z\nb,NULL\n")
	rows.run("import c - --key id").fails(exitUsage, `no row has the field "expires_at"`)
	sh.run("scan c --count").prints("0")
	rows.run("import c - --key id --expires-field valid_until").says(exitDone, "1 of the records have no valid_until")
	sh.run("get c a").shows("expires in 1d")
	sh.run("get c b").shows("never expires")
	// The way out for rows that lack the field leaves the rule in force for those that have it.
	sh.reading(`{"_id":"d","expires_at":"2030-01-03T00:00:00Z"}`).run("import c - --persist").shows("1 written")
	sh.run("get c d").shows("expires in 2d")
}

func TestImportRefusesBadUsage(t *testing.T) {
	sh, _ := newShell(t)
	for line, message := range map[string]string{
		"c missing.csv":          "no such file",
		"c .":                    "is a directory",
		"a/b -":                  "cannot name a collection",
		"c -":                    `give --key with one of their fields, which are "id". Nothing was written`,
		"c - --key=":             "need the name of a field",
		"c - --ttl 0":            "above zero",
		"c - --ttl 1s --persist": "exclude each other",
		"c - --parent p":         "--parent-field",
		"c - --on-conflict keep": "fail, replace, skip",
		"c - --time-zone Mars":   "Europe/Berlin",
		"c - --delimiter ab":     "one character",
		"c - --encoding nothing": "is not an encoding",
		"c - --text id":          "are for CSV",
	} {
		sh.reading(`{"id":1}`).run("import "+line).fails(exitUsage, message)
	}
	sh.run("import c -").fails(exitUsage, "it is empty, as when the command before the pipe has failed")
	sh.run("import c", os.DevNull).fails(exitUsage, "it is empty")
	empty := filepath.Join(t.TempDir(), "empty.json")
	must(0, os.WriteFile(empty, nil, 0o600))
	sh.run("import c", empty).says(exitDone, "the file has no rows")
	sh.reading("[]").run("import c -").says(exitDone, "the file has no rows")
}

func TestImportDoesNotSilentlyMakeARecordImmortal(t *testing.T) {
	sh, _ := newShell(t)
	sh.run("put c old v --ttl 1h").shows()
	rows := sh.reading(`{"_id":"old","n":1}` + "\n" + `{"_id":"new"}`)
	const replace = "import c - --on-conflict replace"
	for _, line := range []string{replace + " --dry-run", replace} {
		rows.run(line).says(exitUsage, "line 1: refused: c/old").says(exitUsage, "--keep-ttl").says(exitUsage, "--persist").has("1 refused")
	}
	sh.run("export c").shows(`"key":"old","value":"v"`)
	rows.run(replace + " --keep-ttl").shows("2 written")
	sh.run("get c old").shows("expires in 1h", `"n":1`)
	sh.run("get c new").shows("never expires")
	rows.run(replace+" --keep-ttl --persist").fails(exitUsage, "--keep-ttl")
	rows.run(replace + " --persist").shows("2 written")
	sh.run("get c old").shows("never expires")

	sh.run("policy set ruled --field end").shows()
	rows.run("import ruled - --keep-ttl").fails(exitUsage, `no row has the field "end"`)
}

func TestADumpIsRefusedUntilItsTTLIndexesHaveRules(t *testing.T) {
	sh, _ := newShell(t)
	const metadata = `{"indexes":[{"v":{"$numberInt":"2"},"key":{"_id":{"$numberInt":"1"}},"name":"_id_"},
		{"key":{"at":{"$numberInt":"1"}},"name":"at_1","expireAfterSeconds":{"$numberInt":"3600"},"partialFilterExpression":{"n":{"$gt":{"$numberInt":"0"}}}},
		{"key":{"at":1},"name":"now","expireAfterSeconds":0,"partialFilterExpression":{"n":0}},
		{"key":{"a":1,"b":1},"name":"compound","expireAfterSeconds":5}],"uuid":"00"}`
	var packed bytes.Buffer
	w := gzip.NewWriter(&packed)
	must(io.WriteString(w, metadata))
	must(0, w.Close())
	old := must(bson.Marshal(bson.D{{Key: "_id", Value: 1}, {Key: "n", Value: 1}, {Key: "at", Value: time.Unix(1e9, 0)}}))
	dump := func(suffix string, metadata []byte) string {
		base := filepath.Join(t.TempDir(), "c")
		must(0, os.WriteFile(base+".bson"+suffix, old, 0o600))
		must(0, os.WriteFile(base+".metadata.json"+suffix, metadata, 0o600))
		return base + ".bson" + suffix
	}
	for collection, file := range map[string]string{"app.plain": dump("", []byte(metadata)), "app.packed": dump(".gz", packed.Bytes())} {
		for _, rule := range []string{
			`--name at_1 --field at --after 3600s --format date --on-invalid keep --when '{"n":{"$gt":0}}'`,
			`--name now --field at --format date --on-invalid keep --when '{"n":0}'`,
		} {
			command := "policy set " + collection + " " + rule
			sh.run("import "+collection, file).says(exitUsage, "--persist").fails(exitUsage, "\tlapse "+command+"\n")
			sh.run(strings.ReplaceAll(command, "'", "")).shows()
		}
		sh.run("import "+collection, file).shows("0 written, 1 already expired")
		sh.run("import "+collection+"2 --persist", file).shows("1 written")
	}
	sh.run("import app.c", dump("", []byte(metadata[:50]))).fails(exitUsage, "cannot read the TTL indexes")
	sh.run("import app.c", dump("", []byte(`{"options":{"clusteredIndex":{},"expireAfterSeconds":9}}`))).fails(exitUsage, "--field _id --after 9s")
	sh.run("import app.c", dump("", []byte(`{"options":{},"indexes":[]}`))).shows("1 written")
}

func TestAParentIsNamedAsItsIDIs(t *testing.T) {
	sh, _ := newShell(t)
	for _, c := range []struct{ file, flags, child, parent string }{
		{"_id,p\n7.0,\n8.0,7.0\n", "a.numbers", "8", "7"},
		{"_id,p\n7,\nx,7\n", "a.text --text _id", "x", `=\"7\"`},
		{`{"_id":"7"}` + "\n" + `{"_id":"x","p":"7"}`, "a.json", "x", `=\"7\"`},
		{"id,p\n7.0,\n8.0,7.0\n", "a.keyed --key id", "8.0", "7.0"},
		{"_id,p\n7.0,\n8.0,7.0\n", "plain", "8.0", "7.0"},
		{"_id,p\nx,7.0\n", "other --parent a.numbers", "x", "7"},
		{"p\n7.0\n", "shared --key p --parent a.numbers", "7.0", "7"},
	} {
		sh.reading(c.file).run("import " + c.flags + " - --parent-field p").shows(" 0 refused")
		sh.run("get --json", strings.Fields(c.flags)[0], c.child).shows(`"key":"` + c.parent + `"}`)
	}
	sh.run("get a.numbers 8").shows(`"p":7}`)
}

func TestNullAsTextInARulesFieldIsNoDeadline(t *testing.T) {
	sh, _ := newShell(t)
	rows := sh.reading(`{"_id":"a","end":"NULL"}` + "\n" + `{"_id":"b","end":"\\N"}`)
	sh.run("policy set c --field end").shows()
	rows.run("import c -").has("2 written").says(exitDone, "line 1: end is the text NULL, which gives no deadline; it is stored as null")
	sh.run("get c b").shows(`"end":null`)
	// A rule that keeps invalid values takes the body as it is.
	sh.run("policy set kept --field end --on-invalid keep").shows()
	rows.run("import kept -").has("2 written").says(exitDone, `line 1: warning: end is the text "NULL"`)
	sh.run("get kept a").has(`"end":"NULL"`)
}
