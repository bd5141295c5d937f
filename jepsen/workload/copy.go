package workload

import (
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/lapse/lapse/client"
	"github.com/lapse/lapse/jepsen/history"
)

// copiedCollections are the collections in which a copy is compared with the cluster.
var copiedCollections = []string{registerCollection, deadlineCollection, unsweptCollection, counterCollection, uniqueCollection}

// CheckCopy checks a cluster that has been restored or recovered from the one of the run. The copy must have the event
// of every revision that a client had seen by a time, and exactly the records that its events leave. CheckCopy adds any
// violation to v, and returns the number of events that it has compared. The Feed must have been finished.
func (f *Feed) CheckCopy(ctx context.Context, v *history.Verdict, copied *client.DB, since time.Time, ops []history.Op) (compared int, _ error) {
	var seen uint64
	for _, op := range ops {
		if op.Return.Before(since) {
			seen = max(seen, op.Answer.Revision)
		}
	}
	for _, name := range copiedCollections {
		c, stored := copied.Collection(name), map[string]uint64{}
		err := c.Pause(ctx)
		for record, scanErr := range c.Scan(ctx, client.IncludeExpired()) {
			err, stored[record.Key] = errors.Join(err, scanErr), record.Revision
		}
		events, readErr := readFeed(ctx, c)
		if err = errors.Join(err, readErr); err != nil {
			return compared, err
		}
		compared += compareCopy(v, name, f.events(name), events, stored, seen)
	}
	verification, err := copied.Verify(ctx)
	if err == nil && verification.Differs() {
		history.Fail(v, []event(nil), "lapse verify finds a fault in the copy: %+v", verification.Audits)
	}
	return compared, err
}

// compareCopy compares one collection. stored has the revision of each record of the copy, and seen is the revision up to
// which the two feeds must be equal.
func compareCopy(v *history.Verdict, collection string, original, copied []event, stored map[string]uint64, seen uint64) int {
	upToSeen := func(events []event) []event {
		return slices.DeleteFunc(slices.Clone(events), func(e event) bool { return e.Revision > seen })
	}
	want := upToSeen(original)
	compareTranscript(v, &transcript{watcher: "the copy of " + collection, events: upToSeen(copied)}, want)
	left := map[string]uint64{}
	for _, e := range copied {
		if left[e.Key] = e.Revision; removes(e) {
			delete(left, e.Key)
		}
	}
	if !maps.Equal(left, stored) {
		history.Fail(v, []event(nil), "the copy of %s has %d records, which are not the %d that its events leave", collection, len(stored), len(left))
	}
	return len(want)
}
