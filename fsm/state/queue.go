package state

import (
	"slices"

	"github.com/lapse/lapse/model/pb"
)

// QueueKind names one of a collection's queues.
type QueueKind byte

const (
	CascadeQueue QueueKind = 'c'
	HoldQueue    QueueKind = 'h'
	RescueQueue  QueueKind = 'r'
)

func (kind QueueKind) In(stats *pb.Tally) **pb.Queue {
	switch kind {
	case RescueQueue:
		return &stats.Rescues
	case HoldQueue:
		return &stats.Holds
	default:
		return &stats.Cascades
	}
}

func HasTasks(q *pb.Queue) bool { return q.GetFirst() < q.GetEnd() }

// CascadeReady reports whether a collection has orphans to remove now. Rescues go
// first: a release queues a cascade for all the children of a removed parent,
// which may have been rescued.
func CascadeReady(stats *pb.Tally) bool { return HasTasks(stats.Cascades) && !HasTasks(stats.Rescues) }

// statsWithDescendants returns the tallies of a collection, and of all in which its records can have descendants.
func (v *View) statsWithDescendants(collection string) (all []*pb.Tally, _ error) {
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

// queuedWithDescendants reports whether a queue of any of statsWithDescendants has work.
func (v *View) queuedWithDescendants(collection string, kind QueueKind) (bool, error) {
	all, err := v.statsWithDescendants(collection)
	return slices.ContainsFunc(all, func(stats *pb.Tally) bool { return HasTasks(*kind.In(stats)) }), err
}

// PropagatingHolds reports whether descendants of a collection's records are yet to follow a hold or a release.
func (v *View) PropagatingHolds(collection string) (bool, error) {
	return v.queuedWithDescendants(collection, HoldQueue)
}

// Rescuing reports whether children of a collection's rescued records are yet to be written again.
func (v *View) Rescuing(collection string) (bool, error) {
	return v.queuedWithDescendants(collection, RescueQueue)
}

// ChildrenNotRescued counts the records that have ever failed to come back with a
// rescued parent, in a collection and in all in which its records can have descendants.
func (v *View) ChildrenNotRescued(collection string) (count uint64, _ error) {
	all, err := v.statsWithDescendants(collection)
	for _, stats := range all {
		count += stats.ChildrenNotRescued
	}
	return count, err
}
