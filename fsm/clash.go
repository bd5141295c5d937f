package fsm

import (
	"bytes"

	"github.com/lapse/lapse/model/pb"
)

// Clash returns a unique index in which a document would have the same entry as
// a live record under another key, and that entry. The index is nil if there is none.
func (r *Reader) Clash(collection string, key, doc []byte) (*pb.IndexDefinition, []byte, error) {
	c := r.catalog.byName[collection]
	for _, x := range c.GetIndexes() {
		if !x.Definition.Unique || x.State == pb.Index_STATE_FAILED {
			continue
		}
		for _, value := range r.catalog.entries(x.Id, key, &pb.Record{Document: true, Body: doc}).Values {
			if taken, err := r.taken(c, entryKey(c.Id, x.Id, value, nil), key); taken || err != nil {
				return x.Definition, value, err
			}
		}
	}
	return nil, nil, nil
}

// taken reports whether a live record other than except is listed under a prefix.
func (r *Reader) taken(c *pb.Collection, prefix, except []byte) (taken bool, err error) {
	err = walk(r.view.snapshot, startingWith(prefix), func(k, _ []byte) error {
		key := k[len(prefix):]
		record, err := r.load(c.Id, key)
		if record == nil || bytes.Equal(key, except) {
			return err
		}
		if _, taken, err = r.pick(c, Selection{}, key, record); taken && err == nil {
			return errEnough
		}
		return err
	})
	return taken, err
}
