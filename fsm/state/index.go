package state

import (
	"slices"

	"github.com/lapse/lapse/fsm/keys"
	"github.com/lapse/lapse/model/index"
	"github.com/lapse/lapse/model/pb"
	"github.com/lapse/lapse/ttl"
)

// KeyChange sets a link or an entry of an index or, with a nil value, deletes it.
type KeyChange struct{ Key, Value []byte }

func SlotOf(r *pb.Record) ttl.Time {
	if r == nil {
		return ttl.Never
	}
	return ttl.Time(r.Slot)
}

func ExpiryEntry(collection uint64, key []byte, r *pb.Record) KeyChange {
	return KeyChange{keys.Expiry(collection, ttl.Time(r.Slot), key), keys.ExpiryValue(r.Revision, RecordSize(key, r))}
}

func IndexNamed(name string) func(*pb.Index) bool {
	return func(x *pb.Index) bool { return x.Definition.Name == name }
}

// FindIndex returns nil if there is none.
func FindIndex(c *pb.Collection, id uint64) *pb.Index {
	if i := slices.IndexFunc(c.GetIndexes(), func(x *pb.Index) bool { return x.Id == id }); i >= 0 {
		return c.Indexes[i]
	}
	return nil
}

func IsBuilding(x *pb.Index) bool { return x.State == pb.Index_STATE_BUILDING }

// Building reports whether one of a collection's secondary indexes is being built.
func Building(c *pb.Collection) bool { return slices.ContainsFunc(c.Indexes, IsBuilding) }

func IsMultivalued(x *pb.Index) bool { return x.Multivalued != 0 && x.State != pb.Index_STATE_FAILED }

// IndexEntries returns what an index lists for a stored record. One that does not fit
// has none: it is due, or is yet to fail the build.
func (c *Catalog) IndexEntries(id uint64, key []byte, r *pb.Record) index.Entries {
	entries, _ := c.Indexes[id].Entries(key, r)
	return entries
}

// MultivaluedEntryBytes is the size of a record's entries in the indexes that may have several
// for it. A small body can have thousands, so its own size does not bound their removal.
func (c *Catalog) MultivaluedEntryBytes(collection uint64, key []byte, r *pb.Record) (size int) {
	for _, x := range c.ByID[collection].GetIndexes() {
		if !IsMultivalued(x) {
			continue
		}
		for _, value := range c.IndexEntries(x.Id, key, r).Values {
			size += keys.IndexPrefixLen + len(value) + len(key)
		}
	}
	return size
}
