package fsm

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"

	"google.golang.org/protobuf/proto"

	"github.com/lapse/lapse/model/errcode"
	"github.com/lapse/lapse/model/index"
	"github.com/lapse/lapse/model/limit"
	"github.com/lapse/lapse/model/pb"
)

// sortedKeys is how many keys a page takes from an index in another order.
// The filter may reject some of them.
const sortedKeys = 4 * limit.PageRecords

// stop is given each place that a way passes. Its record is nil if there is
// nothing new there. The bytes are valid only during the call.
type stop func(position, key []byte, record *pb.Record) error

// visit goes through the way in the scan's order. more is set if it has run out
// of what it had sorted, and other records follow.
func (w *way) visit(ctx context.Context, at stop) (more bool, err error) {
	if !w.sorts() {
		return false, w.stream(w.after, at)
	}
	first, err := w.sort(ctx)
	for _, p := range first.places {
		var record *pb.Record
		if err == nil {
			record, err = w.load(w.collection.Id, p.key)
		}
		if err == nil {
			err = at(p.position, p.key, record)
		}
	}
	if errors.Is(err, errEnough) {
		return false, nil
	}
	return first.dropped, err
}

// stream goes through the records or the index, in their own order.
func (w *way) stream(after []byte, at stop) error {
	if w.index == nil {
		prefix := recordKey(w.collection.Id, nil)
		return w.traverse(prefix, []span{w.under(prefix)}, after, func(k, value []byte) error {
			record := &pb.Record{}
			if err := proto.Unmarshal(value, record); err != nil {
				return err
			}
			return at(k[recordPrefix:], k[recordPrefix:], record)
		})
	}
	return w.entries(after, func(k, v []byte) (err error) {
		value, key := parseEntry(k, v)
		var record *pb.Record
		if w.holds(key) {
			record, err = w.load(w.collection.Id, key)
		}
		if err != nil {
			return err
		}
		if record != nil && !w.isFirst(value, key, record) {
			w.work, record = w.work+len(record.Body), nil
		}
		if w.order == byEntry {
			return at(k[indexPrefix:], key, record)
		}
		return at(key, key, record)
	})
}

// entries goes through the part of the index that may hold a selected record.
func (w *way) entries(after []byte, visit visitor) error {
	prefix := entryKey(w.collection.Id, w.index.Id, nil, nil)
	spans := make([]span, len(w.part.Ranges))
	for i, r := range w.part.Ranges {
		if spans[i] = (span{slices.Concat(prefix, r.Start), slices.Concat(prefix, r.End)}); w.part.ByKey {
			if spans[i] = w.under(spans[i].start); w.order != byEntry {
				prefix = slices.Concat(prefix, r.Start)
			}
		}
	}
	return w.traverse(prefix, spans, after, visit)
}

// traverse walks ascending spans in the scan's direction, from behind prefix and after.
func (w *way) traverse(prefix []byte, spans []span, after []byte, visit visitor) (err error) {
	direction, from, ended := walk, slices.Concat(prefix, after), false
	if w.Reverse {
		direction = walkBack
		slices.Reverse(spans)
	}
	for _, keys := range spans {
		if after != nil && w.Reverse {
			keys = keys.before(from)
		} else if after != nil {
			keys = keys.after(from)
		}
		err = direction(w.view.snapshot, keys, func(k, v []byte) error {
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

// isFirst reports whether the scan meets no other entry of a record before this
// one. That needs no memory of earlier pages.
func (w *way) isFirst(value, key []byte, record *pb.Record) bool {
	if w.index.Multivalued == 0 || w.part.ByKey {
		return true
	}
	entries := w.catalog.entries(w.index.Id, key, record)
	w.work += int(entries.Work)
	return !slices.ContainsFunc(entries.Values, func(other []byte) bool {
		return w.precedes(other, value) && w.part.Holds(other)
	})
}

func (s Scan) compare(a, b []byte) int {
	if s.Reverse {
		a, b = b, a
	}
	return bytes.Compare(a, b)
}

func (s Scan) precedes(a, b []byte) bool { return s.compare(a, b) < 0 }

// selected visits every selected record, in the order in which they are read.
func (w *way) selected(ctx context.Context, visit func(key []byte, record *pb.Record) error) error {
	return w.stream(nil, func(_, key []byte, record *pb.Record) error {
		if record == nil {
			return ctx.Err()
		}
		_, selected, err := w.pick(w.collection, w.Selection, key, record)
		if selected && err == nil {
			err = visit(key, record)
		}
		return cmp.Or(err, ctx.Err())
	})
}

// sort reads all of the way, and keeps the first places behind the cursor.
func (w *way) sort(ctx context.Context) (*shortlist, error) {
	first := &shortlist{way: w, most: sortedKeys}
	defer first.cut()
	if w.order == byKey {
		return first, w.entries(nil, func(k, v []byte) error {
			if _, key := parseEntry(k, v); w.holds(key) {
				first.offer(nil, key)
			}
			return ctx.Err()
		})
	}
	first.most = w.most()
	path, found := strings.Split(w.Sort, "."), 0
	return first, w.selected(ctx, func(key []byte, record *pb.Record) error {
		if found++; found > limit.SortRecords && first.most == limit.PageRecords {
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

// shortlist keeps the first places of those that it is offered.
type shortlist struct {
	way     *way
	most    int
	places  []place
	dropped bool
}

type place struct{ position, key []byte }

func (l *shortlist) offer(value, key []byte) {
	position := slices.Concat(value, key)
	if l.way.after != nil && !l.way.precedes(l.way.after, position) || l.dropped && !l.way.precedes(position, l.places[l.most-1].position) {
		return
	}
	if l.places = append(l.places, place{position, position[len(value):]}); len(l.places) == 2*l.most {
		l.cut()
	}
}

func (l *shortlist) cut() {
	slices.SortFunc(l.places, func(a, b place) int { return l.way.compare(a.position, b.position) })
	// A record with several entries is offered for each.
	l.places = slices.CompactFunc(l.places, func(a, b place) bool { return bytes.Equal(a.position, b.position) })
	if len(l.places) > l.most {
		l.places, l.dropped = l.places[:l.most], true
	}
}
