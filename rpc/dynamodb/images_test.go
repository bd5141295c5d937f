package dynamodb_test

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/dynamodb"
	"github.com/aws/aws-sdk-go-v2/service/dynamodb/types"

	"github.com/lapse/lapse/client"
	"github.com/lapse/lapse/internal/server"
	"github.com/lapse/lapse/testkit/testaws"
)

func (f *fixture) createWithView(c *testaws.Clients, view types.StreamViewType) {
	table := testaws.Table(*tab)
	table.StreamSpecification.StreamViewType = view
	need(c.CreateTable(f.ctx, table))(f.t)
}

func imageNames(old, next bool) string {
	return map[bool]string{true: "+old"}[old] + map[bool]string{true: "+new"}[next]
}

// expectStream checks the name of each record of tab's stream, with its images and whether it is an expiry.
func (f *fixture) expectStream(c *testaws.Clients, want string) {
	f.t.Helper()
	records, _, err := c.Drain(f.ctx, need(c.Oldest(f.ctx, *tab))(f.t))
	f.must(err)
	var got []string
	for _, r := range records {
		text := string(r.EventName) + imageNames(r.Dynamodb.OldImage != nil, r.Dynamodb.NewImage != nil)
		if r.UserIdentity != nil {
			text += "+service"
		}
		if got = append(got, text); len(r.Dynamodb.Keys) != 1 {
			f.t.Errorf("%s has the keys %v", text, r.Dynamodb.Keys)
		}
	}
	if strings.Join(got, " ") != want {
		f.t.Errorf("the stream has %q, want %q", got, want)
	}
}

// feedImages returns the cause of each event in tab's feed, with the images that are kept.
func (f *fixture) feedImages() string {
	var got []string
	for e, err := range f.db.Collection(*tab).Watch(f.ctx, client.Oldest(), client.NoFollow()) {
		f.must(err)
		got = append(got, string(e.Cause)+imageNames(e.Old.Exists(), e.New.Exists()))
	}
	return strings.Join(got, " ")
}

func TestTheFeedKeepsOnlyTheImagesOfTheViewType(t *testing.T) {
	t.Parallel()
	for view, want := range map[types.StreamViewType]struct{ stream, feed string }{
		types.StreamViewTypeKeysOnly:        {"INSERT MODIFY REMOVE", "put put put deleted"},
		types.StreamViewTypeNewImage:        {"INSERT+new MODIFY+new REMOVE", "put+new put+new put+new deleted"},
		types.StreamViewTypeOldImage:        {"INSERT MODIFY+old REMOVE+old", "put put+old put+old deleted+old"},
		types.StreamViewTypeNewAndOldImages: {"INSERT+new MODIFY+old+new REMOVE+old", "put+new put+old+new put+old+new deleted+old"},
	} {
		t.Run(string(view), func(t *testing.T) {
			f := start(t, year2030, nil)
			c := f.sdk(testaws.Config{})
			f.createWithView(c, view)
			for _, body := range []string{`{"id":"a","n":1}`, `{"n":1,"id":"a"}`, `{"id":"a","n":2}`} { // The second changes nothing.
				need(f.db.Collection(*tab).Put(f.ctx, "a", json.RawMessage(body)))(t)
			}
			need(c.DeleteItem(f.ctx, &dynamodb.DeleteItemInput{TableName: tab, Key: keyOf("a")}))(t)
			f.expectStream(c, want.stream)
			if got := f.feedImages(); got != want.feed {
				t.Errorf("the feed has %q, want %q", got, want.feed)
			}
		})
	}
}

func TestTheImagesOfADisabledStreamGoWhenItsTimeIsOver(t *testing.T) {
	t.Parallel()
	f, c := withTable(t, testaws.Config{}, func(config *server.Config) { config.Feed.Age = time.Second })
	table := f.db.Collection(*tab)
	// A consumer that never returns holds the events back, and must not hold the stream's images.
	f.must(table.Consume(f.ctx, "idle", nil, client.NoFollow()))
	need(c.UpdateItem(f.ctx, increment("a")))(t)
	need(c.UpdateTable(f.ctx, &dynamodb.UpdateTableInput{TableName: tab, StreamSpecification: &types.StreamSpecification{StreamEnabled: new(false)}}))(t)
	need(c.UpdateItem(f.ctx, increment("a")))(t)
	f.expectStream(c, "INSERT+new")
	if got, info := f.feedImages(), need(table.Info(f.ctx))(t); got != "put+new put" || info.NewImagesFor != client.ForDisabledDynamoDBStream {
		t.Errorf("the feed has %q, for %q", got, info.NewImagesFor.Names())
	}
	f.clock.Advance(2 * time.Second)
	f.until("the images are discarded", func() bool { return f.feedImages() == "put put" })
	f.expectStream(c, "")
}

func TestOnlyAChildOfAnExpiredParentIsRemovedByTheService(t *testing.T) {
	t.Parallel()
	f := start(t, year2030, nil)
	c, parents := f.sdk(testaws.Config{}), f.db.Collection("parents")
	f.createWithView(c, types.StreamViewTypeKeysOnly)
	for i, remove := range []func(){
		func() { f.clock.Advance(time.Second) },
		func() { need(parents.Delete(f.ctx, "p"))(t) },
		func() { need(parents.Drop(f.ctx))(t) },
	} {
		need(parents.Put(f.ctx, "p", "", client.TTL(time.Second)))(t)
		need(f.db.Collection(*tab).Put(f.ctx, "a", json.RawMessage(`{"id":"a"}`), client.Parent("parents", "p")))(t)
		remove()
		f.until("the child is removed", func() bool { return strings.Count(f.feedImages(), "cascade") > i })
	}
	f.expectStream(c, "INSERT REMOVE+service INSERT REMOVE INSERT REMOVE")
}

func TestAStreamOfFormat1GoesOnAfterTheUpgrade(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	run := func(keepFormat bool, test func(*fixture, *testaws.Clients)) {
		t.Run(fmt.Sprint("keep format ", keepFormat), func(t *testing.T) {
			f := start(t, year2030, nil, func(config *server.Config) { config.Dir, config.KeepFormat = dir, keepFormat })
			test(f, f.sdk(testaws.Config{}))
		})
	}
	run(true, func(f *fixture, c *testaws.Clients) {
		f.createWithView(c, types.StreamViewTypeOldImage)
		need(c.UpdateItem(f.ctx, increment("a")))(f.t)
		f.expectStream(c, "INSERT")
	})
	run(false, func(f *fixture, c *testaws.Clients) {
		table := f.db.Collection(*tab)
		need(c.UpdateItem(f.ctx, increment("a")))(f.t)
		if got := f.feedImages(); got != "put+new put+old+new" {
			f.t.Errorf("after the upgrade the feed has %q", got)
		}
		f.must(table.Configure(f.ctx, client.Feed(client.FeedAuto)))
		need(c.UpdateItem(f.ctx, increment("a")))(f.t)
		f.expectStream(c, "INSERT MODIFY+old MODIFY+old")
		got, info := f.feedImages(), need(table.Info(f.ctx))(f.t)
		if !strings.HasSuffix(got, " put+old put+old") || !slices.Equal(info.OldImagesFor.Names(), []string{"dynamodb_stream"}) || info.NewImagesFor != 0 {
			f.t.Errorf("with auto the feed has %q, and the collection is %+v", got, info)
		}
	})
}
