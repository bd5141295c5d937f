package apply

import (
	"cmp"
	"maps"
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/lapse/lapse/fsm/keyfilter"
	"github.com/lapse/lapse/fsm/keys"
	"github.com/lapse/lapse/fsm/state"
	"github.com/lapse/lapse/fsm/storage"
	"github.com/lapse/lapse/model/pb"
)

// chunkImageBytes bounds the images of one chunk, give or take one event, because a watcher decodes a whole chunk
// for each page. A chunk is the events of one log entry in one collection that are stored under one key.
const chunkImageBytes = state.FeedPageBytes / 2

// addEvent gives an event the next revision, and adds it to the collection's feed unless that is off. old and next
// are the record before and after the change, and either may be nil.
func (t *Txn) addEvent(c *pb.Collection, e *pb.Event, old, next *pb.StoredRecord) {
	t.meta.Revision++
	if e.Revision = t.meta.Revision; c.Feed == pb.Feed_FEED_OFF {
		return
	}
	pending := event{collection: c.Name, Event: e}
	if t.hasFormat(2) {
		describeForStreams(c, e, old, next)
		pending.oldImage, pending.newImage = imagesToKeep(c, e, old, next)
	} else if c.Feed == pb.Feed_FEED_VALUES {
		pending.oldImage = &pb.Change{New: bodyOf(next), Same: e.Cause == pb.Cause_CAUSE_TOUCHED}
		if !pending.oldImage.Same {
			pending.oldImage.Old = bodyOf(old)
		}
	}
	t.events = append(t.events, pending)
}

// endChunk makes the entry's later events in a feed start a new chunk.
func (t *Txn) endChunk(name string) {
	for i, e := range slices.Backward(t.events) {
		if e.collection == name {
			t.events[i].endsChunk = true
			return
		}
	}
}

// writeFeed adds the entry's events to a batch. Their images are stored under keys of their own, so that a reader
// can skip them, and so that they can be discarded without the events.
func (t *Txn) writeFeed(b *storage.Batch) error {
	byCollection := map[string][]event{}
	for _, e := range t.events {
		if t.hasNoImageReader(e.collection) {
			e.oldImage, e.newImage = nil, nil
		}
		byCollection[e.collection] = append(byCollection[e.collection], e)
	}
	for _, name := range slices.Sorted(maps.Keys(byCollection)) {
		events := byCollection[name]
		stats, err := t.loadStats(name)
		if err != nil {
			return err
		}
		oldEnd := stats.FeedEnd
		for len(events) > 0 {
			events = events[t.writeChunk(b, name, stats, events):]
		}
		if err := t.extendKeyFilters(b, name, stats, oldEnd); err != nil {
			return err
		}
	}
	for name, stats := range t.stats {
		// This discards the images of a dropped collection, if a write has created another of the same name.
		if t.hasNoImageReader(name) && stats != nil {
			t.cutAllImages(name, stats, t.meta.Revision, endOfFeed(stats))
		}
	}
	return nil
}

// writeChunk writes as many of the first events as fit in one chunk, and returns how many that is.
func (t *Txn) writeChunk(b *storage.Batch, name string, stats *pb.CollectionStats, events []event) int {
	chunk, sizes := &pb.Chunk{Time: t.eventTime}, [len(state.ImageKinds)]int{}
	for _, e := range events {
		chunk.Events = append(chunk.Events, e.Event)
		for i, kind := range state.ImageKinds {
			sizes[i] += proto.Size(*e.image(kind))
		}
		if sizes[0]+sizes[1] >= chunkImageBytes || e.endsChunk {
			break
		}
	}
	for i, kind := range state.ImageKinds {
		if sizes[i] == 0 {
			continue
		}
		bodies := &pb.Bodies{}
		for j := range chunk.Events {
			bodies.Changes = append(bodies.Changes, cmp.Or(*events[j].image(kind), &pb.Change{}))
		}
		b.Put(keys.Images(byte(kind), name, state.LastRevision(chunk)), bodies)
		_, end := kind.Offsets(stats)
		*end += uint64(sizes[i])
	}
	key := keys.Feed(name, state.LastRevision(chunk))
	stats.FeedEnd += uint64(len(key) + proto.Size(chunk))
	stats.Events += uint64(len(chunk.Events))
	chunk.End, chunk.BodiesEnd, chunk.NewBodiesEnd, chunk.Count = stats.FeedEnd, stats.BodiesEnd, stats.NewBodiesEnd, stats.Events
	b.Put(key, chunk)
	return len(chunk.Events)
}

// endOfFeed returns a chunk that has no events, and whose offsets are those of a feed's end.
func endOfFeed(stats *pb.CollectionStats) *pb.Chunk {
	return &pb.Chunk{End: stats.FeedEnd, BodiesEnd: stats.BodiesEnd, NewBodiesEnd: stats.NewBodiesEnd}
}

// trimFeed discards the oldest chunks of a feed. It does nothing if the command is out of date.
func (t *Txn) trimFeed(trim *pb.TrimFeed) error {
	name, chunk := trim.Collection, &pb.Chunk{}
	if stats, ok := t.stats[name]; ok && stats == nil {
		return nil
	}
	if found, err := storage.Load(t.db, keys.Feed(name, trim.Through), chunk); !found || err != nil {
		return err
	}
	stats, err := t.loadStats(name)
	if err != nil || trim.Through <= stats.FeedAfter {
		return err
	}
	// A consumer may have been created, or moved back, since the leader proposed the trim.
	if read, err := state.MinConsumerPosition(t.db, name, stats, t.consumers); err != nil || read < trim.Through && !trim.Forced {
		return err
	}
	t.cutFeed(name, stats, trim.Through, chunk)
	return t.forgetIfUnused(name, stats)
}

// forgetIfUnused deletes the statistics of a name that no longer has a collection, an event, a consumer, a
// maximum size, or a former name that an erase has to search.
func (t *Txn) forgetIfUnused(name string, stats *pb.CollectionStats) error {
	pending := slices.ContainsFunc(t.events, func(e event) bool { return e.collection == name })
	if t.Catalog.ByName[name] != nil || stats.FeedStart != stats.FeedEnd || stats.Consumers > 0 || stats.DroppedMaxBytes > 0 || pending {
		return nil
	}
	if inUse, err := t.formerNamesInUse(stats.FormerNames); len(inUse) > 0 || err != nil {
		return err
	}
	if stats.FeedAfter > t.meta.FeedFloor {
		t.meta.FeedFloor, t.meta.FeedFloorTime = stats.FeedAfter, stats.FeedAfterTime
	}
	t.stats[name] = nil
	return nil
}

// discardFeed discards all of a feed, including this entry's events.
func (t *Txn) discardFeed(name string, stats *pb.CollectionStats) {
	t.events = slices.DeleteFunc(t.events, func(e event) bool { return e.collection == name })
	t.cutFeed(name, stats, t.meta.Revision, endOfFeed(stats))
}

// discardAllImages discards all the images of a feed, including this entry's, and keeps the events.
func (t *Txn) discardAllImages(name string, stats *pb.CollectionStats) {
	for i, e := range t.events {
		if e.collection == name {
			t.events[i].oldImage, t.events[i].newImage = nil, nil
		}
	}
	t.cutAllImages(name, stats, t.meta.Revision, endOfFeed(stats))
}

// cutFeed discards a feed's chunks, images and filters up to the revision through. last is the last chunk to discard.
func (t *Txn) cutFeed(name string, stats *pb.CollectionStats, through uint64, last *pb.Chunk) {
	if t.cutAllImages(name, stats, through, last); last.End > stats.FeedStart {
		t.deletedSpans = append(t.deletedSpans, keys.FeedSpan(name, stats.FeedAfter, through))
		if t.hasFormat(2) {
			t.deletedSpans = append(t.deletedSpans, keys.KeyFilterSpan(name, stats.FeedAfter, through))
		}
		t.garbage.Bytes += last.End - stats.FeedStart
	}
	if stats.FeedAfter, stats.FeedStart = through, last.End; t.hasFormat(2) {
		stats.FeedAfterTime = cmp.Or(last.Time, t.meta.Clock)
	}
}

// cutAllImages calls cutImages for the old images and for the new ones.
func (t *Txn) cutAllImages(name string, stats *pb.CollectionStats, through uint64, last *pb.Chunk) {
	for _, kind := range state.ImageKinds {
		t.cutImages(kind, name, stats, through, kind.OffsetAfter(last))
	}
}

// cutImages discards the images of one kind in the chunks that end at or before the revision through. offset is
// where those images end.
func (t *Txn) cutImages(kind state.ImageKind, name string, stats *pb.CollectionStats, through, offset uint64) {
	if start, _ := kind.Offsets(stats); offset > *start {
		t.deletedSpans = append(t.deletedSpans, keys.Between(keys.Images(byte(kind), name, stats.FeedAfter+1), keys.Images(byte(kind), name, through+1)))
		t.garbage.Bytes += offset - *start
		if *start = offset; t.hasFormat(2) {
			stats.ImagesDiscardedAt = t.meta.Clock
		}
	}
}

const (
	// catchUpBytes bounds a new key filter: the filter covers at most the bytes that the current entry has added to the
	// feed, plus catchUpBytes. That is more than a segment, so that the filters catch up with a feed that was written at
	// format 1, or that an earlier entry skipped because of maxFilterWork.
	catchUpBytes = 2 * keyfilter.SegmentBytes
	// maxFilterWork bounds the work on key filters: once an entry's new filters cover this many bytes of chunks,
	// the entry builds no more.
	maxFilterWork = 1 << 20
)

// extendKeyFilters adds a key filter to a feed if keyfilter.IsDue says that it is time for one. oldEnd is where the
// feed ended before the entry. The filter is built from the chunks that earlier entries have stored. Those chunks
// are up to date, because a command that redacts chunks is alone in its entry. Feeds must be given in the same
// order on every member, since they share maxFilterWork.
func (t *Txn) extendKeyFilters(b *storage.Batch, feed string, stats *pb.CollectionStats, oldEnd uint64) error {
	if !t.hasFormat(2) || t.keyFilterBytes >= maxFilterWork || !keyfilter.IsDue(feed, oldEnd, stats.FeedEnd) {
		return nil
	}
	filter, err := keyfilter.BuildNext(t.db, feed, stats, t.meta.Revision, stats.FeedEnd-oldEnd+catchUpBytes)
	if filter != nil {
		b.Put(keys.KeyFilter(feed, filter.After), filter)
		t.keyFilterBytes += filter.Bytes
	}
	return err
}
