package workload

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/lapse/lapse/client"
	"github.com/lapse/lapse/internal/base/wait"
	"github.com/lapse/lapse/jepsen/history"
)

var collections = []string{
	registerCollection, deadlineCollection, unsweptCollection, codeCollection, counterCollection, lockCollection,
	policyCollection, parentCollection, childCollection, bulkCollection, uniqueCollection, effectCollection,
	itemTable, itemCounterTable, documentCollection, documentCounters,
}

// endKey is written to each collection last of all. Its watchers end when they see that.
const endKey = "the end"

// event is what the checkers compare of a client.Event.
type event struct {
	Revision, CreatedRevision uint64
	Collection, Key           string
	Cause                     client.Cause
	Existed                   bool
	Time, ExpiresAt           time.Time
	// Old and New are the values of the bodies, if the feed keeps them.
	Old, New int64
}

func newEvent(e client.Event) event {
	var old, next body
	_, _ = e.Old.Decode(&old), e.New.Decode(&next) // A missing body leaves 0.
	return event{e.Revision, e.CreatedRevision, e.Collection, e.Key, e.Cause, e.Existed, e.Time, e.ExpiresAt, old.Value, next.Value}
}

func (e event) String() string {
	text := fmt.Sprintf("%s revision %d %s %s/%s existed=%v created=%d",
		history.Clock(millis(e.Time)), e.Revision, e.Cause, e.Collection, e.Key, e.Existed, e.CreatedRevision)
	if !e.ExpiresAt.IsZero() {
		text += " deadline=" + history.Clock(millis(e.ExpiresAt))
	}
	if e.Old != 0 || e.New != 0 {
		text += fmt.Sprintf(" old=%d new=%d", e.Old, e.New)
	}
	return text
}

// transcript is the events that one watcher has received.
type transcript struct {
	watcher string
	events  []event
	// err is why it stopped before the end.
	err error
}

// Feed is what watchers saw during a run, and what was there at its end.
type Feed struct {
	// OthersWrite is set if the run also writes to collections whose feeds are off. Their changes take revisions
	// and have no events, so a revision without an event is then no violation.
	OthersWrite bool
	// After is the cluster's revision before the run.
	After uint64
	// Early, Extras and Redis are nil unless those workloads have run. Their events take revisions too.
	Early  *Early
	Extras *Extras
	Redis  *Redis

	collections map[string]*collectionFeed
	moves       atomic.Int64
	watchers    sync.WaitGroup
	consumers   consumers
	// stream and changes are what the readers of DynamoDB's stream and of MongoDB's have received.
	stream, changes transcript
}

// collectionFeed is the part of a Feed for one collection.
type collectionFeed struct {
	// final is the whole feed, read at the end.
	final   transcript
	watched []*transcript
	// live is the revision of each record at the end.
	live map[string]uint64
}

// Watch starts two watchers on each collection. One leaves failover to the
// client, and the other moves from member to member. They end with ctx or Finish.
func (c *Clients) Watch(ctx context.Context) *Feed {
	f := &Feed{collections: map[string]*collectionFeed{}}
	for _, name := range collections {
		staying, moving := &transcript{watcher: "the watcher that resumes by itself"}, &transcript{watcher: "the watcher that moves between members"}
		f.collections[name] = &collectionFeed{watched: []*transcript{staying, moving}, live: map[string]uint64{}}
		f.watchers.Go(func() { staying.err = staying.follow(ctx, c.Any.DB.Collection(name)) })
		f.watchers.Go(func() { c.followMoving(ctx, moving, name, func() { f.moves.Add(1) }) })
	}
	f.stream.watcher = "the reader of the stream"
	f.watchers.Go(func() { f.stream.err = c.followStream(ctx, &f.stream) })
	f.changes.watcher = "the reader of the change stream"
	f.watchers.Go(func() { f.changes.err = c.driver.followChanges(ctx, &f.changes) })
	c.startConsumers(ctx, &f.consumers)
	return f
}

// followMoving follows a feed on each member in turn, and calls moved whenever it changes to the next.
func (c *Clients) followMoving(ctx context.Context, t *transcript, collection string, moved func(), options ...client.Option) {
	for i := 0; ctx.Err() == nil; i++ {
		visit, leave := context.WithTimeout(ctx, 700*time.Millisecond)
		t.err = t.follow(visit, c.Pinned[i%len(c.Pinned)].DB.Collection(collection), options...)
		if leave(); !errors.Is(t.err, context.DeadlineExceeded) {
			return
		}
		moved()
	}
}

// follow reads on from the last event received, or else from the oldest, up to that of endKey.
func (t *transcript) follow(ctx context.Context, c *client.Collection, options ...client.Option) error {
	start := client.Oldest()
	if len(t.events) > 0 {
		start = client.AfterRevision(t.events[len(t.events)-1].Revision)
	}
	for e, err := range c.Watch(ctx, append(options, start)...) {
		if err != nil {
			return err
		}
		if t.events = append(t.events, newEvent(e)); strings.HasSuffix(e.Key, endKey) {
			break
		}
	}
	return nil
}

// Finish waits for the last short TTL to pass, and writes endKey to each collection. It stores each collection's live
// records and whole feed in f, and waits for the watchers.
func (c *Clients) Finish(ctx context.Context, f *Feed) error {
	if f.Early != nil {
		if err := f.Early.finish(ctx); err != nil {
			return err
		}
	}
	if f.Redis != nil {
		if err := f.Redis.endSubscribers(ctx); err != nil {
			return err
		}
	}
	if err := c.quiesce(ctx); err != nil {
		return err
	}
	if f.Redis != nil {
		if err := f.Redis.readFeeds(ctx); err != nil {
			return err
		}
	}
	if f.Extras != nil {
		if err := f.Extras.finish(ctx); err != nil {
			return err
		}
	}
	if err := c.endStream(ctx); err != nil {
		return err
	}
	for _, name := range collections {
		// The consumers write to this collection until they see the endKey of uniqueCollection, which comes earlier in
		// the list.
		if name == effectCollection {
			f.consumers.running.Wait()
		}
		collection, of := c.Any.DB.Collection(name), f.collections[name]
		if _, err := collection.Put(ctx, endKey, body{}); err != nil {
			return err
		}
		for record, err := range collection.Scan(ctx) {
			if err != nil {
				return err
			}
			of.live[record.Key] = record.Revision
		}
		if err := of.final.follow(ctx, collection); err != nil {
			return err
		}
	}
	f.watchers.Wait()
	return nil
}

// readFeed returns the events that a collection's feed has now, from the oldest.
func readFeed(ctx context.Context, c *client.Collection) ([]event, error) {
	var t transcript
	err := t.follow(ctx, c, client.NoFollow())
	return t.events, err
}

// quiesce waits until nothing is due, or about to be.
func (c *Clients) quiesce(ctx context.Context) error {
	db := c.Any.DB
	if _, err := db.Collection(policyCollection).ClearRules(ctx); err != nil {
		return err
	}
	// This outlasts the longest short TTL, given by a clock that was ahead.
	wait.For(ctx, 3*time.Second)
	for sweeping := true; sweeping; wait.For(ctx, 20*time.Millisecond) {
		all, err := db.Collections(ctx)
		if err != nil {
			return err
		}
		sweeping = false
		for _, info := range all {
			if sweeping = sweeping || info.Backlog > 0; info.Paused {
				if err := db.Collection(info.Name).Resume(ctx); err != nil {
					return err
				}
			}
		}
	}
	return nil
}
