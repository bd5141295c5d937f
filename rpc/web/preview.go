package web

import (
	"context"
	"crypto/sha256"
	"encoding/binary"
	"iter"
	"slices"

	"github.com/lapse/lapse/fsm/query"
	"github.com/lapse/lapse/fsm/state"
	"github.com/lapse/lapse/model/pb"
)

// This file has the code that the preview of an erase and the preview of a release of holds share. Each preview
// reads one view of the state, which stays the same throughout, as an export does.

// sampleSize is how many keys a preview shows of each group of records.
const sampleSize = 10

// sample counts a group of records, and has the keys of the first few.
type sample struct {
	Count uint64   `json:"count"`
	Keys  [][]byte `json:"keys,omitempty"`
}

// with returns the sample with one more record. If key is nil, the record is only counted.
func (s sample) with(key []byte) sample {
	if s.Count++; key != nil && len(s.Keys) < sampleSize {
		s.Keys = append(s.Keys, key)
	}
	return s
}

// digestOf returns a hash that identifies a set of records, given the revisions that created them. It sorts
// createdRevisions in place. A record that has been deleted and written again counts as a different record.
func digestOf(createdRevisions []uint64) []byte {
	slices.Sort(createdRevisions)
	digest := sha256.New()
	for _, revision := range createdRevisions {
		digest.Write(binary.BigEndian.AppendUint64(nil, revision))
	}
	return digest.Sum(nil)
}

// selectKey returns the selection of the live record under one key.
func selectKey(collection string, key []byte) query.Selection {
	return query.Selection{Collection: collection, From: key, To: slices.Concat(key, []byte{0})}
}

// scan yields the records of a selection at the view's own time, in any order. An error is the last thing it yields.
func scan(ctx context.Context, view *state.View, selection query.Selection) iter.Seq2[*pb.Record, error] {
	return func(yield func(*pb.Record, error) bool) {
		reader := query.At(view, view.Clock())
		for next := (query.Scan{Selection: selection, AnyOrder: true}); ; {
			page, err := reader.Scan(ctx, next)
			if err == nil {
				err = ctx.Err()
			}
			if err != nil {
				yield(nil, err)
				return
			}
			for _, record := range page.Records {
				if !yield(record, nil) {
					return
				}
			}
			if next.After = page.Cursor; next.After == nil {
				return
			}
		}
	}
}

// holdNames returns the names of the holds, sorted and without duplicates. It leaves out the holds that have no
// name.
func holdNames(holds []*pb.LegalHold) []string {
	names := []string{}
	for _, hold := range holds {
		if hold.Name != "" {
			names = append(names, hold.Name)
		}
	}
	slices.Sort(names)
	return slices.Compact(names)
}
