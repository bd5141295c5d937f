package fsm

import (
	"cmp"
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/lapse/lapse/model/pb"
)

// chunkBodyBytes bounds the bodies of a chunk, give or take one event, since a
// watcher decodes a whole chunk for each page.
const chunkBodyBytes = feedPageBytes / 2

// announce gives an event the next revision. old and next may be nil.
func (t *txn) announce(c *pb.Collection, e *pb.Event, old, next *pb.Record) {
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

// endChunk makes the last event that the entry has so far given a feed the last of its chunk.
func (t *txn) endChunk(name string) {
	for i, e := range slices.Backward(t.events) {
		if e.collection == name {
			t.events[i].endsChunk = true
			return
		}
	}
}

// writeFeed writes the entry's events. Bodies lie apart from them, so that they
// can be skipped, and discarded, by themselves.
func (t *txn) writeFeed(b *batch) error {
	byCollection := map[string][]event{}
	for _, e := range t.events {
		if t.hasNoImageReader(e.collection) {
			e.oldImage, e.newImage = nil, nil
		}
		byCollection[e.collection] = append(byCollection[e.collection], e)
	}
	for name, events := range byCollection {
		tally, err := t.tally(name)
		if err != nil {
			return err
		}
		for len(events) > 0 {
			events = events[t.writeChunk(b, name, tally, events):]
		}
	}
	for name, tally := range t.tallies {
		// This discards the bodies of a dropped collection whose name a write has used again.
		if t.hasNoImageReader(name) && tally != nil {
			t.cutBodies(name, tally, t.meta.Revision, endOfFeed(tally))
		}
	}
	return nil
}

// writeChunk writes the first few of some events, and returns how many.
func (t *txn) writeChunk(b *batch, name string, tally *pb.Tally, events []event) int {
	chunk, sizes := &pb.Chunk{Time: t.eventTime}, [len(imageKinds)]int{}
	for _, e := range events {
		chunk.Events = append(chunk.Events, e.Event)
		for i, kind := range imageKinds {
			sizes[i] += proto.Size(*kind.of(&e))
		}
		if sizes[0]+sizes[1] >= chunkBodyBytes || e.endsChunk {
			break
		}
	}
	for i, kind := range imageKinds {
		if sizes[i] == 0 {
			continue
		}
		bodies := &pb.Bodies{}
		for j := range chunk.Events {
			bodies.Changes = append(bodies.Changes, cmp.Or(*kind.of(&events[j]), &pb.Change{}))
		}
		b.put(bodyKey(kind, name, lastRevision(chunk)), bodies)
		_, end := kind.offsets(tally)
		*end += uint64(sizes[i])
	}
	key := feedKey(name, lastRevision(chunk))
	tally.FeedEnd += uint64(len(key) + proto.Size(chunk))
	tally.Events += uint64(len(chunk.Events))
	chunk.End, chunk.BodiesEnd, chunk.NewBodiesEnd, chunk.Count = tally.FeedEnd, tally.BodiesEnd, tally.NewBodiesEnd, tally.Events
	b.put(key, chunk)
	return len(chunk.Events)
}

// endOfFeed returns a chunk without events that has the offsets of a feed's end.
func endOfFeed(tally *pb.Tally) *pb.Chunk {
	return &pb.Chunk{End: tally.FeedEnd, BodiesEnd: tally.BodiesEnd, NewBodiesEnd: tally.NewBodiesEnd}
}

func lastRevision(chunk *pb.Chunk) uint64 { return chunk.Events[len(chunk.Events)-1].Revision }

// feedBytes is the size of all that a feed holds.
func feedBytes(tally *pb.Tally) uint64 {
	return tally.FeedEnd - tally.FeedStart + tally.BodiesEnd - tally.BodiesStart + tally.NewBodiesEnd - tally.NewBodiesStart
}

// bytesAfter is the size of what a feed holds after one of its chunks.
func bytesAfter(tally *pb.Tally, chunk *pb.Chunk) uint64 {
	return tally.FeedEnd - chunk.End + tally.BodiesEnd - max(chunk.BodiesEnd, tally.BodiesStart) +
		tally.NewBodiesEnd - max(chunk.NewBodiesEnd, tally.NewBodiesStart)
}

// chunks adapts visit to a walk of a feed.
func chunks(visit func(*pb.Chunk) error) visitor {
	return func(_, value []byte) error {
		chunk := &pb.Chunk{}
		if err := proto.Unmarshal(value, chunk); err != nil {
			return err
		}
		return visit(chunk)
	}
}
