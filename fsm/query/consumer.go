package query

import (
	"cmp"
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/lapse/lapse/fsm/keys"
	"github.com/lapse/lapse/fsm/state"
	"github.com/lapse/lapse/fsm/storage"
	"github.com/lapse/lapse/model/pb"
	"github.com/lapse/lapse/ttl"
)

// Consumer describes a consumer of a feed, and how far behind it is.
type Consumer struct {
	Collection, Name string
	Position         uint64
	// Active is set while a holder has the lease. Lost is set if events after the position have been trimmed.
	Active, Lost bool
	// Lag counts the kept events after the position, and LagBytes is about their size. BehindSince is the time of
	// the first of them, or ttl.Never if there is none.
	Lag, LagBytes uint64
	BehindSince   ttl.Time
}

// Consumers describes the consumers of a collection, or of all collections if the name is empty. It leaves out actions.
func (r *Reader) Consumers(collection string) (all []Consumer, err error) {
	span := keys.SpaceSpan(keys.ConsumerSpace)
	if collection != "" {
		span = keys.PrefixSpan(keys.Consumer(collection, ""))
	}
	err = storage.Walk(r.view.Snapshot, span, storage.Decoding(func(key []byte, stored *pb.Consumer) error {
		if stored.Action != nil {
			return nil
		}
		c := Consumer{Position: stored.Position, Active: stored.Holder != nil && state.LeaseActive(stored, r.now), BehindSince: ttl.Never}
		c.Collection, c.Name = keys.ParseConsumer(key)
		err := measureLag(r.view, &c)
		all = append(all, c)
		return err
	}))
	slices.SortStableFunc(all, func(a, b Consumer) int { return cmp.Compare(a.Collection, b.Collection) })
	return all, err
}

func measureLag(v *state.View, c *Consumer) error {
	stats, err := v.LoadStats(c.Collection)
	if err != nil {
		return err
	}
	c.Lost = c.Position < stats.FeedAfter
	return storage.Walk(v.Snapshot, keys.FeedSpan(c.Collection, max(c.Position, stats.FeedAfter), v.Revision()), state.VisitChunks(func(next *pb.Chunk) error {
		read := slices.IndexFunc(next.Events, func(e *pb.Event) bool { return e.Revision > c.Position })
		c.Lag = stats.Events - next.Count + uint64(len(next.Events)-read)
		c.LagBytes, c.BehindSince = state.BytesAfter(stats, next)+uint64(proto.Size(next)), ttl.Time(next.Time)
		return storage.ErrStop
	}))
}
