package fsm

import (
	"slices"

	"github.com/lapse/lapse/model/pb"
	"github.com/lapse/lapse/ttl"
)

// LatestEvents returns up to so many of a collection's events, newest first, without their bodies.
func (r *Reader) LatestEvents(collection string, most int) (events []Event, _ error) {
	start, err := r.view.FeedStart(collection)
	if err != nil {
		return nil, err
	}
	err = walkBack(r.view.snapshot, feedSpan(collection, start, r.Revision()), chunks(func(chunk *pb.Chunk) error {
		for _, e := range slices.Backward(chunk.Events) {
			if len(events) == most || e.Revision <= start {
				return errEnough
			}
			events = append(events, Event{Event: e, Time: ttl.Time(chunk.Time)})
		}
		return nil
	}))
	return events, err
}
