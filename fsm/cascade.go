package fsm

import (
	"bytes"
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/lapse/lapse/model/pb"
)

// childTask is a removed parent, for the queue of one collection of its
// children. They are hidden already; the queue only sees to their removal, at
// their own collection's pace. Those of a rescued parent have a queue of their
// own, which a pause does not stop. So have those of a parent that has been held or released.
type childTask struct {
	children uint64
	lane     lane
	*pb.Departure
}

func departureOf(parent *pb.Parent) *pb.Departure {
	return &pb.Departure{CollectionId: parent.CollectionId, CreatedRevision: parent.CreatedRevision}
}

// lane names one of a collection's queues.
type lane byte

const (
	cascadeLane lane = 'c'
	holdLane    lane = 'h'
	rescueLane  lane = 'r'
)

func (l lane) of(tally *pb.Tally) **pb.Queue {
	switch l {
	case rescueLane:
		return &tally.Rescues
	case holdLane:
		return &tally.Holds
	default:
		return &tally.Cascades
	}
}

func waiting(q *pb.Queue) bool { return q.GetFirst() < q.GetEnd() }

// talliesBelow returns the tallies of a collection, and of all in which its records can have descendants.
func (v *View) talliesBelow(collection string) (tallies []*pb.Tally, _ error) {
	c := v.catalog.byName[collection]
	if c == nil {
		return nil, nil
	}
	for _, relative := range v.catalog.kin(c, (*pb.Collection).GetChildCollections) {
		tally, err := loadTally(v.snapshot, v.meta, relative.Name)
		if err != nil {
			return nil, err
		}
		tallies = append(tallies, tally)
	}
	return tallies, nil
}

// queuedBelow reports whether a queue of any of talliesBelow has work.
func (v *View) queuedBelow(collection string, l lane) (bool, error) {
	tallies, err := v.talliesBelow(collection)
	return slices.ContainsFunc(tallies, func(tally *pb.Tally) bool { return waiting(*l.of(tally)) }), err
}

// depart queues the children of a record that is being removed.
func (t *txn) depart(collection uint64, r *pb.Record, heir uint64, expired bool) {
	if r.Height == 0 {
		return
	}
	expired = expired && t.hasFormat(2)
	t.expiredParents[r.CreatedRevision] = expired
	l := cascadeLane
	if heir != 0 {
		l = rescueLane
	}
	for _, children := range t.catalog.byID[collection].ChildCollections {
		t.departures = append(t.departures, childTask{children, l,
			&pb.Departure{CollectionId: collection, CreatedRevision: r.CreatedRevision, Heir: heir, Expired: expired}})
	}
}

// enqueueDepartures runs at commit, so that no entry works on its own
// departures, whose links Pebble may not yet hold.
func (t *txn) enqueueDepartures() error {
	for _, d := range t.departures {
		c := t.catalog.byID[d.children]
		if c == nil {
			continue
		}
		tally, err := t.tally(c.Name)
		if err != nil {
			return err
		}
		queue := d.lane.of(tally)
		if *queue == nil {
			*queue = &pb.Queue{}
		}
		t.queued[string(queueKey(c.Id, d.lane, (*queue).End))] = d.Departure
		if (*queue).End++; d.Expired {
			t.queued[string(expiredParentKey(c.Id, d.CreatedRevision))] = &pb.Departure{Expired: true}
		}
		t.schedule(c.Id, t.now())
	}
	return nil
}

// drain sees to the next few children in one of a collection's queues.
func (t *txn) drain(c *pb.Collection, l lane, most int, visit func(d *pb.Departure, key []byte, child *pb.Record) error) error {
	tally, err := t.tally(c.Name)
	if err != nil {
		return err
	}
	for queue, enough := *l.of(tally), t.work+stepBytes; waiting(queue) && most > 0 && t.work < enough; {
		key := queueKey(c.Id, l, queue.First)
		d := proto.CloneOf(t.queued[string(key)])
		if d == nil {
			d = &pb.Departure{}
			if _, err := load(t.db, key, d); err != nil {
				return err
			}
		}
		if d.Expired {
			t.expiredParents[d.CreatedRevision] = true
		}
		before := most
		d.Cursor, err = t.step(linkSpan(c.Id, d.CollectionId, d.CreatedRevision).after(d.Cursor), &most, func(link []byte) error {
			child, err := t.record(c.Id, link[linkPrefix:])
			// The entry may have removed the child, or given it another parent.
			if err != nil || child.GetParent() == nil || !bytes.Equal(link, linkKey(c.Id, link[linkPrefix:], child.Parent)) {
				return err
			}
			return visit(d, link[linkPrefix:], child)
		})
		if t.queued[string(key)] = d; err != nil || d.Cursor != nil {
			return err
		}
		t.queued[string(key)], most = nil, min(most, before-1)
		if queue.First++; d.Expired {
			t.queued[string(expiredParentKey(c.Id, d.CreatedRevision))] = nil
		}
		if d.Heir != 0 {
			// Those that could not be rescued go as any other orphan.
			t.departures = append(t.departures, childTask{c.Id, cascadeLane,
				&pb.Departure{CollectionId: d.CollectionId, CreatedRevision: d.CreatedRevision, Expired: d.Expired}})
		}
	}
	return nil
}

// cascading reports whether a collection has orphans to remove now. Rescues go
// first: a release queues a cascade for all the children of a removed parent,
// which may have been rescued.
func cascading(tally *pb.Tally) bool { return waiting(tally.Cascades) && !waiting(tally.Rescues) }

func (t *txn) cascade(c *pb.Collection, most int) error {
	if tally, err := t.tally(c.Name); err != nil || !cascading(tally) {
		return err
	}
	return t.drain(c, cascadeLane, most, func(d *pb.Departure, key []byte, child *pb.Record) error {
		f, err := t.fate(c.Id, child)
		if err == nil && f.orphan {
			t.remove(c, key, child, f, f.cause(t.now()))
		} else if err == nil && d.Expired {
			t.noteParentExpired(c.Id, key, child)
		}
		return err
	})
}
