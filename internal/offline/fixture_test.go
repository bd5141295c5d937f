package offline

import (
	"archive/zip"
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/xdg-go/scram"

	"github.com/lapse/lapse/client"
	"github.com/lapse/lapse/fsm/apply"
	"github.com/lapse/lapse/fsm/state"
	"github.com/lapse/lapse/internal/base/certs"
	"github.com/lapse/lapse/internal/server"
	"github.com/lapse/lapse/model/access"
	"github.com/lapse/lapse/model/pb"
	"github.com/lapse/lapse/testkit/testcluster"
)

// Each directory of testdata has a data directory and a backup that one format
// wrote, what a client read from them then, and the cluster key and tokens.
// Once a format is released, its fixtures are never written again: the next one
// gets a directory of its own.
var current = fmt.Sprint("testdata/format", pb.MaxFormat)

var update = flag.Bool("update", false, "write the fixtures of the current format again")

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// century keeps the fixtures' records and events from going.
const century = 36500 * 24 * time.Hour

func read(fixture, name string) []byte { return must(os.ReadFile(filepath.Join(fixture, name))) }

// member is one that runs with a fixture's cluster key.
type member struct {
	*server.Server
	key *access.Key
	// dial returns a client that holds a token.
	dial func(token string) *client.DB
}

// serve runs a member on a directory for the length of use, whose client holds the root token.
func serve(t *testing.T, dir, fixture string, use func(*client.DB, member)) {
	config := server.Ephemeral(dir)
	config.Feed.Age, config.Certs = century, t.TempDir()
	must(0, os.WriteFile(filepath.Join(config.Certs, certs.ClusterKeyFile), read(fixture, "key.txt"), 0o600))
	keys := must(testcluster.MakeKeys(config.Certs))
	m := member{Server: must(server.Start(config)), key: must(access.ParseKey(read(fixture, "key.txt")))}
	defer func() { must(0, m.Close()) }()
	m.dial = func(token string) *client.DB {
		db := must(client.Dial(t.Context(), []string{m.Address}, client.TLS(keys.TLS), client.Token(token), client.Timeout(time.Minute)))
		t.Cleanup(func() { must(0, db.Close()) })
		return db
	}
	use(m.dial(keys.Root), m)
}

func grant(t *testing.T, db *client.DB, name string) []byte {
	token, _, err := db.CreateToken(t.Context(), client.Grant{Name: name, Role: client.RoleRead, Collections: []string{"sess*"}, TTL: century})
	return []byte(must(token, err) + "\n")
}

// resume demands that a token is refused until the root token resumes it.
func (m member) resume(t *testing.T, root *client.DB, token string) {
	t.Helper()
	id, secret, _ := strings.Cut(token, ":")
	if _, err := m.Node.Authenticate(t.Context(), access.Bearer("Bearer "+token)); !errors.Is(err, state.ErrSuspendedToken) {
		t.Errorf("before it was resumed, the token gave %v", err)
	}
	if _, err := m.Node.Authenticate(t.Context(), access.Bearer("Bearer "+id+":x"+secret)); !errors.Is(err, state.ErrBadToken) {
		t.Errorf("a wrong secret gave %v", err)
	}
	must(0, root.ResumeToken(t.Context(), id))
}

// honours demands that a token allows what it did and no more, and that its secret can still be unsealed and proved by SCRAM.
func (m member) honours(t *testing.T, token string) {
	t.Helper()
	db := m.dial(token)
	must(db.Collection("sessions").Get(t.Context(), "ada", nil))
	_, getErr := db.Collection("carts").Get(t.Context(), "open", nil)
	if _, putErr := db.Collection("sessions").Put(t.Context(), "cy", "text"); !errors.Is(getErr, client.ErrForbidden) || !errors.Is(putErr, client.ErrForbidden) {
		t.Errorf("beyond its token, a get gave %v, and a put %v", getErr, putErr)
	}
	id, secret, _ := strings.Cut(token, ":")
	must(m.Node.Authenticate(t.Context(), access.Credential{ID: id, Proves: func(stored *pb.Token) bool {
		factors := scram.KeyFactors{Salt: string(stored.Scram.Salt), Iters: int(stored.Scram.Iterations)}
		verifier := must(must(scram.SHA256.NewClient(id, secret, "")).GetStoredCredentialsWithError(factors))
		return must(m.key.Unseal(stored)) == secret && bytes.Equal(verifier.StoredKey, stored.Scram.StoredKey) && bytes.Equal(verifier.ServerKey, stored.Scram.ServerKey)
	}}))
}

// fillState writes what the fixture holds in its state, and fillLog what only its log has.
func fillState(t *testing.T, db *client.DB) {
	ctx, sessions, carts := t.Context(), db.Collection("sessions"), db.Collection("carts")
	must(0, sessions.Configure(ctx, client.Feed(client.FeedValues)))
	must(sessions.CreateIndex(ctx, client.Index{Fields: []string{"user"}, Unique: true, Sparse: true}))
	must(sessions.Put(ctx, "ada", map[string]any{"user": "ada"}, client.TTL(century)))
	must(sessions.Put(ctx, "\xff\x00", []byte{0, 1, 0xfe}))
	must(sessions.Put(ctx, "gone", "deleted"))
	must(sessions.Delete(ctx, "gone"))
	must(sessions.Put(ctx, "brief", "expired", client.TTL(time.Millisecond)))
	for _, err := range sessions.Watch(ctx, client.AfterRevision(0), client.Only(client.Expired)) {
		must(0, err)
		break
	}
	must(carts.SetRule(ctx, client.Rule{Name: "unpaid", Field: "opened", After: century, When: `{"paid": false}`, KeepInvalid: true}))
	must(carts.Put(ctx, "open", map[string]any{"paid": false, "opened": time.Now()}, client.Parent("sessions", "ada")))
	must(carts.Put(ctx, "odd", map[string]any{"paid": false, "opened": "soon"}))
	must(carts.Put(ctx, "disputed", map[string]any{"paid": true}, client.TTL(time.Hour)))
	must(carts.Hold(ctx, "disputed"))
	must(0, sessions.Consume(ctx, "mailer", func(context.Context, client.Event) error { return nil }, client.NoFollow()))
	// Its collection has no events, so it sends nothing.
	secret, _, err := db.Collection("orders").CreateAction(ctx, client.Action{Name: "hook", Webhook: "http://127.0.0.1:1/expired", Only: []client.Cause{client.Expired}})
	must(secret, err)
}

func fillLog(t *testing.T, db *client.DB) {
	ctx, limits := t.Context(), db.Collection("limits")
	must(limits.SetRule(ctx, client.Rule{Idle: century}))
	must(db.Batch().Increment("limits", "ada", "n", 3).Put("sessions", "bob", "text", client.TTL(century)).Commit(ctx))
	must(db.Collection("carts").Patch(ctx, "open", map[string]any{"items": 2}))
	must(db.Collection("carts").CreateIndex(ctx, client.Index{Fields: []string{"paid", "opened"}}))
	must(db.Collection("carts").AwaitIndex(ctx, "paid,opened"))
	must(0, limits.Pause(ctx))
}

func at(t time.Time) string { return t.UTC().Format(time.RFC3339Nano) }

// contents names each field, so that one which a later release adds changes nothing.
func contents(t *testing.T, db *client.DB) string {
	ctx := t.Context()
	var out strings.Builder
	for _, info := range must(db.Collections(ctx)) {
		c := db.Collection(info.Name)
		fmt.Fprintf(&out, "collection %s: records %d, held %d, invalid %d, paused %t, feed %s\n", info.Name, info.Records, info.Held, info.Invalid, info.Paused, info.Feed)
		policy, _, err := c.Policy(ctx)
		for _, r := range must(policy, err).Rules {
			fmt.Fprintf(&out, "  rule %s: field %q, after %v, idle %v, when %s\n", r.Name, r.Field, r.After, r.Idle, must(json.Marshal(r.When)))
		}
		for _, index := range must(c.Indexes(ctx)) {
			fmt.Fprintf(&out, "  index %s: %v, unique %t, sparse %t, %s\n", index.Name, index.Fields, index.Unique, index.Sparse, index.State)
		}
		for _, consumer := range must(c.Consumers(ctx)) {
			fmt.Fprintf(&out, "  consumer %s: position %d, lag %d\n", consumer.Name, consumer.Position, consumer.Lag)
		}
		for r, err := range c.Scan(ctx) {
			must(0, err)
			fmt.Fprintf(&out, "  record %q: %q, revisions %d to %d, created %s, expires %s, parent %v, held %t\n",
				r.Key, r.Bytes(), r.CreatedRevision, r.Revision, at(r.CreatedAt), at(r.ExpiresAt), r.Parent, r.Held)
		}
		for e, err := range c.Watch(ctx, client.AfterRevision(0), client.NoFollow()) {
			must(0, err)
			fmt.Fprintf(&out, "  event %d: %s %q at %s, from %q to %q\n", e.Revision, e.Cause, e.Key, at(e.Time), e.Old.Bytes(), e.New.Bytes())
		}
	}
	for _, a := range must(db.Actions(ctx)) {
		fmt.Fprintf(&out, "action %s of %s: %s for %v, created %s\n", a.Name, a.Collection, a.Webhook, a.Only, at(a.CreatedAt))
	}
	for _, token := range must(db.Tokens(ctx)) {
		fmt.Fprintf(&out, "token %s: %q, %s on %v, created %s, expires %s\n", token.ID, token.Name, token.Role, token.Collections, at(token.CreatedAt), at(token.ExpiresAt))
	}
	describeFormat2(t, &out, db)
	return out.String()
}

func writeFixtures(t *testing.T) {
	dir := t.TempDir()
	must(0, os.MkdirAll(current, 0o755))
	must(0, os.WriteFile(filepath.Join(current, "key.txt"), access.NewKeyText(), 0o644))
	var tokens []byte
	serve(t, dir, current, func(db *client.DB, _ member) {
		fillState(t, db)
		fillFormat2(t, db, "-in-state")
		tokens = grant(t, db, "in the state")
	})
	serve(t, dir, current, func(db *client.DB, _ member) {
		fillFormat2(t, db, "-in-log")
		fillLog(t, db)
		tokens = append(tokens, grant(t, db, "in the log")...)
		var backup, packed bytes.Buffer
		must(db.Backup(t.Context(), &backup, nil))
		// Copied under the idle member, the directory is as a crash would leave it.
		archive := zip.NewWriter(&packed)
		must(0, archive.AddFS(os.DirFS(dir)))
		must(0, archive.Close())
		for name, data := range map[string][]byte{
			"backup.lapse": backup.Bytes(), "data.zip": packed.Bytes(), "contents.txt": []byte(contents(t, db)), "tokens.txt": tokens,
		} {
			must(0, os.WriteFile(filepath.Join(current, name), data, 0o644))
		}
	})
}

func unpackFixture(t *testing.T, fixture string) (dir string) {
	archive := must(zip.OpenReader(filepath.Join(fixture, "data.zip")))
	defer func() { must(0, archive.Close()) }()
	dir = t.TempDir()
	must(0, os.CopyFS(dir, archive))
	return dir
}

// holdsTheFixture serves a directory, and demands all that a fixture held, in a sound state.
// reseeded says that it has been restored or recovered, which suspends its tokens and pauses its actions.
func holdsTheFixture(t *testing.T, dir, fixture string, reseeded bool) (cluster string) {
	t.Helper()
	serve(t, dir, fixture, func(db *client.DB, m member) {
		for token := range strings.FieldsSeq(string(read(fixture, "tokens.txt"))) {
			if reseeded {
				m.resume(t, db, token)
			}
			m.honours(t, token)
		}
		if got, want := contents(t, db), string(read(fixture, "contents.txt")); got != want {
			t.Errorf("it holds:\n%s\nand %s held:\n%s", got, fixture, want)
		}
		for _, a := range must(db.Actions(t.Context())) {
			if want := map[bool]client.ActionState{false: client.ActionRunning, true: client.ActionPaused}[reseeded]; a.State != want {
				t.Errorf("the action %s is %s, want %s: %s", a.Name, a.State, want, a.LastError)
			}
		}
		if v := must(db.Verify(t.Context())); v.Differs() || !v.Complete() {
			t.Errorf("verify found %+v", v)
		}
		status := must(db.Status(t.Context()))
		if cluster = status.ClusterID; status.Format != pb.MaxFormat {
			t.Errorf("it serves at format %d", status.Format)
		}
	})
	return cluster
}

func TestFixturesOfEveryFormatOpenWhole(t *testing.T) {
	if *update {
		writeFixtures(t)
	}
	fixtures := must(filepath.Glob("testdata/format*"))
	if len(fixtures) < pb.MaxFormat {
		t.Fatalf("the format is %d, and there are only the fixtures %v", pb.MaxFormat, fixtures)
	}
	for _, fixture := range fixtures {
		holdsTheFixture(t, unpackFixture(t, fixture), fixture, false)
		dir, file := t.TempDir(), read(fixture, "backup.lapse")
		must(Restore(t.Context(), bytes.NewReader(file), dir, "test", apply.Reseed{Now: time.Now()}, nil))
		holdsTheFixture(t, dir, fixture, true)
	}
}
