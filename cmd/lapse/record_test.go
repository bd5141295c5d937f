package main

import (
	"testing"
	"time"
)

func TestRecordCommandsForPeople(t *testing.T) {
	sh, n := newShell(t)
	sh.run(`put s ada {"n":9007199254740993} --ttl 1w1d`).prints("s/ada  revision 1  expires in 8d (2030-01-09T00:00:00.000Z)")
	n.Advance(90 * time.Minute)
	sh.run("get s ada --stale").prints("s/ada  revision 1  expires in 7d22h (2030-01-09T00:00:00.000Z)", `{"n":9007199254740993}`)
	sh.run(`put s ada {"n":1} --keep-ttl`).shows("2030-01-09T00:00:00.000Z")
	sh.run("touch s ada --ttl 1s --extend-only").shows("revision 3", "2030-01-09T00:00:00.000Z")
	sh.run("get s ada --touch --ttl 250ms").prints("s/ada  revision 4  expires in 250ms (2030-01-01T01:30:00.250Z)", `{"n":1}`)
	sh.run("touch s ada --persist").prints("s/ada  revision 5  never expires")
	sh.run(`patch s ada {"n":null,"m":1}`).prints("s/ada  revision 6  never expires", `{"m":1}`)
	sh.run("incr s ada m --by 010 --ttl 1s").prints("s/ada  revision 7  never expires", `{"m":11}`)
	sh.run("incr s ada m --by -12").shows(`{"m":-1}`)
	sh.run("get s ada --raw").prints(`{"m":-1}`)
	sh.run("take s ada").prints("s/ada  revision 9  deleted", `{"m":-1}`)
	sh.run("put s -- -k -5").prints("s/-k  revision 10  never expires")
	sh.run("del s -- -k").prints("s/-k  revision 11  deleted")
	sh.run("add s hello --prefix room/ --ttl 1h").shows("s/room/", "revision 12  expires in 1h")
}

func TestRecordsInJSON(t *testing.T) {
	sh, n := newShell(t)
	const times = `"created_at":"2030-01-01T00:00:00.000Z","updated_at":"2030-01-01T00:00:00.000Z",`
	sh.run(`put c a {"x":"<"} --json --expires-at 2030-01-01T01:00:01.25+01:00`).
		prints(`{"key":"a","revision":1,"created_revision":1,` + times + `"expires_at":"2030-01-01T00:00:01.250Z","ttl_ms":1250}`)
	sh.run("put c --json", "\xff", "\xfe").shows(`{"key_base64":"/w==","revision":2,`)
	n.Advance(time.Second)
	sh.run("get c a --json").
		prints(`{"key":"a","value":{"x":"<"},"revision":1,"created_revision":1,` + times + `"expires_at":"2030-01-01T00:00:01.250Z","ttl_ms":250}`)
	sh.run("take c --json", "\xff").
		prints(`{"key_base64":"/w==","value_base64":"/g==","revision":3,"created_revision":2,` + times + `"expires_at":null,"ttl_ms":null}`)
	sh.run("touch c a --json --expires-at 9999-12-31T23:59:59.999Z").shows(`"ttl_ms":251508844798999}`)
	sh.run("get c a").shows("expires in 2910981d")
	sh.run(`patch c a {"x":1e300} --json`).shows(`"value":{"x":1e+300}`)
	sh.run("incr c a x --json").shows(`"value":{"x":1e+300}`)
	sh.run("del c a --json").shows(`{"key":"a","revision":7,"created_revision":1,`)
	sh.run("put c empty", "").shows()
	sh.run("get c empty --json").shows(`"value":"",`)
}

func TestMissingRecordAndFailedConditionExit1AndAreToldApart(t *testing.T) {
	sh, n := newShell(t)
	writes := []string{"put c k v", "touch c k", "patch c k {}", "incr c k n", "take c k", "del c k"}
	sh.run(`put c k {"n":1} --ttl 1s`).shows()
	for _, write := range writes {
		sh.run(write, "--if-revision=9").fails(exitNo, "c/k: it is at revision 1, not 9")
		sh.run(write, `--if={"n":2}`).fails(exitNo, "c/k: it does not match the filter")
	}
	sh.run("put c k v --if-absent").fails(exitNo, "it exists")
	sh.run("incr c k n --max 1").fails(exitNo, "above the maximum of 1")
	n.Advance(time.Second)
	for _, write := range writes {
		sh.run(write, "--if-exists").fails(exitNo, "c/k: no such record")
	}
	sh.run("get c k --json").fails(exitNo, "c/k: no such record")
}

func TestBadInputExits2(t *testing.T) {
	sh, _ := newShell(t)
	for line, message := range map[string]string{
		"put c k v --ttl 0":   "a TTL must be above zero",
		"put c k v --ttl -1d": "a TTL must be above zero",
		"put a/b k v":         "cannot name a collection",
		"put c k v --if {":    "the filter",
		"patch c k [1]":       "must be a JSON object",
		"incr c k a..b":       "is not a path",
		"scan c --after !":    "is not a cursor",
		"watch c --only gone": "is not a cause",
		"watch c --from 9":    "has not been reached",

		"collection set c --feed loud":                "is not a feed mode",
		"put c k v --expires-at 0001-01-01T00:00:00Z": "zero time",
	} {
		sh.run(line).fails(exitUsage, message)
	}
}

func TestDeadlineInThePastWarns(t *testing.T) {
	sh, _ := newShell(t)
	sh.run("put c k v --expires-at 2030-01-01T00:00:00Z").says(exitDone, "c/k is already past").has("already expired")
	sh.run("get c k").fails(exitNo, "no such record")
}
