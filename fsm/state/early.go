package state

import (
	"github.com/lapse/lapse/fsm/keys"
	"github.com/lapse/lapse/model/pb"
	"github.com/lapse/lapse/model/policy"
	"github.com/lapse/lapse/ttl"
)

// NoticeTime returns when a stored record's notice is due, or ttl.Never if it is to get none.
func NoticeTime(c *pb.Collection, r *pb.StoredRecord) ttl.Time {
	if c.GetNotice() == 0 || r.Notified || r.Held || ttl.Time(r.Deadline) == ttl.Never {
		return ttl.Never
	}
	return ttl.Time(r.Deadline - c.Notice)
}

// EarlyTime returns when the sweeper first has to unset fields of a stored record or to give its notice, or ttl.Never.
func EarlyTime(c *pb.Collection, r *pb.StoredRecord) ttl.Time {
	at := NoticeTime(c, r)
	for _, fields := range r.FieldDeadlines {
		at = min(at, policy.FieldsAbsentFrom(fields, r.Held))
	}
	return at
}

// EarlySlotOf returns the time of a record's early entry in the expiry index. It returns ttl.Never if the record is
// nil or has none.
func EarlySlotOf(r *pb.StoredRecord) ttl.Time {
	if r.GetEarlySlot() == 0 {
		return ttl.Never
	}
	return ttl.Time(r.EarlySlot)
}

// EarlyEntry returns the second entry that a record with an early slot has in the expiry index.
func EarlyEntry(collection uint64, key []byte, r *pb.StoredRecord) KeyChange {
	return KeyChange{keys.Expiry(collection, ttl.Time(r.EarlySlot), key), keys.EarlyExpiryValue(r.Revision, RecordSize(key, r))}
}

// MayHaveDueFields returns false only if no field of a stored record has a deadline.
func (rs *Resolver) MayHaveDueFields(collection uint64, r *pb.StoredRecord) bool {
	return len(r.FieldDeadlines) > 0 || rs.Catalog.Policies[collection].UnsetsAfter(r.PolicyVersion)
}
