package main

import (
	"context"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/lapse/lapse/client"
	"github.com/lapse/lapse/internal/base/certs"
	"github.com/lapse/lapse/internal/server"
	"github.com/lapse/lapse/testkit/testaws"
	"github.com/lapse/lapse/testkit/testcluster"
)

func TestMigrateRefusesBadUsageWithoutShowingAPassword(t *testing.T) {
	t.Parallel()
	sh := shell{t: t, address: silentAddress(t)}
	for line, message := range map[string]string{
		"migrate postgres://ada:s3cret@127.0.0.1:1/app":             "must start with mongodb://",
		"migrate mongodb://ada:s3cret@127.0.0.1:1":                  "must name one database",
		"migrate mongodb://ada:s3cret@127.0.0.1:1/app?tls=s3cret":   "connection string",
		"migrate mongodb://ada:s3cret@127.0.0.1:1/app":              "give --door HOST:PORT, the address of a member's --mongodb",
		"migrate redis://ada:s3cret@127.0.0.1:1":                    "the address of a member's --redis",
		"migrate redis://ada:s3cret/@127.0.0.1:1":                   "must be redis://",
		"migrate redis://127.0.0.1:1?password=s3cret":               "must be redis://",
		"migrate dynamodb://things?endpoint=ada:s3cret@127.0.0.1:1": "must be http://",
		"migrate redis://127.0.0.1:1 --exclude 1 --exclude=":        "cannot be empty",
		"migrate redis://127.0.0.1:1 --exclude 1,":                  "cannot be empty",
		"migrate redis://127.0.0.1:1 --into=":                       "cannot be empty",
		"migrate redis://127.0.0.1:1 --checkpoint=":                 "cannot be empty",
	} {
		o := sh.run(line).says(exitUsage, message)
		o.require(!strings.Contains(o.stdout+o.stderr, "s3cret"), "no password")
	}
}

func startSecured(t *testing.T) (*server.Server, *testcluster.Keys, *client.DB) {
	keys, config := must(testcluster.MakeKeys(filepath.Join(t.TempDir(), "certs"))), server.Ephemeral(t.TempDir())
	config.Certs, config.MongoDB, config.DynamoDB, config.Redis = keys.Dir, config.Listen, config.Listen, config.Listen
	s := must(server.Start(config))
	db := must(client.Dial(t.Context(), []string{s.Address}, keys.Options()...))
	t.Cleanup(func() { must(must(0, db.Close()), s.Close()) })
	return s, keys, db
}

func TestMigrateFollowsATableThatItMayOnlyRead(t *testing.T) {
	s, keys, db := startSecured(t)
	ctx, authority := t.Context(), filepath.Join(keys.Dir, certs.AuthorityFile)
	reader, _, err := db.CreateToken(ctx, client.Grant{Role: client.RoleRead, Collections: []string{"old"}})
	id, secret, _ := strings.Cut(must(reader, err), ":")
	for name, value := range map[string]string{"AWS_ACCESS_KEY_ID": id, "AWS_SECRET_ACCESS_KEY": secret, "AWS_SESSION_TOKEN": "", "AWS_CA_BUNDLE": authority} {
		t.Setenv(name, value)
	}
	sdk := testaws.New(testaws.Config{Addresses: []string{s.DynamoDBAddress}, TLS: keys.TLS, Token: keys.Root, Attempts: 3})
	defer sdk.Close()
	must(sdk.CreateTable(ctx, testaws.Table("old")))
	must(db.Collection("old").Put(ctx, "ada", bson.M{"id": "ada"}))

	// The command is told to stop as soon as it says that it follows, with one more change pending.
	running, stop := context.WithTimeout(ctx, time.Minute)
	defer stop()
	var stdout strings.Builder
	stderr := &lineWatcher{text: "the copy is complete", seen: func() {
		must(db.Collection("old").Put(ctx, "bob", bson.M{"id": "bob"}))
		stop()
	}}
	args := []string{
		"migrate", "dynamodb://old?region=eu-west-1&endpoint=https://" + s.DynamoDBAddress, "--follow", "--into", "new", "--addr", s.Address,
		"--door", s.DynamoDBAddress, "--checkpoint", filepath.Join(t.TempDir(), "progress.json"), "--token", keys.Root, "--ca", authority,
	}
	status := run(running, args, nil, &stdout, stderr)
	outcome{t, args, status, stdout.String(), stderr.String()}.says(exitDone, "applying the last changes").says(exitDone, "the source is Lapse").has("new: 1 record", "new: 2 the same")
	execute(ctx, t, strings.NewReader(""), args...).says(exitUsage, "can discard what was written to Lapse since").says(exitUsage, "To go ahead, give --yes")
}

// lineWatcher calls seen when a write holds some text.
type lineWatcher struct {
	strings.Builder
	text string
	seen func()
}

func (w *lineWatcher) Write(p []byte) (int, error) {
	if strings.Contains(string(p), w.text) {
		w.seen()
	}
	return w.Builder.Write(p)
}

func TestMigrateBetweenSecuredClustersWithATokenThatOnlyReads(t *testing.T) {
	t.Parallel()
	source, sourceKeys, from := startSecured(t)
	target, targetKeys, to := startSecured(t)
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	must(from.Collection("app.users").Put(ctx, "ada", bson.D{{Key: "_id", Value: "ada"}}))
	reader, _, err := from.CreateToken(ctx, client.Grant{Name: "migration", Role: client.RoleRead})
	_, secret, _ := strings.Cut(must(reader, err), ":")
	checkpoint := filepath.Join(t.TempDir(), "progress.json")
	migrate := func(token string, more ...string) outcome {
		o := shell{t: t, address: target.Address}.run("migrate", append(more,
			"mongodb://"+token+"@"+source.MongoDBAddress+"/app?tlsCAFile="+filepath.Join(sourceKeys.Dir, certs.AuthorityFile),
			"--door", target.MongoDBAddress, "--checkpoint", checkpoint, "--token", targetKeys.Root, "--ca", filepath.Join(targetKeys.Dir, certs.AuthorityFile))...)
		return o.require(!strings.Contains(o.stdout+o.stderr, secret), "no password")
	}

	migrate(reader+"wrong").says(exitUsage, "the source")
	migrate(reader, "--dry-run").says(exitDone, "the source is Lapse").has("app.users: 1 record, 18 B\nthis was a dry run; nothing was written\n")
	migrate(reader).says(exitDone, "comparing both sides").has("app.users: 1 the same\n", "Lapse has what the source's door shows.")
	if saved := string(must(os.ReadFile(checkpoint))); strings.Contains(saved, secret) || strings.Contains(saved, targetKeys.Root) {
		t.Errorf("the checkpoint holds a secret: %s", saved)
	}
	must(to.Collection("app.users").Delete(ctx, "ada"))
	migrate(reader).says(exitNo, "differ in app.users").says(exitNo, "Never use --recopy after the cutover: it discards").has("1 only in the source\n    \"ada\"\n")
	migrate(reader, "--json", "--recopy").says(exitDone, "dropping app.users").has(`{"event":"plan","collection":"app.users",`,
		`{"event":"progress","phase":"copying",`, `{"event":"comparison","collection":"app.users","same":1,`, `{"event":"end","ok":true,`)
}

func TestMigrateFromRedisOverTLS(t *testing.T) {
	t.Parallel()
	source, sourceKeys, from := startSecured(t)
	target, targetKeys, to := startSecured(t)
	must(from.Collection("redis.2").Put(t.Context(), "ada", []byte("session"), client.TTL(time.Hour)))
	reader, _, err := from.CreateToken(t.Context(), client.Grant{Role: client.RoleRead})
	_, secret, _ := strings.Cut(must(reader, err), ":")
	checkpoint := filepath.Join(t.TempDir(), "progress.json")
	migrate := func(token string, more ...string) outcome {
		o := shell{t: t, address: target.Address}.run("migrate", append(more,
			"rediss://"+token+"@"+source.RedisAddress+"?cacert="+filepath.Join(sourceKeys.Dir, certs.AuthorityFile),
			"--door", target.RedisAddress, "--checkpoint", checkpoint, "--token", targetKeys.Root, "--ca", filepath.Join(targetKeys.Dir, certs.AuthorityFile))...)
		return o.require(!strings.Contains(o.stdout+o.stderr, secret), "no password")
	}

	migrate(reader+"wrong").says(exitUsage, "WRONGPASS")
	migrate(reader, "--exclude", "redis.2").fails(exitUsage, `--exclude "redis.2" matches nothing, so nothing was copied; the names in the source are ["2"]`)
	migrate(reader).says(exitDone, "the source is Lapse").has("redis.2: 1 record, 7 B\n", "redis.2: 1 the same\n")
	if saved := string(must(os.ReadFile(checkpoint))); strings.Contains(saved, secret) || strings.Contains(saved, targetKeys.Root) {
		t.Errorf("the checkpoint holds a secret: %s", saved)
	}
	if count := must(to.Collection("redis.2").Count(t.Context())); count != 1 {
		t.Errorf("the target has %d records", count)
	}
}
