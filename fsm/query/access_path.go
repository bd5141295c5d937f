package query

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"

	"github.com/lapse/lapse/fsm/keys"
	"github.com/lapse/lapse/fsm/storage"
	"github.com/lapse/lapse/model/errcode"
	"github.com/lapse/lapse/model/index"
	"github.com/lapse/lapse/model/limit"
	"github.com/lapse/lapse/model/pb"
)

// sortedKeys is how many keys a page takes from an index in another order.
// The filter may reject some of them.
const sortedKeys = 4 * limit.PageRecords

// candidateVisitor is given each place that a way passes. Its record is nil if there is
// nothing new there. The bytes are valid only during the call.
type candidateVisitor func(position, key []byte, record *pb.Record) error

// walkInOrder goes through the way in the scan's order. more is set if it has run out
// of what it had sorted, and other records follow.
func (w *accessPath) walkInOrder(ctx context.Context, at candidateVisitor) (more bool, err error) {
	if !w.needsSort() {
		return false, w.walkUnsorted(w.after, at)
	}
	first, err := w.sort(ctx)
	for _, p := range first.entries {
		var record *pb.Record
		if err == nil {
			record, err = w.resolver.LoadRecord(w.collection.Id, p.key)
		}
		if err == nil {
			err = at(p.position, p.key, record)
		}
	}
	if errors.Is(err, storage.ErrStop) {
		return false, nil
	}
	return first.dropped, err
}

// walkUnsorted goes through the records or the index, in their own order.
func (w *accessPath) walkUnsorted(after []byte, at candidateVisitor) error {
	if w.index == nil {
		prefix := keys.Record(w.collection.Id, nil)
		return w.walkSpans(prefix, []keys.Span{w.spanUnder(prefix)}, after, storage.Decoding(func(k []byte, record *pb.Record) error {
			return at(k[keys.RecordPrefixLen:], k[keys.RecordPrefixLen:], record)
		}))
	}
	return w.walkIndex(after, func(k, v []byte) (err error) {
		value, key := keys.ParseIndexEntry(k, v)
		var record *pb.Record
		if w.containsKey(key) {
			record, err = w.resolver.LoadRecord(w.collection.Id, key)
		}
		if err != nil {
			return err
		}
		if record != nil && !w.isFirstEntry(value, key, record) {
			w.resolver.Work, record = w.resolver.Work+len(record.Body), nil
		}
		if w.order == byEntry {
			return at(k[keys.IndexPrefixLen:], key, record)
		}
		return at(key, key, record)
	})
}

// walkIndex goes through the part of the index that may hold a selected record.
func (w *accessPath) walkIndex(after []byte, visit storage.Visitor) error {
	prefix := keys.IndexEntry(w.collection.Id, w.index.Id, nil, nil)
	spans := make([]keys.Span, len(w.indexPlan.Ranges))
	for i, r := range w.indexPlan.Ranges {
		if spans[i] = (keys.Between(slices.Concat(prefix, r.Start), slices.Concat(prefix, r.End))); w.indexPlan.ByKey {
			if spans[i] = w.spanUnder(spans[i].Start); w.order != byEntry {
				prefix = slices.Concat(prefix, r.Start)
			}
		}
	}
	return w.walkSpans(prefix, spans, after, visit)
}

// walkSpans walks ascending spans in the scan's direction, from behind prefix and after.
func (w *accessPath) walkSpans(prefix []byte, spans []keys.Span, after []byte, visit storage.Visitor) (err error) {
	direction, from, ended := storage.Walk, slices.Concat(prefix, after), false
	if w.Reverse {
		direction = storage.WalkBack
		slices.Reverse(spans)
	}
	for _, span := range spans {
		if after != nil && w.Reverse {
			span = span.Before(from)
		} else if after != nil {
			span = span.After(from)
		}
		err = direction(w.view.Snapshot, span, func(k, v []byte) error {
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

// isFirstEntry reports whether the scan meets no other entry of a record before this
// one. That needs no memory of earlier pages.
func (w *accessPath) isFirstEntry(value, key []byte, record *pb.Record) bool {
	if w.index.Multivalued == 0 || w.indexPlan.ByKey {
		return true
	}
	entries := w.catalog.IndexEntries(w.index.Id, key, record)
	w.resolver.Work += int(entries.Work)
	return !slices.ContainsFunc(entries.Values, func(other []byte) bool {
		return w.precedes(other, value) && w.indexPlan.Holds(other)
	})
}

func (s Scan) compare(a, b []byte) int {
	if s.Reverse {
		a, b = b, a
	}
	return bytes.Compare(a, b)
}

func (s Scan) precedes(a, b []byte) bool { return s.compare(a, b) < 0 }

// walkSelected visits every selected record, in the order in which they are read.
func (w *accessPath) walkSelected(ctx context.Context, visit func(key []byte, record *pb.Record) error) error {
	return w.walkUnsorted(nil, func(_, key []byte, record *pb.Record) error {
		if record == nil {
			return ctx.Err()
		}
		_, selected, err := w.selects(w.collection, w.Selection, key, record)
		if selected && err == nil {
			err = visit(key, record)
		}
		return cmp.Or(err, ctx.Err())
	})
}

// sort reads all of the way, and keeps the first places behind the cursor.
func (w *accessPath) sort(ctx context.Context) (*topK, error) {
	first := &topK{path: w, k: sortedKeys}
	defer first.truncate()
	if w.order == byKey {
		return first, w.walkIndex(nil, func(k, v []byte) error {
			if _, key := keys.ParseIndexEntry(k, v); w.containsKey(key) {
				first.offer(nil, key)
			}
			return ctx.Err()
		})
	}
	first.k = w.pageLimit()
	path, found := strings.Split(w.Sort, "."), 0
	return first, w.walkSelected(ctx, func(key []byte, record *pb.Record) error {
		if found++; found > limit.SortRecords && first.k == limit.PageRecords {
			return invalid("more than %d records of %s would be sorted for every page; index %.80q, narrow the filter, or give a limit below %d",
				limit.SortRecords, w.collection.Name, w.Sort, limit.PageRecords)
		}
		value, err := index.SortValue(record, path, w.Reverse)
		if err != nil {
			return invalid("%s cannot be sorted: %v", errcode.Name(w.collection.Name, key), err)
		}
		first.offer(value, key)
		return nil
	})
}

// topK keeps the first places of those that it is offered.
type topK struct {
	path    *accessPath
	k       int
	entries []sortEntry
	dropped bool
}

type sortEntry struct{ position, key []byte }

func (l *topK) offer(value, key []byte) {
	position := slices.Concat(value, key)
	if l.path.after != nil && !l.path.precedes(l.path.after, position) || l.dropped && !l.path.precedes(position, l.entries[l.k-1].position) {
		return
	}
	if l.entries = append(l.entries, sortEntry{position, position[len(value):]}); len(l.entries) == 2*l.k {
		l.truncate()
	}
}

func (l *topK) truncate() {
	slices.SortFunc(l.entries, func(a, b sortEntry) int { return l.path.compare(a.position, b.position) })
	// A record with several entries is offered for each.
	l.entries = slices.CompactFunc(l.entries, func(a, b sortEntry) bool { return bytes.Equal(a.position, b.position) })
	if len(l.entries) > l.k {
		l.entries, l.dropped = l.entries[:l.k], true
	}
}
