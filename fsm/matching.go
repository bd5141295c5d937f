package fsm

import (
	"cmp"

	"github.com/lapse/lapse/model/filter"
	"github.com/lapse/lapse/model/pb"
)

// deleteMatching is given its keys, and does not look for them: how a scan is
// planned may differ between releases, and what an entry does may not.
func (t *txn) deleteMatching(d *pb.DeleteMatching) (_ *pb.Deleted, err error) {
	selection := Selection{Collection: d.Collection}
	if len(d.Filter) > 0 {
		if selection.Filter, err = filter.Parse(d.Filter); err != nil {
			return nil, invalid("%s: %v", d.Collection, err)
		}
	}
	outcome, enough := &pb.Deleted{}, t.work+stepBytes
	for _, key := range d.Keys {
		if t.work > enough {
			break
		}
		s, err := t.locate(&pb.Operation{Collection: d.Collection, Key: key})
		if err != nil {
			return nil, err
		}
		if outcome.Examined++; s.live == nil {
			continue
		}
		matched, work, err := selection.matches(key, s.live)
		switch t.work += int(work); {
		case err != nil:
			return nil, err
		case !matched:
		case s.live.Held:
			outcome.Held++
		default:
			outcome.Deleted++
			t.remove(s.collection, key, s.live, s.before, pb.Cause_CAUSE_DELETED)
		}
	}
	return outcome, nil
}

func validateDeleteMatching(d *pb.DeleteMatching) error {
	for _, key := range d.Keys {
		if err := ValidateKey(d.Collection, key); err != nil {
			return err
		}
	}
	return cmp.Or(ValidateBatchSize(len(d.Keys)), validateFilter(d.Filter))
}
