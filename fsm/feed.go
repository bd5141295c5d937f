package fsm

import (
	"cmp"
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/lapse/lapse/model/errcode"
	"github.com/lapse/lapse/model/pb"
	"github.com/lapse/lapse/ttl"
)

// feedPageBytes bounds a FeedPage, give or take one event, unless its query has a bound.
const feedPageBytes = 256 << 10

// Event is a change, and the time at which it applied.
type Event struct {
	*pb.Event
	Time ttl.Time
	// Old and New are nil if there was no such body, or it was not kept or asked for.
	Old, New *pb.Body
	// Diff is the document.Diff of an update, if it was kept for a change stream.
	Diff []byte
}

// Bodies says whether events are read with their bodies.
type Bodies int

const (
	// KeptBodies reads those that the feed holds.
	KeptBodies Bodies = iota
	// RequiredBodies fails rather than give an event without.
	RequiredBodies
	// NoBodies reads none.
	NoBodies
)

// FeedQuery picks events of one collection.
type FeedQuery struct {
	Collection string
	// Causes are those wanted; all if empty.
	Causes []pb.Cause
	Bodies Bodies
	// ChangeStream is set by a MongoDB change stream, for which bodies are kept a little while after a drop.
	ChangeStream bool
	// PageBytes, if set, bounds a page, give or take one event.
	PageBytes int
}

// FeedPage is a run of one collection's events.
type FeedPage struct {
	Events []Event
	// Position is the revision up to which the feed has been read.
	Position uint64
	// Bytes is about the size of the events.
	Bytes int
}

// FeedStart returns the revision after which a collection's feed is whole.
func (v *View) FeedStart(collection string) (uint64, error) {
	if v.catalog.byName[collection].GetFeed() == pb.Feed_FEED_OFF {
		return 0, feedOff(collection, v.Format())
	}
	tally, err := loadTally(v.snapshot, v.meta, collection)
	return tally.FeedAfter, err
}

func feedOff(collection string, format uint32) error {
	mode := "auto"
	if format < 2 {
		mode = "keys"
	}
	return invalid("the feed of %s is off; turn it on with: lapse collection set COLL --feed %s", collection, mode)
}

// Feed returns the next events after a revision. A page may be empty before the feed's end.
func (v *View) Feed(q FeedQuery, after uint64) (FeedPage, error) {
	if err := v.checkFeed(q, after); err != nil {
		return FeedPage{}, err
	}
	hidden, err := v.hiddenImages(q)
	if err != nil {
		return FeedPage{}, err
	}
	page, skipped := FeedPage{Position: max(after, v.Revision())}, 0
	err = walk(v.snapshot, feedSpan(q.Collection, after, v.Revision()), chunks(func(chunk *pb.Chunk) error {
		events := chunkReader{view: v, query: q, chunk: chunk, hidden: hidden}
		for i, stored := range chunk.Events {
			if stored.Revision <= after {
				continue
			}
			size := len(stored.Key) + len(q.Collection) + 64
			if len(q.Causes) == 0 || slices.Contains(q.Causes, stored.Cause) {
				e, err := events.read(i)
				if err != nil && len(page.Events) > 0 {
					page.Position = stored.Revision - 1 // The next page has the error.
					return errEnough
				}
				if err != nil {
					return err
				}
				page.Events = append(page.Events, e)
				page.Bytes += size + len(e.Old.GetBytes()) + len(e.New.GetBytes()) + len(e.Diff) + proto.Size(e.Policy) + len(e.Ancestor.GetKey())
			} else {
				skipped += size
			}
			if page.Bytes >= cmp.Or(q.PageBytes, feedPageBytes) || page.Bytes+skipped >= feedPageBytes {
				page.Position = stored.Revision
				return errEnough
			}
		}
		return nil
	}))
	return page, err
}

func (v *View) checkFeed(q FeedQuery, after uint64) error {
	start, err := v.FeedStart(q.Collection)
	switch c := v.catalog.byName[q.Collection]; {
	case err != nil:
		return err
	case q.Bodies == RequiredBodies && c != nil && (!keepsImages(c, oldImages) || !keepsImages(c, newImages)):
		return invalid("the feed of %s keeps no values; to keep them from now on: lapse collection set COLL --feed values", q.Collection)
	case after < start:
		return errcode.New(errcode.Trimmed,
			"the feed of %s no longer holds every event after revision %d, only those after %d; "+
				"read the collection again, or watch from the oldest event kept", q.Collection, after, start)
	}
	return checkPosition(v.meta, after)
}

// chunkReader loads a chunk's bodies when they are first needed.
type chunkReader struct {
	view  *View
	query FeedQuery
	chunk *pb.Chunk
	// hidden is the revision up to which events are given without their bodies.
	hidden uint64
	bodies [len(imageKinds)]*pb.Bodies
}

func (r *chunkReader) read(i int) (Event, error) {
	e := Event{Event: r.chunk.Events[i], Time: ttl.Time(r.chunk.Time)}
	if r.query.Bodies == NoBodies || len(e.Key) == 0 {
		return e, nil
	}
	if e.Revision > r.hidden {
		if err := r.addImages(&e, i); err != nil {
			return e, err
		}
	}
	writes := e.Cause == pb.Cause_CAUSE_PUT || e.Cause == pb.Cause_CAUSE_TOUCHED
	if r.query.Bodies == RequiredBodies && (e.Existed && e.Old == nil || writes && e.New == nil) {
		return e, invalid("the feed of %s kept no values at revision %d; start after it, or do without requiring them", r.query.Collection, e.Revision)
	}
	return e, nil
}

// addImages gives e, which is the chunk's event at position i, the images that are stored for it.
func (r *chunkReader) addImages(e *Event, i int) error {
	for k, kind := range imageKinds {
		if r.bodies[k] == nil && kind.offsetAfter(r.chunk) > 0 {
			r.bodies[k] = &pb.Bodies{}
			if _, err := load(r.view.snapshot, bodyKey(kind, r.query.Collection, lastRevision(r.chunk)), r.bodies[k]); err != nil {
				return err
			}
		}
		if changes := r.bodies[k].GetChanges(); i < len(changes) {
			change := changes[i]
			if e.Old, e.New, e.Diff = cmp.Or(change.Old, e.Old), cmp.Or(change.New, e.New), change.Diff; change.Same {
				e.Old = e.New
			}
		}
	}
	return nil
}
