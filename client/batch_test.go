package client_test

import (
	"errors"
	"strconv"
	"testing"
	"time"

	"github.com/lapse/lapse/client"
)

func TestBatchAppliesInOrderAcrossCollections(t *testing.T) {
	ctx, n, _ := start(t)
	records := must(n.DB.Batch().
		Check("c", "a", client.IfAbsent()).
		Put("c", "a", doc{"n": 1}).
		Increment("c", "a", "n", 2).
		Patch("c", "a", `{"m": 0}`).
		Touch("c", "a", client.TTL(time.Hour)).
		Take("c", "a").
		Delete("c", "a", client.MissingOK()).
		Add("log", "taken").
		Commit(ctx))
	var revisions []uint64
	var bodies []string
	for _, r := range records {
		revisions, bodies = append(revisions, r.Revision), append(bodies, string(r.Bytes()))
	}
	equal(t, revisions, []uint64{0, 1, 2, 3, 4, 5, 0, 6})
	equal(t, bodies, []string{"", "", `{"n":3}`, `{"n":3,"m":0}`, "", `{"n":3,"m":0}`, "", ""})
	equal(t, body(ctx, n.DB.Collection("log"), records[7].Key), "taken")
}

func TestFailedBatchNamesItsOperationAndChangesNothing(t *testing.T) {
	ctx, n, _ := start(t)
	begin := func() *client.Batch { return n.DB.Batch().Put("c", "a", make([]byte, 4<<20)) }
	for batch, kind := range map[*client.Batch]error{
		n.DB.Batch().Put("c", "a", "v").Take("d", "a"):                     client.ErrNotFound,
		n.DB.Batch().Put("c", "a", "v").Check("c", "a", client.IfAbsent()): client.ErrConditionFailed,
		n.DB.Batch().Put("c", "a", "v").Put("c", "b", "v", client.TTL(0)):  client.ErrInvalid,
		n.DB.Batch().Put("c", "a", "v").Put("c", "b", 7).Put("c", "c", 8):  client.ErrInvalid,
		begin().Put("c", "b", make([]byte, 4<<20)):                         client.ErrInvalid,
	} {
		_, err := batch.Commit(ctx)
		is(t, err, kind)
		if failed, ok := errors.AsType[*client.BatchError](err); !ok || failed.Operation != 1 {
			t.Errorf("%v does not blame operation 1", err)
		}
	}
	equal(t, must(n.DB.Collections(ctx)), nil)
}

func TestBatchHasOneToAThousandOperations(t *testing.T) {
	ctx, n, c := start(t)
	batch := n.DB.Batch()
	is(t, errOf(batch.Commit(ctx)), client.ErrInvalid)
	for i := range 1000 {
		batch.Put("c", strconv.Itoa(i), "v")
	}
	equal(t, len(must(batch.Commit(ctx))), 1000)
	is(t, errOf(batch.Put("c", "more", "v").Commit(ctx)), client.ErrInvalid)
	equal(t, must(c.Count(ctx)), 1000)
}

func TestEachCommitIsANewRequest(t *testing.T) {
	ctx, n, c := start(t)
	batch := n.DB.Batch().Increment("c", "a", "n", 1)
	must(batch.Commit(ctx))
	must(batch.Commit(ctx))
	equal(t, body(ctx, c, "a"), `{"n":2}`)
}
