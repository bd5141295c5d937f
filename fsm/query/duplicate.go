package query

import (
	"bytes"

	"github.com/lapse/lapse/fsm/keys"
	"github.com/lapse/lapse/fsm/storage"
	"github.com/lapse/lapse/model/pb"
)

// FindDuplicate returns a unique index in which a document would have the same entry as
// a live record under another key, and that entry. The index is nil if there is none.
func (r *Reader) FindDuplicate(collection string, key, doc []byte) (*pb.IndexDefinition, []byte, error) {
	c := r.catalog.ByName[collection]
	for _, x := range c.GetIndexes() {
		if !x.Definition.Unique || x.State == pb.Index_STATE_FAILED {
			continue
		}
		for _, value := range r.catalog.IndexEntries(x.Id, key, &pb.StoredRecord{Document: true, Body: doc}).Values {
			if taken, err := r.hasLiveEntry(c, keys.IndexEntry(c.Id, x.Id, value, nil), key); taken || err != nil {
				return x.Definition, value, err
			}
		}
	}
	return nil, nil, nil
}

// hasLiveEntry reports whether an index lists a live record under a prefix, other than the record with the key
// except.
func (r *Reader) hasLiveEntry(c *pb.Collection, prefix, except []byte) (taken bool, err error) {
	err = storage.Walk(r.view.Snapshot, keys.PrefixSpan(prefix), func(k, _ []byte) error {
		key := k[len(prefix):]
		record, err := r.resolver.LoadRecord(c.Id, key)
		if record == nil || bytes.Equal(key, except) {
			return err
		}
		if _, taken, err = r.selects(c, Selection{}, key, record); taken && err == nil {
			return storage.ErrStop
		}
		return err
	})
	return taken, err
}
