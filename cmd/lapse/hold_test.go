package main

import (
	"encoding/json"
	"fmt"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/lapse/lapse/internal/server"
)

// startShell starts a node with a configuration.
func startShell(t *testing.T, config server.Config) shell {
	s := must(server.Start(config))
	t.Cleanup(func() { must(0, s.Close()) })
	return shell{t: t, address: s.Address}
}

func TestNamedHoldsOverlap(t *testing.T) {
	sh, n := newShell(t)
	sh.run("put c k v --ttl 1h").shows()
	sh.run("hold c k --name acme --reason", "Letter of 3 May").prints("c/k  revision 2  held", "  hold acme, set 2030-01-01T00:00:00.000Z: Letter of 3 May")
	n.Advance(2 * time.Hour)
	sh.run("hold c k --name tax").shows("hold acme", "hold tax, set 2030-01-01T02:00:00.000Z")
	sh.run("hold c --list --json").shows(`"holds":[{"name":"acme","reason":"Letter of 3 May","set_at":"2030-01-01T00:00:00.000Z","set_by":null},{"name":"tax"`)
	sh.run("status --json").shows(`"kind":"hold","name":"c/tax","since":"2030-01-01T02:00:00.000Z"`)
	sh.run("release c k").fails(exitNo, `it is under a legal hold ("acme", "tax"); give the one to end with --name`)
	sh.run("release c").fails(exitNo, "no hold by filter without a name")
	sh.run("release c --name acne").fails(exitNo, `c has no hold named "acne"`)
	sh.run("release c --name tax", "").fails(exitUsage, "the key is empty")
	sh.run("release c --name tax --if-exists").fails(exitUsage, "KEY is missing")
	sh.run("release c k --name", "").fails(exitUsage, "the name of a hold is empty")
	sh.run("hold c k --name", strings.Repeat("n", 129)).fails(exitUsage, "use up to 128 bytes")
	sh.run("hold c k --reason", strings.Repeat("r", 1025)).fails(exitUsage, "up to 1024 bytes")
	sh.run("release c k --name acme").shows("held", "hold tax")
	sh.run("erase c k").says(exitNo, "keeps 1 record")
	sh.run("verify").shows()
	sh.run("release c --name tax").prints("c  released every hold named tax")
	sh.run("get c k").fails(exitNo, "no such record")
}

func TestHoldByFilter(t *testing.T) {
	sh, n := newShell(t)
	// The collection is too large for the command itself to rebuild.
	var rows strings.Builder
	for i := range 300 {
		fmt.Fprintf(&rows, `{"id":%d,"user":"bob"}`+"\n", i)
	}
	sh.reading(rows.String()).run("import c - --key id --ttl 1h").shows("300 written")
	sh.run(`put c z {"user":"ada"} --ttl 1h`).shows()
	sh.run("put d child v --parent c/z --ttl 1h").shows()
	sh.run(`hold c z --where {}`).fails(exitUsage, "takes COLL alone")
	sh.run(`hold c --where {"$nope":1}`).fails(exitUsage, "$nope")
	sh.run(`hold c --where {"user":"ada"} --name acme --reason order`).prints(`c  hold acme where {"user":"ada"}, set 2030-01-01T00:00:00.000Z: order`, "the filter matches 1 record now")
	sh.run(`hold none --where {"usr":"ada"}`).fails(exitNo, "there is no collection none")
	sh.run("collection set none").shows()
	sh.run(`hold none --where {"usr":"ada"} --json`).says(exitDone, "the filter matches 0 records now")
	sh.run(`put c later {"user":"ada"} --ttl 1s`).shows("held")
	n.Advance(time.Hour)
	sh.run("scan c --count").prints("2")
	sh.run("get d child").shows("held with its parent")
	sh.run("hold c --list").shows(`hold acme where {"user":"ada"}`, "later ", "  hold acme by filter")
	sh.run("hold c --list --json").shows(`{"name":"acme","reason":"order","set_at":"2030-01-01T00:00:00.000Z","set_by":null,"by_filter":true,"where":{"user":"ada"}}`)
	sh.run(`del c --where {"user":"ada"}`).says(exitNo, "keeps 2 records more")
	sh.run("verify").shows()

	// An import keeps the holds, on the keys.
	exported := sh.run("export c").stdout
	sh.reading(exported).run("import copy -").shows("2 written")
	sh.run("get copy z").shows("hold acme, imported, set 2030-01-01T00:00:00.000Z: order")
	sh.run("release copy --name acme --json").prints(`{"collection":"copy","released":"acme"}`)
	sh.run("scan copy --count").prints("0")

	sh.run("release c --name acme").shows()
	sh.run("get d child").fails(exitNo, "no such record")
	sh.run("collection drop c").shows("dropped")
}

func TestMinRetention(t *testing.T) {
	sh, n := newShell(t)
	sh.run("put c old v --ttl 1m").shows()
	sh.run("collection set c --min-retention 1d --max-ttl 1h").fails(exitUsage, "above its maximum TTL")
	sh.run("collection set c --min-retention 1d").shows("minimum retention  1d; records are retained until 2030-01-02T00:00:00.000Z")
	sh.run(`put c k {"n":1} --ttl 1s`).prints("c/k  revision 2  expires in 1d (2030-01-02T00:00:00.000Z), retained until 2030-01-02T00:00:00.000Z")
	sh.run("collection set c --min-retention none --json").shows(`"min_retention_ms":null,"retained_until":"2030-01-02T00:00:00.000Z"`)
	n.Advance(24*time.Hour - time.Millisecond)
	for _, line := range []string{"put c k v --ttl 1h", `patch c k {"n":2}`, "del c old", "take c k", "collection drop c"} {
		sh.run(line).fails(exitNo, "minimum retention lasts until 2030-01-02T00:00:00.000Z")
	}
	sh.run(`del c --where {"n":1} --dry-run`).says(exitDone, "1 record more, or a minimum retention does")
	sh.run("status --json").shows(`"kind":"retention","name":"c"`)
	sh.run("verify").shows()
	n.Advance(time.Millisecond)
	sh.run("scan c --count").prints("0")
	sh.run("collection drop c").shows("dropped")
}

func TestARestoreKeepsProtection(t *testing.T) {
	t.Parallel()
	from, file, dir := startShell(t, server.Ephemeral(t.TempDir())), filepath.Join(t.TempDir(), "backup"), filepath.Join(t.TempDir(), "data")
	for _, line := range []string{"put c k {}", "hold c k --name acme", `hold c --where {"n":1} --name tax`, "collection set r --min-retention 1d", "put r k v"} {
		from.run(line).shows()
	}
	from.run("backup", file).shows()
	restored := execute(t.Context(), t, nil, "restore", file, "--data", dir)
	restored.require(restored.status == exitDone, "success")
	sh := startShell(t, server.Ephemeral(dir))
	sh.run("del c k").fails(exitNo, `legal hold ("acme")`)
	sh.run(`put c later {"n":1}`).shows("held")
	sh.run("del r k").fails(exitNo, "minimum retention")
}

func TestAHoldSaysWhoSetIt(t *testing.T) {
	certs, config := filepath.Join(t.TempDir(), "certs"), server.Ephemeral(t.TempDir())
	execute(t.Context(), t, nil, "cert", certs).shows()
	config.Certs = certs
	sh := startShell(t, config)
	t.Setenv("LAPSE_CA", filepath.Join(certs, "ca.crt"))
	t.Setenv("LAPSE_TOKEN_FILE", filepath.Join(certs, "root.token"))
	sh.run("put c k {}").shows()
	sh.run("hold c k --json").shows(`"set_by":{"root":true}`)
	var token struct{ ID, Token string }
	must(0, json.Unmarshal([]byte(sh.run("token create counsel --role admin --json").stdout), &token))
	t.Setenv("LAPSE_TOKEN_FILE", "")
	t.Setenv("LAPSE_TOKEN", token.Token)
	sh.run("hold c --where {} --name acme").shows("by token " + token.ID + " (counsel)")
	sh.run("hold c --list").shows(" by root", " by token "+token.ID)
}

func TestFormat1RefusesNamedHoldsAndAMinimumRetention(t *testing.T) {
	t.Parallel()
	config := server.Ephemeral(t.TempDir())
	config.KeepFormat = true
	sh := startShell(t, config)
	sh.run("put c k v").shows()
	for _, line := range []string{
		"hold c k --name x", "hold c k --reason x", "hold c --where {}", "release c k --name x", "release c --name x", "collection set c --min-retention 1d",
	} {
		sh.run(line).fails(exitUsage, "needs format 2")
	}
	sh.run("hold c k").shows("held")
	sh.run("hold c --list").shows("held")
	sh.run("release c k").shows("never expires")
}

func TestAnInheritedHoldShowsItsMatter(t *testing.T) {
	sh, _ := newShell(t)
	sh.run("put orders 1 x")
	sh.run("put items 1 x --parent orders/1")
	sh.run("put notes 1 x --parent items/1")
	sh.run("hold orders 1 --name acme --reason private")
	if out := sh.run("get notes 1 --json").has(`"hold_inherited":true,"holds":[{"name":"acme","reason":""`).stdout; strings.Contains(out, "private") {
		t.Errorf("the reader of a descendant is shown the reason of a hold in another collection: %s", out)
	}
	if out := sh.run("export notes").has(`"hold_inherited":true`).stdout; strings.Contains(out, "acme") {
		t.Errorf("an export gives a record its ancestor's hold as its own: %s", out)
	}
}
