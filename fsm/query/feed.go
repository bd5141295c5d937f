package query

import (
	"bytes"
	"cmp"
	"context"
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/lapse/lapse/fsm/keys"
	"github.com/lapse/lapse/fsm/state"
	"github.com/lapse/lapse/fsm/storage"
	"github.com/lapse/lapse/model/errcode"
	"github.com/lapse/lapse/model/pb"
	"github.com/lapse/lapse/ttl"
)

// Event is a change, and the time at which it applied.
type Event struct {
	*pb.Event
	// Collection is the name of the event's feed. Only ReadFeed sets it.
	Collection string
	Time       ttl.Time
	// Old and New are the record's bodies before and after the change. Each is nil if there was no such body, or
	// if it was not kept or not asked for.
	Old, New *pb.Body
	// Diff is the document.Diff of an update, if it was kept for a change stream.
	Diff []byte
}

// Bodies says whether events are read with their bodies.
type Bodies int

const (
	// KeptBodies reads whichever bodies the feed has kept.
	KeptBodies Bodies = iota
	// RequiredBodies makes the read fail at an event whose bodies were not kept.
	RequiredBodies
	// NoBodies reads no bodies.
	NoBodies
)

// FeedQuery picks events of one collection.
type FeedQuery struct {
	Collection string
	// Group, if set, has the feeds to read. Collection is then used only to check the caller's access.
	Group *FeedGroup
	// Causes are the causes of the events wanted. If it is empty, all are wanted.
	Causes []pb.Cause
	// Prefix leaves out the events of keys that do not start with it. An event without a key is not left out.
	Prefix []byte
	Bodies Bodies
	// ChangeStream is set by a MongoDB change stream, for which bodies are kept a little while after a drop.
	ChangeStream bool
	// PageBytes, if set, bounds the size of a page, give or take one event.
	PageBytes int

	// deletesObjects is set by an action that deletes objects, which gets the keys and bodies that an erase has left for it.
	deletesObjects bool
}

func (q FeedQuery) wants(e *pb.Event) bool {
	return (len(q.Causes) == 0 || slices.Contains(q.Causes, e.Cause)) && (len(e.Key) == 0 || bytes.HasPrefix(e.Key, q.Prefix))
}

// FeedPage is consecutive events of one collection.
type FeedPage struct {
	Events []Event
	// Position is the revision up to which the feed has been read.
	Position uint64
	// Bytes is about the size of the events.
	Bytes int
}

// ReadFeed returns the next events after a revision. A page may be empty before the feed's end.
func ReadFeed(v *state.View, q FeedQuery, after uint64) (FeedPage, error) {
	if q.Group != nil {
		return readFeedGroup(v, q, after)
	}
	if err := checkFeed(v, q, after); err != nil {
		return FeedPage{}, err
	}
	hidden, err := hiddenImages(v, q)
	if err != nil {
		return FeedPage{}, err
	}
	page, skipped := FeedPage{Position: max(after, v.Revision())}, 0
	err = storage.Walk(v.Snapshot, keys.FeedSpan(q.Collection, after, v.Revision()), state.VisitChunks(func(chunk *pb.Chunk) error {
		events := chunkReader{view: v, query: q, chunk: chunk, hidden: hidden}
		for i, stored := range chunk.Events {
			if stored.Revision <= after {
				continue
			}
			// The 64 bytes are an allowance for the event's other fields.
			size := len(stored.Key) + len(q.Collection) + len(stored.Notifications) + 64
			for _, path := range stored.Fields {
				size += len(path)
			}
			if q.wants(stored) {
				e, err := events.read(i)
				if err != nil && len(page.Events) > 0 {
					page.Position = stored.Revision - 1 // The next page has the error.
					return storage.ErrStop
				}
				if err != nil {
					return err
				}
				page.Events = append(page.Events, e)
				page.Bytes += size + len(e.Old.GetBytes()) + len(e.New.GetBytes()) + len(e.Diff) + proto.Size(e.Policy) + len(e.Ancestor.GetKey())
			} else {
				skipped += size
			}
			if page.Bytes >= cmp.Or(q.PageBytes, state.FeedPageBytes) || page.Bytes+skipped >= state.FeedPageBytes {
				page.Position = stored.Revision
				return storage.ErrStop
			}
		}
		return nil
	}))
	return page, err
}

func checkFeed(v *state.View, q FeedQuery, after uint64) error {
	start, err := v.FeedStart(q.Collection)
	switch c := v.Catalog.ByName[q.Collection]; {
	case err != nil:
		return err
	case q.Bodies == RequiredBodies && c != nil && (!state.KeepsImages(c, state.OldImages) || !state.KeepsImages(c, state.NewImages)):
		return invalid("the feed of %s keeps no values; to keep them from now on: lapse collection set COLL --feed values", q.Collection)
	case after < start:
		return errcode.New(errcode.Trimmed,
			"the feed of %s no longer holds every event after revision %d, only those after %d; "+
				"read the collection again, or watch from the oldest event kept", q.Collection, after, start)
	}
	return state.CheckPosition(v.Meta, after)
}

// chunkReader reads the events of one chunk. It loads the chunk's images when they are first needed.
type chunkReader struct {
	view  *state.View
	query FeedQuery
	chunk *pb.Chunk
	// hidden is the revision up to which events are given without their bodies.
	hidden uint64
	bodies [len(state.ImageKinds)]*pb.Bodies
}

func (r *chunkReader) read(i int) (Event, error) {
	e := Event{Event: r.chunk.Events[i], Collection: r.query.Collection, Time: ttl.Time(r.chunk.Time)}
	if r.query.Bodies == NoBodies || len(e.Key) == 0 && (!e.AwaitsDeletion || !r.query.deletesObjects) {
		return e, nil
	}
	if e.Revision > r.hidden {
		if err := r.addImages(&e, i); err != nil {
			return e, err
		}
	}
	writes := e.Cause == pb.Cause_CAUSE_PUT || e.Cause == pb.Cause_CAUSE_TOUCHED || e.Cause == pb.Cause_CAUSE_UNSET
	if r.query.Bodies == RequiredBodies && (e.Existed && e.Old == nil || writes && e.New == nil) {
		return e, invalid("the feed of %s kept no values at revision %d; start after it, or do without requiring them", r.query.Collection, e.Revision)
	}
	return e, nil
}

// addImages gives e, which is the chunk's event at position i, the images that are stored for it.
func (r *chunkReader) addImages(e *Event, i int) error {
	for k, kind := range state.ImageKinds {
		if r.bodies[k] == nil && kind.OffsetAfter(r.chunk) > 0 {
			r.bodies[k] = &pb.Bodies{}
			if _, err := storage.Load(r.view.Snapshot, keys.Images(byte(kind), r.query.Collection, state.LastRevision(r.chunk)), r.bodies[k]); err != nil {
				return err
			}
		}
		if changes := r.bodies[k].GetChanges(); i < len(changes) {
			change := changes[i]
			if change.ErasedKey != nil {
				e.Key = change.ErasedKey
			}
			if e.Old, e.New, e.Diff = cmp.Or(change.Old, e.Old), cmp.Or(change.New, e.New), change.Diff; change.Same {
				e.Old = e.New
			}
		}
	}
	return nil
}

// EachEventWithImages visits every event of a feed for which an image is stored, even one that readers no longer get.
func EachEventWithImages(ctx context.Context, v *state.View, collection string, visit func(Event) error) error {
	stats, err := v.LoadStats(collection)
	if err != nil || !state.HasImages(stats) {
		return err
	}
	return storage.Walk(v.Snapshot, keys.FeedSpan(collection, stats.FeedAfter, v.Revision()), state.VisitChunks(func(chunk *pb.Chunk) error {
		return cmp.Or(visitEventsWithImages(v, collection, chunk, visit), ctx.Err())
	}))
}

// visitEventsWithImages is EachEventWithImages for one chunk.
func visitEventsWithImages(v *state.View, collection string, chunk *pb.Chunk, visit func(Event) error) error {
	events := chunkReader{view: v, query: FeedQuery{Collection: collection}, chunk: chunk}
	for i := range chunk.Events {
		e, err := events.read(i)
		if err == nil && (e.Old != nil || e.New != nil) {
			err = visit(e)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// hiddenImages returns the revision up to which a query gets no images. The images up to that revision belong to
// a dropped collection, and every consumer has read them.
func hiddenImages(v *state.View, q FeedQuery) (uint64, error) {
	if q.Bodies == NoBodies || q.ChangeStream {
		return 0, nil
	}
	stats, err := v.LoadStats(q.Collection)
	if err != nil {
		return 0, err
	}
	return state.DroppedAndRead(v.Snapshot, q.Collection, stats, nil)
}

// Events reads a page of a feed as ReadFeed does, and counts it as memory that the read holds.
func (r *Reader) Events(q FeedQuery, after uint64) (FeedPage, error) {
	page, err := ReadFeed(r.view, q, after)
	r.metered.kept += page.Bytes
	return page, err
}

// FeedStart returns the revision after which a collection's feed has every event.
func (r *Reader) FeedStart(collection string) (uint64, error) { return r.view.FeedStart(collection) }

// CheckPosition refuses, as trimmed, a revision that was lost in a restore or a recovery.
func (r *Reader) CheckPosition(revision uint64) error {
	return state.CheckPosition(r.view.Meta, revision)
}

// LatestEvents returns a collection's last atMost events, newest first, without their bodies.
func (r *Reader) LatestEvents(collection string, atMost int) (events []Event, _ error) {
	start, err := r.view.FeedStart(collection)
	if err != nil {
		return nil, err
	}
	err = storage.WalkBack(r.view.Snapshot, keys.FeedSpan(collection, start, r.Revision()), state.VisitChunks(func(chunk *pb.Chunk) error {
		for _, e := range slices.Backward(chunk.Events) {
			if len(events) == atMost || e.Revision <= start {
				return storage.ErrStop
			}
			events = append(events, Event{Event: e, Time: ttl.Time(chunk.Time)})
		}
		return nil
	}))
	return events, err
}
