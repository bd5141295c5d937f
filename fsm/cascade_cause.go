package fsm

import (
	"google.golang.org/protobuf/proto"

	"github.com/lapse/lapse/model/pb"
)

// The event of a cascade says whether it began with an expiry. By then the parent is
// gone, and a write can remove the child before the queue reaches it. So while the
// departure of an expired parent is queued, a second key lists it by the parent's
// created revision. A held child outlasts the departure, and stores the fact itself.

// expiredParentPrefix stands in the place of a lane in the key, and a created revision in that of the number.
const expiredParentPrefix lane = 'x'

func expiredParentKey(children, createdRevision uint64) []byte {
	return queueKey(children, expiredParentPrefix, createdRevision)
}

// removedParentExpired reports whether a removed parent of records in a collection expired, or went with an ancestor that did.
func (t *txn) removedParentExpired(children uint64, parent *pb.Parent) (bool, error) {
	if expired, known := t.expiredParents[parent.CreatedRevision]; known || parent.Expired || !t.hasFormat(2) {
		return expired || parent.Expired, nil
	}
	return load(t.db, expiredParentKey(children, parent.CreatedRevision), &pb.Departure{})
}

// noteParentExpired stores in a held child that its parent has expired.
func (t *txn) noteParentExpired(collection uint64, key []byte, child *pb.Record) {
	next := shallowCopy(child)
	next.Parent = proto.CloneOf(child.Parent)
	next.Parent.Expired = true
	t.store(collection, key, child, next)
}
