package keyspace

import (
	"github.com/lapse/lapse/fsm/query"
	"github.com/lapse/lapse/fsm/validate"
	"github.com/lapse/lapse/model/errcode"
	"github.com/lapse/lapse/model/limit"
	"github.com/lapse/lapse/model/pb"
	"github.com/lapse/lapse/rpc/redis/value"
	"github.com/lapse/lapse/ttl"
)

// maxNotifications is the most keyspace notifications that one operation of a write carries.
const maxNotifications = 4096

// Entry is one key of a Keyspace.
type Entry struct {
	keyspace *Keyspace
	key      Key
	// value is nil if the key does not exist, or if undecoded is set. A record is decoded only when its value is needed.
	value     value.Value
	undecoded *pb.Record

	// deadline is the effective deadline. After a change it is an estimate, since a TTL counts from when the write
	// applies. It is the earliest of ownDeadline, ancestorDeadline and the deadlines from the collection's rules, which
	// may count from createdAt.
	deadline, ownDeadline, ancestorDeadline, createdAt ttl.Time
	// retainedUntil is the end of the key's minimum retention, or 0.
	retainedUntil ttl.Time

	// revision is that of the record that was read, or 0. changed is set once a command has changed the key.
	revision uint64
	changed  bool
	// read is the record that was read. It is nil if there was none, and once a command has deleted it.
	read *pb.Record
	// condition requires that the record is still as it was read. It is moved to the key's first operation, and is nil
	// after that.
	condition *pb.Condition
	// stored is set if the key is known to hold a record after the operations so far.
	stored bool
	// pending is the change that has not yet been turned into an operation, or nil.
	pending *change
}

func (e *Entry) load(record *pb.Record) {
	if validate.Key(e.key.Database.Collection(), []byte(e.key.Name)) == nil { // An invalid key can have no record, and so needs no condition.
		e.condition = query.Assume(record)
		e.keyspace.onlyRead++
	}
	if record == nil {
		return
	}
	e.undecoded, e.stored, e.revision, e.read = record, true, record.Revision, record
	e.deadline, e.ownDeadline, e.createdAt = ttl.Time(record.Deadline), ttl.Time(record.OwnDeadline), ttl.Time(record.CreatedAt)
	if e.retainedUntil = ttl.Time(record.RetainedUntil); record.ParentName != nil {
		// A held or retained key may have outlived its parent.
		if parent, err := e.keyspace.reader.Get(record.ParentName.Collection, record.ParentName.Key); err == nil {
			e.ancestorDeadline = ttl.Time(parent.Deadline)
		} else if !errcode.Is(err, errcode.NotFound) {
			e.keyspace.Fail(err)
		}
	}
	if record.Ancestor != nil {
		e.ancestorDeadline = e.deadline
	} else if len(record.OwnFieldDeadlines) > 0 && record.Rule == "" && !record.Held {
		// If every field of a hash has a deadline, the record expires with its last field. Redis does not report that
		// time as the key's deadline.
		if h, isHash := e.Value().(*value.Hash); isHash && h.LastDeadline() == e.deadline {
			e.deadline = e.ownDeadline
		}
	}
}

// hasChildren reports whether the record that was read is the parent of any stored record.
func (e *Entry) hasChildren() bool {
	if e.read == nil {
		return false
	}
	found, err := e.keyspace.reader.HasChildren(e.key.Database.Collection(), e.read.CreatedRevision)
	e.keyspace.Fail(err)
	return found
}

// Exists reports whether the key has a value.
func (e *Entry) Exists() bool { return e.value != nil || e.undecoded != nil }

// Value returns the key's value, or nil. A caller that changes it in place must call Update.
func (e *Entry) Value() value.Value {
	if r := e.undecoded; r != nil {
		e.value, e.undecoded = value.Decode(r.Body, r.Document, r.OwnFieldDeadlines), nil
		e.reserveElements()
	}
	return e.value
}

func (e *Entry) reserveElements() {
	if container, ok := e.value.(value.Container); ok {
		e.keyspace.Reserve(container.Len() * ElementBytes)
	}
}

// Deadline returns when the key expires, or ttl.Never.
func (e *Entry) Deadline() ttl.Time {
	if e.read.GetHeld() {
		return ttl.Never
	}
	return e.deadline
}

// DeadlineIgnoringHold is Deadline, except that for a held key it returns the key's own deadline, which applies again
// after the release.
func (e *Entry) DeadlineIgnoringHold() ttl.Time {
	if e.read.GetHeld() {
		return e.ownDeadline
	}
	return e.deadline
}

// Persist removes the key's own deadline, and reports whether it had one. A rule or an ancestor may still give it one.
func (e *Entry) Persist() bool {
	if e.ownDeadline == ttl.Never {
		return false
	}
	e.SetExpiry(Expiry{At: ttl.Never})
	return true
}

// Update stores a value, which may be the key's current value after a change in place. A key that exists keeps its
// deadline, and a new one gets the collection's default TTL. An empty value.Container deletes the key. n is the
// keyspace notification for the change.
func (e *Entry) Update(v value.Value, n Notification) {
	if !e.Exists() {
		e.Replace(v, n)
		return
	}
	e.set(v, n)
}

// Replace stores a value, and discards the key's deadline. The key gets the collection's default TTL, if there is one.
func (e *Entry) Replace(v value.Value, n Notification) {
	deadline := ttl.Never
	if millis := e.keyspace.settings(e.key.Database).GetDefaultTtl(); millis > 0 {
		deadline = min(e.keyspace.Now()+ttl.Time(millis), ttl.Never-1)
	}
	e.setExpiry(nil, deadline)
	e.set(v, n)
}

func (e *Entry) set(v value.Value, n Notification) {
	e.value, e.undecoded, e.change().rewritten = v, nil, true
	if retention := e.keyspace.settings(e.key.Database).GetMinRetention(); retention > 0 {
		e.retainedUntil = e.keyspace.Now() + ttl.Time(retention)
	}
	e.Notify(n)
	if container, ok := v.(value.Container); ok && container.Len() == 0 {
		e.Delete(Del)
	} else if v.Size() > limit.Body {
		e.keyspace.Fail(ErrTooLarge(e.key))
	}
}

// ErrTooLarge returns the error for a value that does not fit into a record.
func ErrTooLarge(key Key) error {
	return errcode.New(errcode.Invalid, "%s: a key's whole value is one record, of up to %d MiB; spread it over more keys",
		key, limit.Body>>20)
}

// Expiry is a new deadline for a key or a field.
type Expiry struct {
	// At is the deadline, or ttl.Never for no deadline.
	At ttl.Time
	// TTL is the milliseconds that At was computed from, or 0 if At was given as an absolute time.
	TTL int64
}

// SetExpiry sets or removes the deadline of a key that exists. A deadline that has passed deletes the key.
func (e *Entry) SetExpiry(x Expiry) {
	switch {
	case ttl.Due(x.At, e.keyspace.Now()):
		e.Delete(Del)
		return
	case x.TTL > 0:
		e.setExpiry(&pb.Expiry{Kind: &pb.Expiry_Ttl{Ttl: x.TTL}}, x.At)
	default:
		e.setExpiry(expiryAt(x.At), x.At)
	}
	if x.At == ttl.Never {
		e.Notify(Persist)
	} else {
		e.Notify(Expire)
	}
}

func expiryAt(deadline ttl.Time) *pb.Expiry {
	return &pb.Expiry{Kind: &pb.Expiry_At{At: int64(deadline)}}
}

func (e *Entry) setExpiry(expiry *pb.Expiry, deadline ttl.Time) {
	e.change().expiry, e.ownDeadline, e.deadline = expiry, deadline, min(deadline, e.ancestorDeadline)
}

// Delete removes a key that exists.
func (e *Entry) Delete(n Notification) {
	// A key that is created and deleted within one write must still get its events, so its pending put becomes an
	// operation first.
	if !e.stored && mergesWrites(e.keyspace.settings(e.key.Database)) {
		e.flush()
	}
	if e.Notify(n); e.stored {
		e.addOperation(&pb.Operation{Kind: &pb.Operation_Delete{Delete: &pb.Delete{MissingOk: true}}})
	} else if e.condition != nil {
		e.keyspace.onlyRead++
	}
	e.forget()
}

// forget resets the entry to the state of a key that has no record.
func (e *Entry) forget() {
	e.value, e.undecoded, e.read, e.stored, e.pending, e.retainedUntil = nil, nil, nil, false, nil, 0
	e.deadline, e.ownDeadline, e.ancestorDeadline, e.createdAt = ttl.Never, ttl.Never, ttl.Never, e.keyspace.Now()
}

// Notify adds a notification to the key's change.
func (e *Entry) Notify(n Notification) {
	if len(e.change().notifications) == maxNotifications {
		e.flush()
	}
	c := e.change()
	c.notifications = append(c.notifications, byte(n))
}
