package state

import (
	"slices"

	"github.com/lapse/lapse/model/pb"
)

// QueueKind names one of a collection's three queues. A queue lists parents whose children in this collection have
// yet to be removed, rescued, or held or released. The value is part of the queue's keys.
type QueueKind byte

// These are the three queues.
const (
	CascadeQueue QueueKind = 'c'
	HoldQueue    QueueKind = 'h'
	RescueQueue  QueueKind = 'r'
)

// In returns the field of a collection's statistics that has the bounds of this queue.
func (kind QueueKind) In(stats *pb.CollectionStats) **pb.Queue {
	switch kind {
	case RescueQueue:
		return &stats.Rescues
	case HoldQueue:
		return &stats.Holds
	default:
		return &stats.Cascades
	}
}

// HasTasks reports whether a queue, which may be nil, is not empty.
func HasTasks(q *pb.Queue) bool { return q.GetFirst() < q.GetEnd() }

// CascadeReady reports whether a collection has orphans that may be removed now. Orphans wait while rescues are queued.
// Releasing a hold on one orphan queues a cascade for all its parent's children, and that would remove those which are
// still waiting to be rescued with the parent.
func CascadeReady(stats *pb.CollectionStats) bool {
	return HasTasks(stats.Cascades) && !HasTasks(stats.Rescues)
}

// statsWithDescendants returns the statistics of a collection, and of every collection in which its records can
// have descendants.
func (v *View) statsWithDescendants(collection string) (all []*pb.CollectionStats, _ error) {
	c := v.Catalog.ByName[collection]
	if c == nil {
		return nil, nil
	}
	for _, related := range v.Catalog.WithDescendants(c) {
		stats, err := v.LoadStats(related.Name)
		if err != nil {
			return nil, err
		}
		all = append(all, stats)
	}
	return all, nil
}

// queuedWithDescendants reports whether a queue has tasks in a collection, or in any collection in which its
// records can have descendants.
func (v *View) queuedWithDescendants(collection string, kind QueueKind) (bool, error) {
	all, err := v.statsWithDescendants(collection)
	return slices.ContainsFunc(all, func(stats *pb.CollectionStats) bool { return HasTasks(*kind.In(stats)) }), err
}

// PropagatingHolds reports whether a hold or a release has yet to be stored in some descendants of a
// collection's records.
func (v *View) PropagatingHolds(collection string) (bool, error) {
	return v.queuedWithDescendants(collection, HoldQueue)
}

// Rescuing reports whether children of a collection's rescued records are yet to be written again.
func (v *View) Rescuing(collection string) (bool, error) {
	return v.queuedWithDescendants(collection, RescueQueue)
}

// ChildrenNotRescued counts the records that could not be rescued when their parent was, since the
// collection was created. It counts them in a collection and in all in which its records can have
// descendants.
func (v *View) ChildrenNotRescued(collection string) (count uint64, _ error) {
	all, err := v.statsWithDescendants(collection)
	for _, stats := range all {
		count += stats.ChildrenNotRescued
	}
	return count, err
}
