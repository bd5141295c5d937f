package fsm

import (
	"bytes"
	"slices"

	"github.com/lapse/lapse/model/errcode"
	"github.com/lapse/lapse/model/index"
	"github.com/lapse/lapse/model/pb"
	"github.com/lapse/lapse/ttl"
)

// fit refuses a record that is about to be stored, if an index cannot list it.
func (t *txn) fit(collection uint64, key []byte, r *pb.Record) error {
	for _, x := range t.catalog.byID[collection].Indexes {
		if x.State == pb.Index_STATE_FAILED {
			continue
		}
		if err := t.enter(collection, x, key, r); err != nil {
			return err
		}
	}
	return nil
}

// enter is fit for one index. A due record is absent from it, and so always fits.
func (t *txn) enter(collection uint64, x *pb.Index, key []byte, r *pb.Record) error {
	refusal := t.claim(collection, x, key, r)
	if refusal == nil || errcode.Is(refusal, errcode.Internal) {
		return refusal
	}
	if f, err := t.fate(collection, r); err != nil || ttl.Due(f.due, t.now()) {
		return err
	}
	return refusal
}

func (t *txn) claim(collection uint64, x *pb.Index, key []byte, r *pb.Record) error {
	name := t.catalog.byID[collection].Name
	entries, err := t.catalog.indexes[x.Id].Entries(key, r)
	if t.work += int(entries.Work); err != nil {
		return invalid("%s does not fit the index %.80q: %v", errcode.Name(name, key), x.Definition.Name, err)
	}
	if entries.Multivalued&^x.Multivalued != 0 {
		t.editIndex(collection, x.Id, func(x *pb.Index) { x.Multivalued |= entries.Multivalued })
	}
	if !x.Definition.Unique {
		return nil
	}
	for _, value := range entries.Values {
		holder, err := t.holder(collection, x.Id, value, key)
		if err != nil {
			return err
		}
		if holder != nil {
			return errcode.New(errcode.Duplicate, "%s", t.catalog.indexes[x.Id].Duplicate(value, errcode.Name(name, key), errcode.Name(name, holder)))
		}
		k := string(entryKey(collection, x.Id, value, nil))
		if !slices.ContainsFunc(t.claimed[k], func(other []byte) bool { return bytes.Equal(other, key) }) {
			t.claimed[k] = append(t.claimed[k], key)
		}
	}
	return nil
}

// holder returns the key of a live record, other than except, that has a value in an index.
func (t *txn) holder(collection, id uint64, value, except []byte) (holder []byte, _ error) {
	consider := func(key []byte) error {
		if bytes.Equal(key, except) {
			return nil
		}
		r, err := t.record(collection, key)
		if t.work += recordOverhead; err != nil || r == nil {
			return err
		}
		f, err := t.fate(collection, r)
		if err != nil || ttl.Due(f.due, t.now()) {
			return err
		}
		// This entry of the log may have changed it.
		if !t.catalog.entries(id, key, r).Has(value) {
			return nil
		}
		holder = bytes.Clone(key)
		return errEnough
	}
	prefix := entryKey(collection, id, value, nil)
	for _, key := range t.claimed[string(prefix)] {
		if err := consider(key); holder != nil {
			return holder, nil
		} else if err != nil {
			return nil, err
		}
	}
	err := walk(t.db, startingWith(prefix), func(k, _ []byte) error { return consider(k[len(prefix):]) })
	return holder, err
}

// entries returns what an index lists for a stored record. One that does not fit
// has none: it is due, or is yet to fail the build.
func (c *catalog) entries(id uint64, key []byte, r *pb.Record) index.Entries {
	entries, _ := c.indexes[id].Entries(key, r)
	return entries
}

func isMultivalued(x *pb.Index) bool { return x.Multivalued != 0 && x.State != pb.Index_STATE_FAILED }

// fanOut is the size of a record's entries in the indexes that may have several
// for it. A small body can have thousands, so its own size does not bound their removal.
func (c *catalog) fanOut(collection uint64, key []byte, r *pb.Record) (size int) {
	for _, x := range c.byID[collection].GetIndexes() {
		if !isMultivalued(x) {
			continue
		}
		for _, value := range c.entries(x.Id, key, r).Values {
			size += indexPrefix + len(value) + len(key)
		}
	}
	return size
}

// appendEntryChanges brings the secondary indexes up to a cell.
func (t *txn) appendEntryChanges(changes []indexChange, c *cell) []indexChange {
	unchanged := c.stored != nil && c.record != nil && c.stored.Document == c.record.Document && bytes.Equal(c.stored.Body, c.record.Body)
	for _, x := range t.catalog.byID[c.collection].Indexes {
		listed := findIndex(t.stored.byID[c.collection], x.Id).GetState() == pb.Index_STATE_READY
		if x.State == pb.Index_STATE_FAILED || listed && unchanged {
			continue
		}
		var old index.Entries
		if !unchanged {
			old = t.catalog.entries(x.Id, c.key, c.stored)
		}
		next := t.catalog.entries(x.Id, c.key, c.record)
		for _, value := range old.Values {
			if !next.Has(value) {
				changes = append(changes, indexChange{key: entryKey(c.collection, x.Id, value, c.key)})
			}
		}
		for _, value := range next.Values {
			if !listed || !old.Has(value) {
				changes = append(changes, indexChange{entryKey(c.collection, x.Id, value, c.key), entryValue(c.key)})
			}
		}
	}
	return changes
}
