package client

import (
	"context"
	"time"

	"github.com/lapse/lapse/rpc/lapsev1"
)

// Trace is what became of a key. It has neither a Record nor a Removal if the
// key holds nothing and the feed has no event of it.
type Trace struct {
	// Record is live or, if Expired, waiting for the sweeper. It has no body.
	Record *Record
	// Removal is the event that removed it: its own, or the drop of its collection.
	Removal *Event
	// The feed holds every event after FeedAfterRevision, the oldest of them
	// from FeedSince. That is zero if it holds none.
	FeedAfterRevision uint64
	FeedSince         time.Time
	FeedOff           bool
	// FeedRedacted is set if there is neither a Record nor a Removal, and the feed has redacted events. Any of
	// those may have been of this key.
	FeedRedacted bool
	// With a Removal, Body says whether the record's body is gone from the disks. If Body is BodyPending, EraseBy is
	// the time by which the body should be gone. The key stays on the disks as long as the event does.
	Body    BodyErasure
	EraseBy time.Time
}

// Why says what became of a key. It may read the whole feed, so it is meant for an operator's
// occasional use, and not for a program to call on every request.
func (c *Collection) Why(ctx context.Context, key string) (Trace, error) {
	if err := checkName(c.name); err != nil {
		return Trace{}, err
	}
	resp, err := read(ctx, c.db, lapsev1.LapseServiceClient.Why, &lapsev1.WhyRequest{Collection: c.name, Key: []byte(key), Format: asBSON})
	trace := Trace{FeedAfterRevision: resp.GetFeedAfterRevision(), FeedSince: toTime(resp.GetFeedSince()), FeedOff: resp.GetFeedOff()}
	trace.FeedRedacted, trace.Body, trace.EraseBy = resp.GetFeedRedacted(), bodyErasures[resp.GetBodyErasure()], toTime(resp.GetEraseBy())
	if record := resp.GetRecord(); record != nil {
		trace.Record = new(newRecord(resp.Header, record))
	}
	if removal := resp.GetRemoval(); removal != nil {
		trace.Removal = new(newEvent(removal))
	}
	return trace, err
}
