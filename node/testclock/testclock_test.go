package testclock_test

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/dynamodb"
	"github.com/aws/aws-sdk-go-v2/service/dynamodb/types"
	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/lapse/lapse/client"
	"github.com/lapse/lapse/fsm/apply"
	"github.com/lapse/lapse/internal/offline"
	"github.com/lapse/lapse/internal/server"
	"github.com/lapse/lapse/testkit/testaws"
	"github.com/lapse/lapse/testkit/testcluster"
	"github.com/lapse/lapse/testkit/testmongo"
)

const year = 365 * 24 * time.Hour

func check(err error) {
	if err != nil {
		panic(err)
	}
}

func must[T any](value T, err error) T {
	check(err)
	return value
}

func equal[T comparable](t *testing.T, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("got %v, want %v", got, want)
	}
}

func refused(t *testing.T, err error, want string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), want) {
		t.Errorf("got the error %v, want one with %q", err, want)
	}
}

func configOf(dir string, testClock bool) server.Config {
	config := server.Ephemeral(dir)
	config.TestClock, config.Feed.Age = testClock, 10*year
	return config
}

type running struct {
	*server.Server
	db *client.DB
}

func start(t *testing.T, config server.Config, options ...client.DialOption) running {
	s := must(server.Start(config))
	r := running{s, must(client.Dial(t.Context(), []string{s.Address}, append(options, client.Timeout(time.Minute))...))}
	t.Cleanup(r.stop)
	return r
}

func (r running) stop() {
	_ = r.db.Close() // A test may have stopped it already.
	check(r.Close())
}

func startError(config server.Config) error {
	s, err := server.Start(config)
	if err == nil {
		return s.Close()
	}
	return err
}

func TestAdvanceGivesTheEventsThatRealTimeWould(t *testing.T) {
	t.Parallel()
	ctx, db := t.Context(), start(t, configOf(t.TempDir(), true)).db
	orders, items := db.Collection("orders"), db.Collection("items")
	check(orders.Configure(ctx, client.Notice(time.Hour)))
	must(orders.SetRule(ctx, client.Rule{Name: "ip", Unset: "ip", Lifetime: 30 * time.Minute}))
	began := must(orders.Put(ctx, "a", map[string]string{"ip": "::1"}, client.TTL(3*time.Hour))).AsOf
	must(items.Put(ctx, "b", "x", client.Parent("orders", "a")))
	history := func(c *client.Collection) (text string) {
		for e, err := range c.Watch(ctx, client.Oldest(), client.NoFollow(), client.Only(client.Unset, client.Expiring, client.Expired, client.Cascade)) {
			check(err)
			text += fmt.Sprintf("%s %v; ", e.Cause, e.Time.Sub(began))
		}
		return text
	}

	equal(t, must(db.AdvanceClock(ctx, 30*time.Minute-time.Millisecond)).Time, began.Add(30*time.Minute-time.Millisecond))
	equal(t, history(orders), "")
	must(db.AdvanceClock(ctx, time.Nanosecond))
	equal(t, history(orders), "unset 30m0s; ")
	equal(t, must(db.AdvanceClock(ctx, year)), client.Advanced{Time: began.Add(year + 30*time.Minute)})
	equal(t, history(orders), "unset 30m0s; expiring 2h0m0s; expired 3h0m0s; ")
	equal(t, history(items), "cascade 3h0m0s; ")

	status := must(db.Status(ctx))
	equal(t, status.TestClock, true)
	equal(t, fmt.Sprint(status.Warnings), "[]")
}

// The sweeper of a paused collection has no stops to make, so the clock jumps as it does beyond the limit on stops.
func TestJumpPastANoticeLosesNoEvent(t *testing.T) {
	t.Parallel()
	ctx, db := t.Context(), start(t, configOf(t.TempDir(), true)).db
	orders := db.Collection("orders")
	check(orders.Configure(ctx, client.Notice(time.Hour)))
	began := must(orders.Put(ctx, "a", "x", client.TTL(3*time.Hour))).AsOf
	check(orders.Pause(ctx))
	must(db.AdvanceClock(ctx, 5*time.Hour))
	check(orders.Resume(ctx))
	must(db.AdvanceClock(ctx, 0))
	history := ""
	for e, err := range orders.Watch(ctx, client.Oldest(), client.NoFollow(), client.Only(client.Expiring, client.Expired)) {
		check(err)
		history += fmt.Sprintf("%s %v; ", e.Cause, e.Time.Sub(began))
	}
	equal(t, history, "expiring 5h0m0s; expired 5h0m0s; ")
}

func TestAdvanceFollowsASweepRateAndReportsAPause(t *testing.T) {
	t.Parallel()
	ctx, db := t.Context(), start(t, configOf(t.TempDir(), true)).db
	check(db.Collection("slow").Configure(ctx, client.SweepRate(1)))
	check(testcluster.Load(ctx, db, 10, func(b *client.Batch, i int) {
		b.Put("slow", fmt.Sprint(i), "x", client.TTL(time.Minute)).Put("paused", fmt.Sprint(i), "x", client.TTL(time.Hour))
	}))
	check(db.Collection("paused").Pause(ctx))
	equal(t, must(db.AdvanceClock(ctx, time.Minute+3*time.Second)).Backlog, 6)
	equal(t, must(db.AdvanceClock(ctx, time.Minute)).Backlog, 0)
	equal(t, must(db.AdvanceClock(ctx, time.Hour)).Backlog, 10)
}

func TestTimeSurvivesARestartAndARepeatDoesNotMoveIt(t *testing.T) {
	t.Parallel()
	ctx, config := t.Context(), configOf(t.TempDir(), true)
	first := start(t, config)
	began := first.Node.Now().Std()
	must(first.Node.AdvanceClock(ctx, []byte("request-1"), year))
	first.stop()

	second := start(t, config)
	equal(t, second.Node.Now().Std(), began.Add(year))
	must(second.Node.AdvanceClock(ctx, []byte("request-1"), year))
	_, err := second.Node.AdvanceClock(ctx, []byte("request-1"), time.Hour)
	refused(t, err, "used for a different request")
	_, err = second.db.AdvanceClock(ctx, -time.Second)
	refused(t, err, "cannot go back")
	_, err = second.db.AdvanceClock(ctx, 290*year)
	refused(t, err, "cannot pass the year")
	equal(t, must(second.db.Status(ctx)).Time, began.Add(year))
}

func restore(t *testing.T, db *client.DB) (dir string) {
	var file bytes.Buffer
	must(db.Backup(t.Context(), &file, nil))
	dir = t.TempDir()
	must(offline.Restore(t.Context(), &file, dir, "dev", apply.Reseed{Now: time.Now()}, nil))
	return dir
}

func TestRealDataNeverGetsATestClock(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	s := start(t, configOf(dir, false))
	must(s.db.Collection("c").Put(t.Context(), "k", "v", client.TTL(time.Hour)))
	_, err := s.db.AdvanceClock(t.Context(), year)
	refused(t, err, "has a real clock")
	restored := restore(t, s.db)
	s.stop()
	for _, dir := range []string{dir, restored} {
		refused(t, startError(configOf(dir, true)), "was not created with --test-clock")
		must(start(t, configOf(dir, false)).db.Collection("c").Get(t.Context(), "k", nil))
	}
}

func TestTestDataNeverGetsARealClock(t *testing.T) {
	t.Parallel()
	ctx, dir := t.Context(), t.TempDir()
	s := start(t, configOf(dir, true))
	now := must(s.db.AdvanceClock(ctx, year)).Time
	must(s.db.Collection("c").Put(ctx, "k", "v", client.TTL(time.Hour)))

	joining := configOf(t.TempDir(), false)
	joining.Name, joining.Cluster.Join = "n2", []string{s.Node.GossipAddress()}
	joiner := must(server.Start(joining))
	<-joiner.Node.Failed()
	refused(t, joiner.Node.Err(), "no other node can join it")
	check(joiner.Close())
	equal(t, len(must(s.db.Status(ctx)).Members), 1)

	restored := restore(t, s.db)
	s.stop()
	_, err := offline.Examine(dir, "dev", nil)
	refused(t, err, "cannot become a cluster")
	for _, dir := range []string{dir, restored} {
		// Release 1.0.0 refuses any format but the first.
		var member struct{ Format int }
		check(json.Unmarshal(must(os.ReadFile(filepath.Join(dir, "member.json"))), &member))
		equal(t, member.Format >= 2, true)

		refused(t, startError(configOf(dir, false)), "has a test clock")
		config := configOf(dir, true)
		config.Name, config.Cluster.Voters = "n1", []string{"n1", "n2"}
		refused(t, startError(config), "is for a lone node")
		equal(t, must(start(t, configOf(dir, true)).db.Collection("c").Get(ctx, "k", nil)).AsOf, now)
	}
}

func TestClientsKeepWorkingAfterAYear(t *testing.T) {
	t.Parallel()
	ctx, keys, config := t.Context(), must(testcluster.MakeKeys(t.TempDir())), configOf(t.TempDir(), true)
	config.Certs, config.MongoDB, config.DynamoDB = keys.Dir, "127.0.0.1:0", "127.0.0.1:0"
	s := start(t, config, client.TLS(keys.TLS), client.Token(keys.Root))
	grant := func(ttl time.Duration) (string, *client.Collection) {
		token, _, err := s.db.CreateToken(ctx, client.Grant{Role: client.RoleAdmin, TTL: ttl})
		db := must(client.Dial(ctx, []string{s.Address}, client.TLS(keys.TLS), client.Token(must(token, err)), client.Timeout(time.Minute)))
		t.Cleanup(func() { check(db.Close()) })
		return token, db.Collection("c")
	}
	token, c := grant(0)
	_, brief := grant(time.Hour)
	id, secret, _ := strings.Cut(token, ":")
	driver := must(mongo.Connect(testmongo.Options([]string{s.MongoDBAddress}, func() bool { return false }).
		SetTLSConfig(keys.TLS).SetAuth(options.Credential{Username: id, Password: secret})))
	defer func() { check(driver.Disconnect(ctx)) }()
	sdk := testaws.New(testaws.Config{Addresses: []string{s.DynamoDBAddress}, TLS: keys.TLS, Token: token})
	defer sdk.Close()
	must(sdk.CreateTable(ctx, testaws.Table("table")))

	for round := range 2 {
		key := fmt.Sprint("k", round)
		must(c.Put(ctx, key, "v"))
		check(c.WithLock(ctx, "lock", 3*time.Second, func(context.Context, client.Lock) error { return nil }))
		handled := errors.New("handled")
		equal(t, errors.Is(c.Consume(ctx, "reader", func(context.Context, client.Event) error { return handled }), handled), true)
		equal(t, must(c.Erase(ctx, key)).Erased, 1)
		must(driver.Database("db").Collection("m").InsertOne(ctx, bson.M{"_id": key}))
		must(sdk.PutItem(ctx, &dynamodb.PutItemInput{TableName: new("table"), Item: map[string]types.AttributeValue{"id": testaws.S(key)}}))
		_, err := brief.Put(ctx, "brief", "v")
		equal(t, errors.Is(err, client.ErrUnauthenticated), round > 0)
		must(s.db.AdvanceClock(ctx, year))
	}
}
