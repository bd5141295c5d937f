package fsm

import (
	"cmp"
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/lapse/lapse/model/pb"
	"github.com/lapse/lapse/ttl"
)

// Consumer describes a consumer.
type Consumer struct {
	Collection, Name string
	Position         uint64
	// Lost is set if events after the position are no longer kept.
	Active, Lost bool
	// Lag counts the kept events after the position. The first happened at BehindSince, or that is ttl.Never.
	Lag, LagBytes uint64
	BehindSince   ttl.Time
}

// Consumers describes the consumers of a collection or, given none, of all.
func (r *Reader) Consumers(collection string) (all []Consumer, err error) {
	keys := space(consumerSpace)
	if collection != "" {
		keys = startingWith(consumerKey(collection, ""))
	}
	err = walk(r.view.snapshot, keys, func(key, value []byte) error {
		stored := &pb.Consumer{}
		if err := proto.Unmarshal(value, stored); err != nil {
			return err
		}
		c := Consumer{Position: stored.Position, Active: stored.Holder != nil && leased(stored, r.now), BehindSince: ttl.Never}
		c.Collection, c.Name = parseConsumerKey(key)
		err := r.view.measureLag(&c)
		all = append(all, c)
		return err
	})
	slices.SortStableFunc(all, func(a, b Consumer) int { return cmp.Compare(a.Collection, b.Collection) })
	return all, err
}

func (v *View) measureLag(c *Consumer) error {
	tally, err := loadTally(v.snapshot, v.meta, c.Collection)
	if err != nil {
		return err
	}
	c.Lost = c.Position < tally.FeedAfter
	return walk(v.snapshot, feedSpan(c.Collection, max(c.Position, tally.FeedAfter), v.Revision()), chunks(func(next *pb.Chunk) error {
		read := slices.IndexFunc(next.Events, func(e *pb.Event) bool { return e.Revision > c.Position })
		c.Lag = tally.Events - next.Count + uint64(len(next.Events)-read)
		c.LagBytes, c.BehindSince = bytesAfter(tally, next)+uint64(proto.Size(next)), ttl.Time(next.Time)
		return errEnough
	}))
}
