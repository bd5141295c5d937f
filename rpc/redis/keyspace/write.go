package keyspace

import (
	"github.com/lapse/lapse/fsm/state"
	"github.com/lapse/lapse/fsm/validate"
	"github.com/lapse/lapse/model/errcode"
	"github.com/lapse/lapse/model/limit"
	"github.com/lapse/lapse/model/pb"
	"github.com/lapse/lapse/rpc/redis/value"
	"github.com/lapse/lapse/ttl"
)

// A unit is what a client sends as one atomic request: a command, a transaction or a script. One write holds many
// units. Usually all their changes to a key become one operation, so a hot key costs one operation however many clients
// change it. But if a collection checks or keeps each version of a record (see mergesWrites), each unit has operations
// of its own.

// changes is the write that a Keyspace is building.
type changes struct {
	operations []*pb.Operation
	// firstUnits[i] is the number of the first unit that has contributed to operations[i].
	firstUnits []int
	// bytes is the size of the operations' keys and bodies.
	bytes int
	// unit is the number of the current unit, and changedInUnit has the entries that it has changed.
	unit          int
	changedInUnit []*Entry
	// dirty has the entries that have been given a pending change, in that order. An entry may be listed more than
	// once, and its change may since have become an operation.
	dirty []*Entry
	// dirtyCount and dirtyBytes are the number and the size of the pending changes, as of the last EndUnit.
	dirtyCount, dirtyBytes int
	// onlyRead counts the keys that have been read and not changed. Each needs an operation for its condition.
	onlyRead int
	// changedParent is set once a key that has children has been changed.
	changedParent bool
}

// change is what commands have done to a key since the key's last operation was added to the write.
type change struct {
	// rewritten is set if the value has changed, and not only the deadline.
	rewritten bool
	// expiry is the Expiry that the operation will have. It is nil for the collection's default TTL.
	expiry        *pb.Expiry
	notifications []byte
	// firstUnit and lastUnit are the numbers of the first and the last unit that have contributed to the change.
	firstUnit, lastUnit int
	// countedBytes is the change's share of dirtyBytes.
	countedBytes int
}

var keepDeadline = &pb.Expiry{Kind: &pb.Expiry_Keep{Keep: true}}

// change returns the entry's pending change, and begins one if there is none.
func (e *Entry) change() *change {
	k := e.keyspace
	if e.pending == nil {
		k.Fail(validate.Key(e.key.Database.Collection(), []byte(e.key.Name)))
		if !e.changed && e.condition != nil {
			k.onlyRead--
		}
		k.changedParent = k.changedParent || e.hasChildren()
		e.pending, e.changed = &change{expiry: keepDeadline, firstUnit: k.unit, lastUnit: -1}, true
		k.dirty = append(k.dirty, e)
	}
	if e.pending.lastUnit != k.unit {
		e.pending.lastUnit, k.changedInUnit = k.unit, append(k.changedInUnit, e)
	}
	return e.pending
}

// mergesWrites reports whether several changes to a record of the collection c may be merged into one operation. They
// may not if the collection has anything that checks or keeps each version of a record. c may be nil.
func mergesWrites(c *pb.Collection) bool {
	policy := state.PolicyOf(c)
	return c == nil || len(policy.GetRules())+len(policy.GetFilterHolds())+len(c.Indexes)+len(c.ImageRequests)+len(c.Actions) == 0 &&
		c.MaxTtl == 0 && c.MinRetention == 0 && c.Feed != pb.Feed_FEED_VALUES && c.Schema == nil
}

// EndUnit is called after each unit. It fails the Keyspace if the units so far do not fit into one write.
func (k *Keyspace) EndUnit() {
	for _, e := range k.changedInUnit {
		switch {
		case e.pending == nil || k.err != nil:
		case mergesWrites(k.settings(e.key.Database)):
			k.count(e.pending, len(e.key.Name)+len(e.pending.notifications)+e.size())
		default:
			e.flush()
			e.applyRules()
		}
	}
	k.unit, k.changedInUnit, k.unitTime = k.unit+1, k.changedInUnit[:0], 0
	switch writes := len(k.operations) + k.dirtyCount; {
	case writes > 0 && writes+k.onlyRead > limit.BatchOperations:
		k.Fail(errcode.New(errcode.Invalid, "a command, a transaction or a script that writes may use up to %d keys; split it", limit.BatchOperations))
	case k.bytes+k.dirtyBytes > limit.BatchBytes:
		k.Fail(validate.OverLimit("the keys that a command, a transaction or a script writes come to", limit.BatchBytes))
	}
}

// count sets the size with which a change is included in dirtyCount and dirtyBytes. A size of 0 removes it from both.
func (k *Keyspace) count(c *change, bytes int) {
	k.dirtyCount += min(bytes, 1) - min(c.countedBytes, 1)
	k.dirtyBytes += bytes - c.countedBytes
	c.countedBytes = bytes
}

func (e *Entry) size() int {
	if e.undecoded != nil {
		return len(e.undecoded.Body)
	}
	return e.value.Size()
}

// flush turns the entry's pending change, if it has one, into an operation.
func (e *Entry) flush() {
	switch {
	case e.pending == nil:
		return
	case e.pending.rewritten:
		e.addOperation(&pb.Operation{Expiry: e.pending.expiry, Kind: &pb.Operation_Put{Put: e.Value().Encode()}})
	default:
		e.addOperation(&pb.Operation{Expiry: e.pending.expiry, Kind: &pb.Operation_Touch{Touch: &pb.Touch{}}})
	}
	e.stored = true
}

// addOperation completes the operation for the entry's pending change, and adds it to the write.
func (e *Entry) addOperation(op *pb.Operation) {
	k := e.keyspace
	op.Collection, op.Key, op.Condition = e.key.Database.Collection(), []byte(e.key.Name), e.condition
	if k.reader.Format() >= 2 {
		op.Notifications = e.pending.notifications
	}
	k.operations, k.firstUnits = append(k.operations, op), append(k.firstUnits, e.pending.firstUnit)
	size := len(op.Key) + len(op.Notifications) + len(op.GetPut().GetBody())
	k.bytes += size
	k.Fail(k.reader.ChargeMemory(size))
	k.count(e.pending, 0)
	e.condition, e.pending = nil, nil
}

// applyRules updates the entry's deadline and value to what the collection's rules will make them when the write
// applies, so that later units see that.
func (e *Entry) applyRules() {
	if len(state.PolicyOf(e.keyspace.settings(e.key.Database)).GetRules()) == 0 || e.read.GetHeld() {
		return
	}
	put := e.Value().Encode()
	deadline, body := e.afterRules(put)
	if e.deadline = deadline; ttl.Due(deadline, e.keyspace.Now()) {
		e.forget()
	} else if len(body) != len(put.Body) {
		e.value = value.Decode(body, put.Document, put.FieldDeadlines)
	}
}

// afterRules returns the deadline and the body that a key which is not held would have, if it were written now.
func (e *Entry) afterRules(put *pb.Put) (deadline ttl.Time, body []byte) {
	k := e.keyspace
	deadline, body = k.reader.ApplyRules(e.key.Database.Collection(), &pb.StoredRecord{
		Body: put.Body, Document: put.Document, OwnDeadline: int64(e.ownDeadline), CreatedAt: int64(e.createdAt), UpdatedAt: int64(k.Now()),
	})
	deadline = min(deadline, e.ancestorDeadline)
	if e.retainedUntil > k.Now() {
		return max(deadline, e.retainedUntil), put.Body
	}
	return deadline, body
}

// Command returns the write for all the units, or nil if they have changed nothing. Afterwards, only Err and
// FirstUnitOf may be called.
func (k *Keyspace) Command() *pb.Command {
	for _, e := range k.dirty {
		e.flush()
	}
	if len(k.operations) == 0 {
		return nil
	}
	write := &pb.Write{Operations: k.operations}
	command := &pb.Command{Kind: &pb.Command_Write{Write: write}}
	var guarded [Databases]bool
	for key, e := range k.entries {
		collection := key.Database.Collection()
		if e.condition != nil {
			write.Operations = append(write.Operations, &pb.Operation{
				Collection: collection, Key: []byte(key.Name), Condition: e.condition, Kind: &pb.Operation_Check{Check: &pb.Check{}},
			})
		}
		if !guarded[key.Database] {
			guarded[key.Database], command.Guards = true, append(command.Guards, k.reader.Guard(collection))
		}
	}
	return command
}

// FirstUnitOf returns the number of the first unit that may have caused the write to be refused. No earlier unit is the
// cause. It returns 0 if the refusal does not point to any unit's operation.
func (k *Keyspace) FirstUnitOf(refusal error) int {
	if at := errcode.As(refusal).Operation; at != nil && int(*at) < len(k.firstUnits) {
		return k.firstUnits[*at]
	}
	return 0
}
