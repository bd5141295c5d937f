package main

import (
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/lapse/lapse/internal/server"
	"github.com/lapse/lapse/model/limit"
)

func TestExportAndImportGiveTheSameRecords(t *testing.T) {
	sh, n := newShell(t)
	for _, args := range [][]string{
		{"types", `{"long":{"$numberLong":"1"},"int":1,"double":1.0,"zero":-0.0,"decimal":{"$numberDecimal":"1.50"},"at":{"$date":1},` +
			`"plain":{"$plainObject":{"$date":"soon"}},"old":{"$binary":"AA==","$type":"00"},"text":"\u001b\u2028<"}`, "--ttl=1h"},
		{"looks typed", `{"$date":"soon"}`}, {"empty document", `{}`}, {"empty", ""}, {"opaque", `{"a":1}`, "--raw"}, {"\xff", "\xfe\x00"},
		{"deep", strings.Repeat(`{"a":`, limit.Depth-1) + "{}" + strings.Repeat("}", limit.Depth-1)},
		{"child", "v", "--parent=c/types"}, {"held", "v", "--ttl=1s"},
	} {
		sh.run("put c", args...).shows()
	}
	sh.run("put users ada v").shows()
	sh.run("put c guest v --parent users/ada").shows()
	sh.run("hold c held").shows()
	n.Advance(time.Minute)
	sh.run("collection set d --default-ttl 1s").shows()

	exported := sh.run("export c").has(`"long":{"$numberLong":"1"},"int":1,`, `{"key_base64":"/w==","value_base64":"/gA=",`, `"value":"{\"a\":1}"`,
		`{"key":"child","value":"v","created_at":"2030-01-01T00:00:00.000Z","updated_at":"2030-01-01T00:00:00.000Z",`+
			`"expires_at":"2030-01-01T01:00:00.000Z","own_expires_at":null,"parent":{"collection":"c","key":"types"},"collection":"c"}`).stdout
	lines := sh.reading(exported)
	lines.run("import c -").prints("c: 0 written, 10 already present, 0 already expired, 0 refused")
	lines.run("import d -").prints("d: 10 written, 0 already expired, 0 refused")
	sh.run("export d").prints(strings.TrimSpace(strings.ReplaceAll(exported, `"collection":"c"`, `"collection":"d"`)))

	n.Advance(time.Hour)
	lines.run("import e -").prints("e: 8 written, 2 already expired, 0 refused")
	sh.reading(strings.Replace(exported, `"held":true`, `"hold":true`, 1)).run("import f -").says(exitUsage, `"hold" is not as lapse export writes it`)
}

func TestExportAndImportKeepTheDeadlinesOfFields(t *testing.T) {
	sh, n := newShell(t)
	const times = `"created_at":"2030-01-01T00:00:00.000Z","updated_at":"2030-01-01T00:00:00.000Z","expires_at":null,"own_expires_at":null,`
	const deadline = `"own_field_deadlines":{"a":"2030-01-01T00:01:00.000Z"}}`
	lines := `{"key":"h","value":{"a":1,"b":2},` + times + deadline + "\n" +
		`{"key":"waits","value":{"a":1,"b":2},` + times + `"parent":{"collection":"c","key":"z"},"collection":"c",` + deadline + "\n" +
		`{"key":"z","value":{"b":2},` + strings.TrimSuffix(times, ",") + "}"
	sh.reading(lines).run("import c -").shows("3 written")
	sh.run("export c").prints(lines)
	sh.run("get c h").shows("a will be unset at 2030-01-01T00:01:00.000Z\n")

	// A held record keeps a field beyond its deadline, and its copy loses the field when it is released.
	sh.run("hold c h").shows()
	n.Advance(time.Hour)
	sh.reading(sh.run("export c").stdout).run("import d -").shows("3 written")
	sh.run("get d waits").shows(`{"b":2}`)
	sh.run("get d h").shows(`{"a":1,"b":2}`)
	sh.run("release d h").shows()
	sh.run("get d h").shows(`{"b":2}`)
	sh.run("verify").shows()
}

func TestReplacingWithAnExportGivesTheSameRecords(t *testing.T) {
	sh, _ := newShell(t)
	for _, line := range []string{"put c root v --ttl 1h", "put c free v", "put c held v", "hold c held"} {
		sh.run(line).shows()
	}
	exported := sh.run("export c").stdout
	sh.run("put c free other --parent c/root").shows()
	sh.reading(exported).run("import c - --on-conflict replace").prints("c: 2 written, 1 already present, 0 already expired, 0 refused")
	sh.run("export c").prints(strings.TrimSpace(exported))
	sh.reading(strings.ReplaceAll(exported, `"v"`, `"w"`)).run("import c - --on-conflict replace").says(exitUsage, "c/held: it is under a legal hold")
	sh.run("del c root").shows()
	sh.run("get c free").shows("never expires")
	sh.run("verify").shows()
}

func TestADeadlineFromARuleSurvivesWithoutIt(t *testing.T) {
	sh, _ := newShell(t)
	for _, line := range []string{"policy set c --lifetime 1h", "put c k v", "policy set same --name other --lifetime 1h", "policy set longer --lifetime 2h"} {
		sh.run(line).shows()
	}
	lines := sh.reading(sh.run("export c").stdout)
	lines.run("import same -").shows("1 written")
	sh.run("export same").shows(`"expires_at":"2030-01-01T01:00:00.000Z","own_expires_at":null,"rule":"other"`)
	for _, collection := range []string{"bare", "longer"} {
		lines.run("import "+collection+" -").says(exitDone, "so it is now their own")
		sh.run("export " + collection).shows(`"own_expires_at":"2030-01-01T01:00:00.000Z"`)
	}
}

func TestAFieldsDeadlineFromARuleSurvivesWithoutIt(t *testing.T) {
	sh, n := newShell(t)
	for _, line := range []string{
		"policy set c --name ip --unset ip,device.id --lifetime 1h", "policy set same --unset ip,device --lifetime 1h", "policy set longer --unset ip --lifetime 2h",
		`put c flat {"ip":"x","n":1}`, `put c nested {"device":{"id":1}}`, `put c only {"ip":"x"}`, `put c short {"device":{"id":1}} --ttl 1h`,
	} {
		sh.run(line).shows()
	}
	lines := sh.reading(sh.run("export c").has(`"field_deadlines":[{"fields":["ip"],"expires_at":"2030-01-01T01:00:00.000Z","rule":"ip"}]`).stdout)
	lines.run("import same -").shows("4 written")
	lines.run("import longer -").has("1 written").says(exitUsage, `while the rule "default" applies to the record`)
	lines.run("import bare -").has("2 written", "2 refused").says(exitUsage, "1 of the records had a field's deadline from a rule").
		says(exitUsage, `line 2: refused: the rule "ip" was to unset "device.id" at 2030-01-01T01:00:00.000Z, and no rule of bare does so by then`).
		says(exitUsage, "since the record would expire with its last field; import into a collection that already has that rule")
	sh.run("get bare flat --raw").prints(`{"ip":"x","n":1}`)
	n.Advance(time.Hour)
	lines.run("import late -").has("1 written")
	for _, collection := range []string{"same", "bare", "late"} {
		sh.run("get " + collection + " flat --raw").prints(`{"n":1}`)
	}
}

func TestAFieldsDeadlineSurvivesTheRenewalOfAnImportedRecord(t *testing.T) {
	sh, n := newShell(t)
	sh.run("policy set c --unset ip --lifetime 1h").shows()
	sh.run(`put c a {"ip":"x","n":1} --ttl 30m`).shows()
	sh.reading(sh.run("export c").stdout).run("import d -").has("1 written")
	sh.run("touch d a --ttl 1d").shows()
	n.Advance(time.Hour)
	sh.run("get d a --raw").prints(`{"n":1}`)
}

func TestARetainedFieldIsNotUnsetByAnImport(t *testing.T) {
	sh, n := newShell(t)
	for _, line := range []string{
		"collection set c --min-retention 1d", "policy set c --unset ip --lifetime 1h", "policy set d --unset ip --lifetime 1h", `put c a {"ip":"x","n":1}`,
	} {
		sh.run(line).shows()
	}
	n.Advance(2 * time.Hour)
	sh.reading(sh.run("export c").stdout).run("import d -").has("1 refused").says(exitUsage, "lapse collection set d --min-retention D")
}

func TestARuleWithJitterTakesItsOwnExport(t *testing.T) {
	sh, _ := newShell(t)
	for _, collection := range []string{"c", "d"} {
		sh.run("collection set " + collection + " --jitter 10m").shows()
		sh.run("policy set " + collection + " --unset ip --lifetime 1h").shows()
	}
	sh.reading(numbered(10, `{"_id":%d,"ip":"x"}`)).run("import c -").shows("10 written")
	sh.reading(sh.run("export c").stdout).run("import d -").shows("10 written")
}

func TestASlidingDeadlineWithJitterStillSlidesAfterAnImport(t *testing.T) {
	sh, n := newShell(t)
	for _, collection := range []string{"c", "d"} {
		sh.run("collection set " + collection + " --jitter 5m").shows()
		sh.run("policy set " + collection + " --idle 30m").shows()
	}
	sh.run("put c k v").shows()
	sh.reading(sh.run("export c").stdout).run("import d -").shows("1 written")
	n.Advance(20 * time.Minute)
	sh.run("touch d k").shows()
	n.Advance(20 * time.Minute)
	sh.run("get d k").shows()
}

func TestAnImportThatHoldsARecordWhichExistsIsAudited(t *testing.T) {
	sh, _ := newShell(t)
	for _, line := range []string{"put c k v", "hold c k --name acme", "put d k v"} {
		sh.run(line).shows()
	}
	sh.reading(sh.run("export c").stdout).run("import d -").says(exitDone, "takes a legal hold")
	sh.run("audit --collection d").shows("acme", "by import")
}

func TestARetainedRecordSurvivesWithoutTheMinimum(t *testing.T) {
	sh, n := newShell(t)
	for _, line := range []string{
		"collection set c --min-retention 1d", "collection set same --min-retention 1d", "policy set ruled --lifetime 1m",
		`policy set c --lifetime 1m --when {"n":1}`, `policy set same --lifetime 1m --when {"n":1}`,
		"put c own v --ttl 1m", `put c rule {"n":1}`, "put c stays v", "put parents p v --ttl 2h", "put c child v --parent parents/p",
	} {
		sh.run(line).shows()
	}
	n.Advance(time.Hour)
	exported := sh.run("export c").stdout
	lines := sh.reading(exported)
	lines.run("import same -").shows("4 written")
	sh.run("export same").prints(strings.TrimSpace(strings.ReplaceAll(exported, `"collection":"c"`, `"collection":"same"`)))
	lines.run("import ruled -").has("0 already expired, 4 refused").says(exitUsage, "lapse collection set ruled --min-retention D")
	lines.run("import bare -").has("4 written").says(exitDone, "warning: 4 of the records were within a minimum retention that bare does not give them")
	for _, key := range []string{"own", "rule"} {
		sh.run("get bare " + key).shows("expires in 23h")
	}
	sh.run("get bare stays").shows("never expires")
	n.Advance(23 * time.Hour)
	lines.run("import late -").has("1 written, 3 already expired, 0 refused")
}

func TestExportSelects(t *testing.T) {
	sh, _ := newShell(t)
	sh.reading(numbered(30, `{"_id":%d}`)).run("import c -").shows("30 written")
	o := sh.run("export c --prefix 1 --from 12 --to 17 --where", `{"_id":{"$mod":[2,0]}}`).has(`"12"`, `"14"`, `"16"`)
	o.require(strings.Count(o.stdout, "\n") == 3, "three lines")
	sh.run("export nothing").fails(exitNo, "nothing was exported")
	sh.run("export c --where {").fails(exitUsage, "nothing was exported")
}

type writerFunc func([]byte) (int, error)

func (f writerFunc) Write(p []byte) (int, error) { return f(p) }

func TestAFailedExportSaysSo(t *testing.T) {
	sh, _ := newShell(t)
	sh.run("put c k v").shows()
	var stderr strings.Builder
	full := writerFunc(func([]byte) (int, error) { return 0, errors.New("disk full") })
	status := run(t.Context(), []string{"export", "c", "--addr", sh.address}, nil, full, &stderr)
	if want := "lapse: cannot write the output: disk full; the output is incomplete, so export again\n"; status != exitUsage || stderr.String() != want {
		t.Errorf("got %d and %q, want %q", status, stderr.String(), want)
	}
}

func TestReleasingAnImportedParentFreesItsChildren(t *testing.T) {
	sh, n := newShell(t)
	for _, line := range []string{"put c parent v", "put c child v --parent c/parent --ttl 1m", "put c own v --parent c/parent --ttl 1m", "hold c own", "hold c parent"} {
		sh.run(line).shows()
	}
	n.Advance(time.Hour)
	exported := sh.run("export c").has(`"held":true,"hold_inherited":true`).stdout
	sh.reading(exported).run("import d -").shows("3 written")
	sh.run("export d").prints(strings.TrimSpace(strings.ReplaceAll(exported, `"collection":"c"`, `"collection":"d"`)))
	sh.run("release d parent").shows()
	sh.run("get d child").says(exitNo, "no such record")
	sh.run("get d own").shows()
	sh.run("verify").shows()
}

func TestFormat1ImportsAnInheritedHoldAsTheRecordsOwn(t *testing.T) {
	from, _ := newShell(t)
	for _, line := range []string{"put c parent v", "put c child v --parent c/parent", "hold c parent"} {
		from.run(line).shows()
	}
	exported := from.run("export c").has(`"hold_inherited":true`).stdout
	config := server.Ephemeral(t.TempDir())
	config.KeepFormat = true
	s := must(server.Start(config))
	t.Cleanup(func() { must(0, s.Close()) })
	sh := shell{t: t, address: s.Address}
	sh.reading(exported).run("import c -").shows("2 written")
	o := sh.run("export c")
	o.require(strings.Count(o.stdout, `"held":true}`) == 2, "two records with holds of their own")
}
