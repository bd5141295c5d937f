package rpc_test

import (
	"io"
	"testing"

	"github.com/lapse/lapse/model/pb"
	"github.com/lapse/lapse/rpc/lapsev1"
)

// Watch converts between the two by number.
func TestStoredAndPublicCausesAgree(t *testing.T) {
	t.Parallel()
	equal(t, pb.Cause_name, lapsev1.Cause_name)
}

func TestWatchGivesPositionsToResumeFrom(t *testing.T) {
	ctx, d := open(t)
	must(d.Put(ctx, message[lapsev1.PutRequest](putA)))
	stream := must(d.Watch(ctx, message[lapsev1.WatchRequest](`{"collection": "c", "causes": ["CAUSE_DELETED"]}`)))
	first := must(stream.Recv())
	equal(t, []any{first.Position, len(first.Events)}, []any{uint64(1), 0})

	// An event that was not asked for still moves the position.
	must(d.Put(ctx, message[lapsev1.PutRequest](putA)))
	for page := first; page.Position < 2; {
		page = must(stream.Recv())
		equal(t, len(page.Events), 0)
	}

	stream = must(d.Watch(ctx, message[lapsev1.WatchRequest](`{"collection": "c", "after_revision": 1, "no_follow": true}`)))
	must(stream.Recv())
	events := must(stream.Recv()).Events
	equal(t, []any{len(events), events[0].Revision, events[0].Cause, events[0].Existed}, []any{1, uint64(2), lapsev1.Cause_CAUSE_PUT, true})
	equal(t, errOf(stream.Recv()), io.EOF)
}
