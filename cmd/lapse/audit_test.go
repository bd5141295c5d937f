package main

import (
	"encoding/json"
	"fmt"
	"path/filepath"
	"strings"
	"testing"

	"github.com/lapse/lapse/internal/server"
	"github.com/lapse/lapse/rpc/jsonform"
)

// wantAudited requires the entries that a command line exports to have these actors, actions and collections.
func (s shell) wantAudited(line string, want ...string) {
	s.t.Helper()
	out := s.run(line + " --json")
	var got []string
	for text := range strings.Lines(out.stdout) {
		var e jsonform.AuditEntry
		must(0, json.Unmarshal([]byte(text), &e))
		got = append(got, strings.TrimSpace(fmt.Sprint(e.Actor, " ", e.Action, " ", e.Collection)))
	}
	out.require(strings.Join(got, "; ") == strings.Join(want, "; "), want).shows()
}

func TestAuditHasReasonsAndCountsAndNoData(t *testing.T) {
	sh, _ := newShell(t)
	sh.run("audit").shows("nothing has been recorded yet")
	sh.run("audit --json").prints()
	for _, line := range []string{
		`put users secret-key {"who":"secret-value"}`, `put users secret-held {"who":"secret-value"}`, "hold users secret-held --name case-1",
		`policy set users --idle 1h --when {"who":"secret-value"}`,
	} {
		sh.run(line).says(exitDone, "")
	}
	sh.run(`erase users --where {"who":"secret-value"} --reason`, "request 1\n\x1b[2J\tforged").says(exitNo, "keeps 1 record")
	sh.run("erase users secret-absent --reason again").shows()
	sh.run("erase users secret-absent --reason", strings.Repeat("x", 1025)).fails(exitUsage, "up to 1024 bytes")
	sh.run("collection drop users --yes").says(exitNo, "hold")
	backup := sh.run("backup -").stdout

	want := []string{"anonymous hold users", "anonymous policy-set users", "anonymous erase users", "anonymous erase users"}
	sh.wantAudited("audit", append(want, "anonymous backup")...)
	sh.wantAudited("audit --collection users --after 2", want[2:]...)
	sh.run("audit --json").shows(`{"sequence":4,"revision":5,"time":"2030-01-01T00:00:00.000Z","actor":"anonymous","action":"erase","collection":"users",`+
		`"name":"","reason":"again","detail":"by key","counts":{"records":0,"held":0,"redacted_events":0,"redacted_replies":0}}`, `"records":1,"held":1,"redacted_events":1,`)
	sh.run("audit").shows(`reason "request 1\n\x1b[2J\tforged"`, "1 record; 1 held", "complete since its first entry")
	for _, out := range []outcome{sh.run("audit"), sh.run("audit --json")} {
		out.require(!strings.Contains(out.stdout, "secret") && !strings.Contains(out.stdout, "\x1b"), "no key, value or escape")
	}
	sh.run("audit --collection /").fails(exitUsage, "cannot name a collection")
	sh.run("audit --collection=").fails(exitUsage, "--collection")

	config := server.Ephemeral(t.TempDir())
	execute(t.Context(), t, strings.NewReader(backup), "restore", "-", "--data", config.Dir).says(exitDone, "")
	restored := must(server.Start(config))
	t.Cleanup(func() { must(0, restored.Close()) })
	shell{t: t, address: restored.Address}.wantAudited("audit", append(want, "system restore")...)
}

func TestAuditNamesTheTokenAndIsOnlyForAdmins(t *testing.T) {
	t.Parallel()
	config := server.Ephemeral(t.TempDir())
	config.Certs = filepath.Join(t.TempDir(), "certs")
	offlineCommand(t, "cert", config.Certs).shows()
	s := must(server.Start(config))
	t.Cleanup(func() { must(0, s.Close()) })
	sh, ca := shell{t: t, address: s.Address}, " --ca "+filepath.Join(config.Certs, "ca.crt")
	root := ca + " --token-file " + filepath.Join(config.Certs, "root.token")
	create := func(words string) (flags, id string) {
		token := strings.TrimSpace(sh.run("token create " + words + root).stdout)
		id, _, _ = strings.Cut(token, ":")
		return ca + " --token " + token, id
	}
	owner, ownerID := create("root --role admin --collections c")
	operator, operatorID := create("ops --role admin")
	writer, _ := create("web --role write")
	sh.run("collection set c --default-ttl 1h" + owner).shows()
	sh.run("collection set d --default-ttl 1h" + root).shows()
	sh.run("collection set d --default-ttl 1h"+owner).says(exitUsage, "admin")
	sh.run("backup -"+owner).says(exitUsage, "admin")
	sh.run("backup -"+operator).says(exitDone, "")
	sh.run("token revoke " + operatorID + operator).shows()

	byOwner, byOperator := "token "+ownerID+" (root) collection-set c", "token "+operatorID+" (ops)"
	sh.wantAudited("audit --after 2"+root, "root token-create", byOwner, "root collection-set d", byOperator+" backup", byOperator+" token-revoke")
	sh.wantAudited("audit --collection c"+owner, byOwner)
	for _, line := range []string{"audit" + owner, "audit --collection d" + owner, "audit --collection c" + writer} {
		sh.run(line).fails(exitUsage, "admin")
	}
}

func TestEraseOfManyStepsHasTwoAuditEntriesWhoseCountsAddUp(t *testing.T) {
	sh, _ := newShell(t)
	const total = 5000
	var rows strings.Builder
	for i := range total {
		fmt.Fprintf(&rows, "{\"id\": \"k%d\"}\n", i)
	}
	sh.reading(rows.String()).run("import c - --key id").says(exitDone, "")
	sh.run("erase c --where {} --yes --json").shows(fmt.Sprintf(`"erased":%d,"held":0,"redacted_events":%[1]d,`, total))
	out := sh.run("audit --json")
	var sum jsonform.AuditCounts
	var unfinished []bool
	for text := range strings.Lines(out.stdout) {
		var e jsonform.AuditEntry
		must(0, json.Unmarshal([]byte(text), &e))
		sum.Records, sum.RedactedEvents = sum.Records+e.Counts.Records, sum.RedactedEvents+e.Counts.RedactedEvents
		unfinished = append(unfinished, e.Unfinished)
	}
	out.require(sum == jsonform.AuditCounts{Records: total, RedactedEvents: total} && fmt.Sprint(unfinished) == "[true false]", "a first and a last entry")
}
