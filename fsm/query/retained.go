package query

import (
	"encoding/binary"
	"fmt"
	"strings"

	"github.com/lapse/lapse/fsm/keys"
	"github.com/lapse/lapse/fsm/state"
	"github.com/lapse/lapse/fsm/storage"
	"github.com/lapse/lapse/model/document"
	"github.com/lapse/lapse/model/pb"
	"github.com/lapse/lapse/ttl"
)

// Retained lists the things in the state that keep keys or bodies stored, and so delay their erasure: feeds, the
// consumers that keep a feed beyond keep.Age, actions, paused sweeps, failed indexes, holds, minimum retentions and
// stored replies. summaries are those of all collections.
func (r *Reader) Retained(summaries []Summary, keep FeedRetention) ([]*pb.Retainer, error) {
	all, err := r.retainedByFeeds()
	if err != nil {
		return nil, err
	}
	byActions, err := r.retainedByActions(keep)
	if err != nil {
		return nil, err
	}
	all = append(all, byActions...)
	consumers, err := r.Consumers("")
	if err != nil {
		return nil, err
	}
	for _, c := range consumers {
		if c.BehindSince < r.now-ttl.Time(keep.Age.Milliseconds()) {
			all = append(all, newRetainer("consumer", c.Collection+"/"+c.Name, c.BehindSince, "keeps the feed beyond --feed-age, with %d events to read", c.Lag))
		}
	}
	for _, c := range summaries {
		if c.Paced && c.Backlog > 0 {
			all = append(all, newRetainer("pause", c.Settings.Name, c.BacklogSince, "a pause or a sweep rate keeps %d due records", c.Backlog))
		}
		for _, x := range c.Settings.Indexes {
			if x.State == pb.Index_STATE_FAILED && x.Problem != state.ErasedProblem {
				all = append(all, newRetainer("index", c.Settings.Name+"/"+x.Definition.Name, ttl.Never, "it has failed, and the reason names keys"))
			}
		}
		all = append(all, retainedByProtection(c)...)
	}
	if meta := r.view.Meta; meta.ReplyBodiesUntil > int64(r.now) || meta.Format < 2 && meta.IdRepliesUntil > meta.IdRepliesFrom {
		oldest, err := r.oldestReply()
		return append(all, newRetainer("replies", "", oldest, "replies that are kept for retries hold keys and bodies, for up to 15 minutes")), err
	}
	return all, nil
}

// retainedByProtection lists a collection's holds, each as COLLECTION/MATTER if it has a name, and its minimum
// retention.
func retainedByProtection(c Summary) (all []*pb.Retainer) {
	add := func(matter string, since int64, format string, args ...any) {
		all = append(all, newRetainer("hold", strings.TrimSuffix(c.Settings.Name+"/"+matter, "/"), ttl.Time(since), format, args...))
	}
	for _, h := range state.PolicyOf(c.Settings).GetFilterHolds() {
		add(h.Hold.Name, h.Hold.SetAt, "holds the records that match a filter")
	}
	for _, m := range c.Matters {
		add(m.Name, m.Since, "%s held by key", recordsAre(m.Records))
	}
	if len(all) == 0 && c.Held > 0 {
		add("", 0, "%s held", recordsAre(c.Held)) // These holds are inherited, or were set at format 1.
	}
	if c.RetainedUntil != 0 {
		all = append(all, newRetainer("retention", c.Settings.Name, ttl.Never, "a minimum retention keeps records until %s",
			c.RetainedUntil.Std().UTC().Format(document.TimeLayout)))
	}
	return all
}

func recordsAre(n uint64) string {
	if n == 1 {
		return "1 record is"
	}
	return fmt.Sprintf("%d records are", n)
}

func (r *Reader) retainedByFeeds() (all []*pb.Retainer, _ error) {
	err := storage.Walk(r.view.Snapshot, keys.SpaceSpan(keys.StatsSpace), storage.Decoding(func(key []byte, stats *pb.CollectionStats) error {
		name, what := string(key[1:]), "keys"
		if state.FeedBytes(stats) > stats.FeedEnd-stats.FeedStart {
			what = "keys and bodies"
		}
		return storage.Walk(r.view.Snapshot, keys.FeedSpan(name, stats.FeedAfter, r.Revision()), state.VisitChunks(func(oldest *pb.Chunk) error {
			all = append(all, newRetainer("feed", name, ttl.Time(state.WrittenAt(r.view.Meta, oldest)), "its events hold %s", what))
			return storage.ErrStop
		}))
	}))
	return all, err
}

// oldestReply returns the time of issue of the oldest request id that has a stored reply, or ttl.Never.
func (r *Reader) oldestReply() (ttl.Time, error) {
	oldest := ttl.Never
	err := storage.Walk(r.view.Snapshot, keys.SpaceSpan(keys.IDReplySpace).After(keys.IDReply(ttl.Time(r.view.Meta.IdRepliesFrom), nil)), func(key, _ []byte) error {
		oldest = ttl.Time(binary.BigEndian.Uint64(key[1:]))
		return storage.ErrStop
	})
	return oldest, err
}

// newRetainer describes one thing that keeps data. since is ttl.Never if it is not known.
func newRetainer(kind, name string, since ttl.Time, format string, args ...any) *pb.Retainer {
	if since == ttl.Never {
		since = 0
	}
	return &pb.Retainer{Kind: kind, Name: name, Since: int64(since), Description: fmt.Sprintf(format, args...)}
}
