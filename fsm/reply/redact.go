package reply

import (
	"cmp"

	"google.golang.org/protobuf/proto"

	"github.com/lapse/lapse/fsm/keys"
	"github.com/lapse/lapse/model/errcode"
	"github.com/lapse/lapse/model/limit"
	"github.com/lapse/lapse/model/pb"
	"github.com/lapse/lapse/ttl"
)

// A redacted reply keeps its key, so that its command is still not applied twice. A retry is told that the command
// was applied, and that the reply is gone. A redacted base is left empty rather than deleted, because a reply may
// have been stored against it since the erase searched the replies.
const (
	// erasedText replaces the text of a stored error, whose code stays.
	erasedText = "the details have been removed by an erase"
	// erasedFormat1Reply replaces a door's reply that format 1 has stored. No real reply of a door has this
	// value.
	erasedFormat1Reply = "\x00erased"
)

// ErrErased is what the retry of a write gets if an erase has redacted its reply.
var ErrErased = errcode.ReplyLost("the write was applied, and its reply has been erased, together with a record that it was about")

// Redact redacts one stored reply or base, and reports whether it found it. The reply may have been evicted or
// replaced since the erase searched the replies.
func (t *Txn) Redact(reply *pb.Redact_Reply) (found bool, _ error) {
	key := reply.Key
	old, err := t.get(key)
	if old == nil || err != nil {
		return false, err
	}
	switch {
	case keys.IsIDReply(key):
		return true, t.redactByID(key, old, reply.TextsOnly)
	case key[0] == keys.DoorReplySpace:
		stored := &pb.StoredDoorReply{}
		err = proto.Unmarshal(old, stored)
		err = cmp.Or(err, t.setMessage(key, old, &pb.StoredDoorReply{Sequence: stored.Sequence, Erased: true}))
	case key[0] == keys.Format1DoorReplySpace:
		t.setReply(key, old, []byte(erasedFormat1Reply))
	case isBaseKey(key):
		t.setReply(key, old, []byte{})
	}
	*t.work += len(old)
	return true, err
}

func (t *Txn) redactByID(key, old []byte, textsOnly bool) error {
	stored := &pb.StoredReply{}
	if err := proto.Unmarshal(old, stored); err != nil || stored.Erased {
		return err
	}
	// The size of the whole reply is not counted, because releases word its texts differently.
	for _, r := range stored.Result.GetRecords() {
		*t.work += len(r.Key) + len(r.Body) + smallOperationBytes
	}
	if textsOnly || stored.Result.GetFailure() != nil {
		editTexts(stored.Result, func(string) string { return erasedText })
	} else {
		stored = &pb.StoredReply{Fingerprint: stored.Fingerprint, Packed: true, Erased: true}
	}
	return t.setMessage(key, old, stored)
}

// These are the longest times, in milliseconds, from the storing of a reply to its eviction, while there is a leader.
// evictionDelay allows for the leader's tick on an idle cluster. retryWindow counts twice, because an id's time of
// issue may be that far ahead of the clock, and its reply is kept for that long after the time of issue.
const (
	evictionDelay   = 10_000
	maxIDReplyAge   = 2*retryWindow + evictionInterval + evictionDelay
	maxDoorReplyAge = int64(limit.DoorReplyWindow/1e6) + doorPeriod + evictionDelay
)

// noteBodiesKeptUntil records that a reply which may hold a body has been stored, and will be evicted by a time.
func (t *Txn) noteBodiesKeptUntil(until int64) {
	t.meta.ReplyBodiesUntil = max(t.meta.ReplyBodiesUntil, until)
}

// BodiesEvictedBy returns a time by which no stored reply holds the body of a record that was removed at a time.
func BodiesEvictedBy(meta *pb.Meta, removed ttl.Time) ttl.Time {
	latest := removed + ttl.Time(max(maxIDReplyAge, maxDoorReplyAge))
	if meta.Format < 2 {
		return latest
	}
	return max(removed, min(latest, ttl.Time(meta.ReplyBodiesUntil)))
}
