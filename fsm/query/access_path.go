package query

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"

	"github.com/lapse/lapse/fsm/keys"
	"github.com/lapse/lapse/fsm/state"
	"github.com/lapse/lapse/fsm/storage"
	"github.com/lapse/lapse/model/errcode"
	"github.com/lapse/lapse/model/index"
	"github.com/lapse/lapse/model/limit"
	"github.com/lapse/lapse/model/pb"
)

// keysPerSortedPage is how many keys one page takes from an index that is not in key order. It is more than a page holds,
// because the filter may reject some of them.
const keysPerSortedPage = 4 * limit.PageRecords

// candidateVisitor is called for each position that an access path passes. A position is the bytes by which the scan is
// ordered, and which a cursor holds: a key, perhaps after a value or a deadline. The record is nil if the position has
// nothing to return: its key is not selected, or the scan has met its record before. The slices are valid only during
// the call.
type candidateVisitor func(position, key []byte, record *pb.StoredRecord) error

// walkInOrder visits the path's candidates after the cursor, in the scan's order. If the path has to be sorted, the
// sort keeps only the first candidates, and only those are visited. more is then set if all of them have been
// visited, and the sort has dropped later candidates.
func (p *accessPath) walkInOrder(ctx context.Context, at candidateVisitor) (more bool, err error) {
	if !p.needsSort() {
		return false, p.walkUnsorted(p.after, at)
	}
	first, err := p.sort(ctx)
	for _, entry := range first.entries {
		var record *pb.StoredRecord
		if err == nil {
			record, err = p.resolver.LoadRecord(p.collection.Id, entry.key)
		}
		if err == nil {
			err = at(entry.position, entry.key, record)
		}
	}
	if errors.Is(err, storage.ErrStop) {
		return false, nil
	}
	return first.dropped, err
}

// walkUnsorted visits the path's candidates after a position, in the order in which the records or the index
// entries are stored.
func (p *accessPath) walkUnsorted(after []byte, at candidateVisitor) error {
	if p.ids != nil {
		return p.walkByID(after, at)
	}
	if p.readsExpiryIndex {
		return p.walkExpiryIndex(after, at)
	}
	if p.index == nil {
		prefix := keys.Record(p.collection.Id, nil)
		return p.walkSpans(prefix, []keys.Span{p.spanUnder(prefix)}, after, storage.Decoding(func(k []byte, record *pb.StoredRecord) error {
			return at(k[keys.RecordPrefixLen:], k[keys.RecordPrefixLen:], record)
		}))
	}
	return p.walkIndex(after, func(k, v []byte) (err error) {
		value, key := keys.ParseIndexEntry(k, v)
		var record *pb.StoredRecord
		if p.containsKey(key) {
			record, err = p.resolver.LoadRecord(p.collection.Id, key)
		}
		if err != nil {
			return err
		}
		if record != nil && !p.isFirstEntry(value, key, record) {
			p.resolver.Work, record = p.resolver.Work+len(record.Body), nil
		}
		if p.order == byEntry {
			return at(k[keys.IndexPrefixLen:], key, record)
		}
		return at(key, key, record)
	})
}

// walkIndex visits the entries in the ranges of the index that may list a selected record.
func (p *accessPath) walkIndex(after []byte, visit storage.Visitor) error {
	prefix := keys.IndexEntry(p.collection.Id, p.index.Id, nil, nil)
	spans := make([]keys.Span, len(p.indexPlan.Ranges))
	for i, r := range p.indexPlan.Ranges {
		// With ByKey, the range is the entries of one value, which are in order of key, so the selection's bounds on
		// keys narrow it. Unless the order is byEntry, a position is then only a key, and the value belongs to the
		// prefix.
		if spans[i] = (keys.Between(slices.Concat(prefix, r.Start), slices.Concat(prefix, r.End))); p.indexPlan.ByKey {
			if spans[i] = p.spanUnder(spans[i].Start); p.order != byEntry {
				prefix = slices.Concat(prefix, r.Start)
			}
		}
	}
	return p.walkSpans(prefix, spans, after, visit)
}

// walkSpans walks spans, which are in ascending order, in the scan's direction. If after is not nil, it starts
// beyond the key that is prefix followed by after.
func (p *accessPath) walkSpans(prefix []byte, spans []keys.Span, after []byte, visit storage.Visitor) (err error) {
	direction, from, ended := storage.Walk, slices.Concat(prefix, after), false
	if p.Reverse {
		direction = storage.WalkBack
		slices.Reverse(spans)
	}
	for _, span := range spans {
		if after != nil && p.Reverse {
			span = span.Before(from)
		} else if after != nil {
			span = span.After(from)
		}
		err = direction(p.view.Snapshot, span, func(k, v []byte) error {
			err := visit(k, v)
			ended = err != nil
			return err
		})
		if ended || err != nil {
			break
		}
	}
	return err
}

// isFirstEntry reports whether an index entry is the first of its record that the scan meets. It recomputes the
// record's entries, so that a scan need not remember the records of earlier pages.
func (p *accessPath) isFirstEntry(value, key []byte, record *pb.StoredRecord) bool {
	if p.index.Multivalued == 0 || p.indexPlan.ByKey {
		return true
	}
	entries := p.catalog.IndexEntries(p.index.Id, key, record)
	p.resolver.Work += int(entries.Work)
	return !slices.ContainsFunc(entries.Values, func(other []byte) bool {
		return p.precedes(other, value) && p.indexPlan.Contains(other)
	})
}

// compare compares two positions in the scan's direction.
func (s Scan) compare(a, b []byte) int {
	if s.Reverse {
		a, b = b, a
	}
	return bytes.Compare(a, b)
}

func (s Scan) precedes(a, b []byte) bool { return s.compare(a, b) < 0 }

// walkSelected visits every selected record, in the order in which they are read.
func (p *accessPath) walkSelected(ctx context.Context, visit func(key []byte, record *pb.StoredRecord, eff state.EffectiveDeadline) error) error {
	return p.walkUnsorted(nil, func(_, key []byte, record *pb.StoredRecord) error {
		if record == nil {
			return ctx.Err()
		}
		eff, selected, err := p.selects(p.collection, p.Selection, key, record)
		if selected && err == nil {
			err = visit(key, record, eff)
		}
		return cmp.Or(err, ctx.Err())
	})
}

// sort reads the whole path, and returns the first positions after the cursor, in the scan's order.
func (p *accessPath) sort(ctx context.Context) (*topK, error) {
	first := &topK{path: p, k: keysPerSortedPage}
	defer first.truncate()
	if p.order == byKey {
		return first, p.walkIndex(nil, func(k, v []byte) error {
			if _, key := keys.ParseIndexEntry(k, v); p.containsKey(key) {
				first.offer(nil, key)
			}
			return ctx.Err()
		})
	}
	first.k = p.pageLimit()
	if p.order == byDeadline {
		return first, p.walkSelected(ctx, func(key []byte, _ *pb.StoredRecord, eff state.EffectiveDeadline) error {
			first.offer(deadlinePosition(eff.DueAt), key)
			return nil
		})
	}
	path, found := strings.Split(p.Sort, "."), 0
	return first, p.walkSelected(ctx, func(key []byte, record *pb.StoredRecord, _ state.EffectiveDeadline) error {
		// The bound does not apply to a scan whose own limit is less than a full page.
		if found++; found > limit.SortRecords && first.k == limit.PageRecords {
			return invalid("more than %d records of %s would be sorted for every page; index %.80q, narrow the filter, or give a limit below %d",
				limit.SortRecords, p.collection.Name, p.Sort, limit.PageRecords)
		}
		value, err := index.SortValue(record, path, p.Reverse)
		if err != nil {
			return invalid("%s cannot be sorted: %v", errcode.Name(p.collection.Name, key), err)
		}
		first.offer(value, key)
		return nil
	})
}

// topK keeps the first k entries after the cursor, of all that it is offered. dropped is set once it has discarded
// a later one.
type topK struct {
	path    *accessPath
	k       int
	entries []sortEntry
	dropped bool
}

type sortEntry struct{ position, key []byte }

func (top *topK) offer(value, key []byte) {
	position := slices.Concat(value, key)
	if top.path.after != nil && !top.path.precedes(top.path.after, position) || top.dropped && !top.path.precedes(position, top.entries[top.k-1].position) {
		return
	}
	if top.entries = append(top.entries, sortEntry{position, position[len(value):]}); len(top.entries) == 2*top.k {
		top.truncate()
	}
}

func (top *topK) truncate() {
	slices.SortFunc(top.entries, func(a, b sortEntry) int { return top.path.compare(a.position, b.position) })
	// A record with several index entries is offered once for each.
	top.entries = slices.CompactFunc(top.entries, func(a, b sortEntry) bool { return bytes.Equal(a.position, b.position) })
	if len(top.entries) > top.k {
		top.entries, top.dropped = top.entries[:top.k], true
	}
}
