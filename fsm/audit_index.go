package fsm

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"fmt"
	"maps"
	"slices"

	"github.com/lapse/lapse/model/pb"
	"github.com/lapse/lapse/ttl"
)

// expectEntries weighs what the ready secondary indexes should list for a record.
func (a *auditor) expectEntries(collection uint64, key []byte, r *pb.Record) {
	for _, x := range a.view.catalog.byID[collection].GetIndexes() {
		if x.State != pb.Index_STATE_READY {
			continue
		}
		entries := a.view.catalog.entries(x.Id, key, r)
		for _, value := range entries.Values {
			a.entries[x.Id] += a.weigh(indexChange{entryKey(collection, x.Id, value, key), entryValue(key)})
		}
		if len(entries.Values) > 0 && entries.Multivalued&^x.Multivalued != 0 {
			a.problem(collection, key, fmt.Sprintf("the index %.80q does not know that the record has several values", x.Definition.Name))
		}
	}
}

func (a *auditor) countEntry(k, v []byte) {
	collection, id := binary.BigEndian.Uint64(k[1:]), binary.BigEndian.Uint64(k[9:])
	x := findIndex(a.view.catalog.byID[collection], id)
	if x != nil && isBuilding(x) {
		return
	}
	if a.entries[id] -= a.weigh(indexChange{k, v}); !x.GetDefinition().GetUnique() {
		return
	}
	_, key := parseEntry(k, v)
	switch shared := k[:len(k)-len(key)]; {
	case !bytes.Equal(shared, a.shared):
		a.shared, a.holder = append(a.shared[:0], shared...), append(a.holder[:0], key...)
	case !a.lives(collection, a.holder):
		a.holder = append(a.holder[:0], key...)
	case a.lives(collection, key):
		a.problem(collection, key, fmt.Sprintf("another live record has the same entry in the unique index %.80q", x.Definition.Name))
	}
}

func (a *auditor) lives(collection uint64, key []byte) bool {
	r, err := a.judge.load(collection, key)
	var f fate
	if r != nil {
		f, err = a.judge.fate(collection, r)
	}
	a.err = cmp.Or(a.err, err)
	return r != nil && !ttl.Due(f.due, a.view.Clock())
}

func (a *auditor) checkEntries() {
	for _, id := range slices.Sorted(maps.Keys(a.view.catalog.byID)) {
		for _, x := range a.view.catalog.byID[id].Indexes {
			if a.entries[x.Id] != 0 {
				a.problem(id, nil, fmt.Sprintf("the index %.80q does not match the records", x.Definition.Name))
			}
			delete(a.entries, x.Id)
		}
	}
	if len(a.entries) > 0 && len(a.report.Problems) < mostProblems {
		a.report.Problems = append(a.report.Problems, "there are entries of an index that does not exist")
	}
}
