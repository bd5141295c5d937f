package apply

import (
	"bytes"

	"google.golang.org/protobuf/proto"

	"github.com/lapse/lapse/fsm/keys"
	"github.com/lapse/lapse/fsm/state"
	"github.com/lapse/lapse/fsm/storage"
	"github.com/lapse/lapse/model/pb"
	"github.com/lapse/lapse/ttl"
)

// childTask asks for work on the children that one parent has in one collection. It goes into one of that
// collection's queues, which the sweeper works through:
//
//   - The cascade queue has removed parents. Their children are hidden from reads already, and the queue removes
//     them at their own collection's pace.
//   - The rescue queue has rescued parents, whose children are to be written again.
//   - The hold queue has parents that have been held or released, whose children are to follow.
//
// Pausing a collection stops only its cascade queue.
type childTask struct {
	// children is the id of the children's collection.
	children uint64
	queue    state.QueueKind
	*pb.ChildTask
}

// queueChildren queues the children of a record that is being removed. replacement is the created revision of the
// record that a rescue has put in its place, or 0. expired is set if the removal began with an expiry.
func (t *Txn) queueChildren(collection uint64, r *pb.StoredRecord, replacement uint64, expired bool) {
	if r.Height == 0 {
		return
	}
	expired = expired && t.hasFormat(2)
	t.expiredParents[r.CreatedRevision] = expired
	kind := state.CascadeQueue
	if replacement != 0 {
		kind = state.RescueQueue
	}
	for _, children := range t.Catalog.ByID[collection].ChildCollections {
		t.childTasks = append(t.childTasks, childTask{children, kind,
			&pb.ChildTask{CollectionId: collection, CreatedRevision: r.CreatedRevision, Replacement: replacement, Expired: expired}})
	}
}

// enqueueChildTasks appends the entry's child tasks to the stored queues. It runs at commit, so that an entry
// never works on a task that it has added: Pebble may not yet hold the links to those children.
func (t *Txn) enqueueChildTasks() error {
	for _, task := range t.childTasks {
		c := t.Catalog.ByID[task.children]
		if c == nil {
			continue
		}
		stats, err := t.loadStats(c.Name)
		if err != nil {
			return err
		}
		queue := task.queue.In(stats)
		if *queue == nil {
			*queue = &pb.Queue{}
		}
		t.queued[string(keys.Queue(c.Id, byte(task.queue), (*queue).End))] = task.ChildTask
		if (*queue).End++; task.Expired {
			t.queued[string(keys.ExpiredParent(c.Id, task.CreatedRevision))] = &pb.ChildTask{Expired: true}
		}
		t.schedule(c.Id, t.now())
	}
	return nil
}

// processQueue calls visit for the next children in one of a collection's queues, up to maxRecords of them, and
// removes the tasks that it finishes.
func (t *Txn) processQueue(c *pb.Collection, kind state.QueueKind, maxRecords int, visit func(task *pb.ChildTask, key []byte, child *pb.StoredRecord) error) error {
	stats, err := t.loadStats(c.Name)
	if err != nil {
		return err
	}
	for queue, workLimit := *kind.In(stats), t.Work+state.MaxWalkBytes; state.HasTasks(queue) && maxRecords > 0 && t.Work < workLimit; {
		key := keys.Queue(c.Id, byte(kind), queue.First)
		task := proto.CloneOf(t.queued[string(key)])
		if task == nil {
			task = &pb.ChildTask{}
			if _, err := storage.Load(t.db, key, task); err != nil {
				return err
			}
		}
		if task.Expired {
			t.expiredParents[task.CreatedRevision] = true
		}
		before := maxRecords
		task.Cursor, err = t.walkSome(keys.LinkSpan(c.Id, task.CollectionId, task.CreatedRevision).After(task.Cursor), &maxRecords, func(link []byte) error {
			child, err := t.record(c.Id, link[keys.LinkPrefixLen:])
			// This log entry may have removed the child, or given it another parent, since Pebble stored the link.
			if err != nil || child.GetParent() == nil || !bytes.Equal(link, keys.Link(c.Id, link[keys.LinkPrefixLen:], child.Parent)) {
				return err
			}
			return visit(task, link[keys.LinkPrefixLen:], child)
		})
		if t.queued[string(key)] = task; err != nil || task.Cursor != nil {
			return err
		}
		// A finished task counts as at least one record, so that maxRecords also bounds the tasks that have no
		// children.
		t.queued[string(key)], maxRecords = nil, min(maxRecords, before-1)
		if queue.First++; task.Expired {
			t.queued[string(keys.ExpiredParent(c.Id, task.CreatedRevision))] = nil
		}
		if task.Replacement != 0 {
			// The children that could not be rescued still name the old parent, and are removed like any other
			// orphans.
			t.childTasks = append(t.childTasks, childTask{c.Id, state.CascadeQueue,
				&pb.ChildTask{CollectionId: task.CollectionId, CreatedRevision: task.CreatedRevision, Expired: task.Expired}})
		}
	}
	return nil
}

// cascade removes up to maxRecords of a collection's records whose parents have been removed.
func (t *Txn) cascade(c *pb.Collection, maxRecords int) error {
	if stats, err := t.loadStats(c.Name); err != nil || !state.CascadeReady(stats) {
		return err
	}
	return t.processQueue(c, state.CascadeQueue, maxRecords, func(task *pb.ChildTask, key []byte, child *pb.StoredRecord) error {
		eff, err := t.Resolve(c.Id, child)
		switch {
		case err != nil:
		case eff.Orphan && ttl.Due(eff.DueAt, t.now()):
			t.remove(c, key, child, eff, eff.RemovalCause(t.now()))
		case eff.Orphan:
			err = t.scheduleRetainedOrphan(c, key, child, eff)
		case task.Expired:
			t.noteParentExpired(c.Id, key, child)
		}
		return err
	})
}

// The event of a cascade says whether the cascade began with an expiry. When that event is written the parent is gone.
// The parent's task has the answer, but a write can remove the child before the queue reaches that task. So while the
// task of an expired parent is queued, a second key, keys.ExpiredParent, lists that parent by its created revision. A
// protected child is still stored when the task has ended, so for such a child the answer is copied into its record, as
// Parent.Expired.

// removedParentExpired reports whether a parent that has been removed expired, or was removed with an ancestor
// that expired. children is the id of the child's collection.
func (t *Txn) removedParentExpired(children uint64, parent *pb.Parent) (bool, error) {
	if expired, known := t.expiredParents[parent.CreatedRevision]; known || parent.Expired || !t.hasFormat(2) {
		return expired || parent.Expired, nil
	}
	return storage.Load(t.db, keys.ExpiredParent(children, parent.CreatedRevision), &pb.ChildTask{})
}

// noteParentExpired stores in a held child that its parent has expired.
func (t *Txn) noteParentExpired(collection uint64, key []byte, child *pb.StoredRecord) {
	next := state.CopyRecord(child)
	next.Parent = proto.CloneOf(child.Parent)
	next.Parent.Expired = true
	t.storeRecord(collection, key, child, next)
}

// scheduleRetainedOrphan handles a child whose parent has been removed, but whose minimum retention is still running.
// It lists the child in the expiry index under the end of that retention, so that the sweeper removes it then.
func (t *Txn) scheduleRetainedOrphan(c *pb.Collection, key []byte, child *pb.StoredRecord, eff state.EffectiveDeadline) error {
	child, err := t.storeProtection(c, key, child)
	if err != nil {
		return err
	}
	next := state.CopyRecord(child)
	next.Parent = proto.CloneOf(child.Parent)
	next.Parent.Removed, next.Parent.Expired = true, eff.AncestorExpired
	t.setDeadline(c.Id, next, eff.Evaluation)
	t.storeRecord(c.Id, key, child, next)
	return nil
}
