package redis

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/lapse/lapse/fsm/query"
	"github.com/lapse/lapse/internal/base/wait"
	"github.com/lapse/lapse/model/errcode"
	"github.com/lapse/lapse/model/pb"
	"github.com/lapse/lapse/node"
	"github.com/lapse/lapse/rpc/redis/keyspace"
)

// feedLinger is how long the feedReader keeps reading after its last user has released it. A worker that calls BLPOP in
// a loop releases it for a moment between calls.
const feedLinger = 5 * time.Second

// feedReader reads the feeds of all the databases from this member's own copy, for as long as any client waits for their
// events. It publishes the keyspace notifications, and wakes blocked clients. It goes on from its position after a
// change of leader, so a subscriber that stays connected gets each notification exactly once.
type feedReader struct {
	*server
	// wanted is signalled, with wait.Nudge, when reading has to start.
	wanted chan struct{}

	mu    sync.Mutex
	users int
	// unusedSince is when a user last released the reader.
	unusedSince time.Time
	// reading is set from the first use until the reader has stopped. position is then the last revision handled.
	reading  bool
	position uint64
}

// use makes sure that the feeds are being read, starting no later than this member's current revision. Reading
// continues at least until release is called.
func (f *feedReader) use() (release func()) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.users++; !f.reading {
		_, f.position = f.Node.ClockAndRevision()
		f.reading = true
		wait.Nudge(f.wanted)
	}
	return func() {
		f.mu.Lock()
		defer f.mu.Unlock()
		f.users, f.unusedSince = f.users-1, time.Now()
	}
}

var errUnused = errors.New("nobody needs the feeds")

// advance records that the events up to a revision have been handled. It returns errUnused if the reader is to stop.
func (f *feedReader) advance(position uint64) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.position, f.reading = position, f.users > 0 || time.Since(f.unusedSince) < feedLinger; !f.reading {
		return errUnused
	}
	return nil
}

func (f *feedReader) run() {
	for {
		select {
		case <-f.Accepting.Done():
			return
		case <-f.wanted:
			f.readWhileUsed(f.Node.AsRoot(f.Accepting))
		}
	}
}

var databaseFeeds = query.FeedQuery{Bodies: query.NoBodies, Group: &query.FeedGroup{
	Prefix: keyspace.CollectionPrefix,
	Includes: func(name string, settings *pb.Collection) bool {
		_, isDatabase := keyspace.DatabaseOf(name)
		return isDatabase && settings.GetFeed() != pb.Feed_FEED_OFF
	},
}}

func (f *feedReader) readWhileUsed(ctx context.Context) {
	f.mu.Lock()
	position := f.position
	f.mu.Unlock()
	for {
		err := f.Node.Watch(ctx, node.Watch{FeedQuery: databaseFeeds, After: new(position)}, func(page query.FeedPage) error {
			if err := f.handle(ctx, page.Events); err != nil {
				return err
			}
			position = page.Position
			return f.advance(position)
		})
		if errcode.Is(err, errcode.Trimmed) {
			// The feed has dropped events that were not yet read. The only way to tell subscribers that they have
			// missed notifications is to close their connections.
			_, position = f.Node.ClockAndRevision()
			f.hub.Disconnect(notificationChannels)
		}
		if errors.Is(err, errUnused) || f.advance(position) != nil || !wait.For(ctx, pollEvery) {
			return
		}
	}
}

// handle wakes the blocked clients and publishes the notifications for events. If it fails, it has handled none of
// them.
func (f *feedReader) handle(ctx context.Context, events []query.Event) error {
	if len(events) == 0 {
		return nil
	}
	flags, err := f.notifyFlags(ctx, node.Stale)
	if err != nil {
		return err
	}
	for _, e := range events {
		db, _ := keyspace.DatabaseOf(e.Collection)
		key := keyspace.Key{Database: db, Name: string(e.Key)}
		if e.Cause == pb.Cause_CAUSE_PUT {
			f.blocked.wake(key)
		}
		if flags != "" && key.Name != "" {
			f.notify(flags, key, e)
		}
	}
	return nil
}
