package mql

import (
	"bytes"
	"context"
	"encoding/binary"
	"slices"
	"strings"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/lapse/lapse/model/document"
	"github.com/lapse/lapse/model/index"
	"github.com/lapse/lapse/model/pb"
	"github.com/lapse/lapse/rpc/mongodb/code"
	"github.com/lapse/lapse/rpc/mongodb/value"
)

const (
	mostSortFields = 32
	// keptDocuments is the size above which a sort that may lets go of its documents.
	keptDocuments = 8 << 20
)

// Sort is an order. An empty one is any.
type Sort []SortField

// SortField is one of a Sort.
type SortField struct {
	// Path is nil for $natural, the order in which records were made.
	Path    []string
	Reverse bool
}

// Name is the dotted path.
func (f SortField) Name() string { return strings.Join(f.Path, ".") }

// ParseSort reads a document, which may be nil.
func ParseSort(doc bson.Raw) (s Sort, err error) {
	for name, v := range document.Fields(doc) {
		var f SortField
		switch direction, _ := value.Whole(v); {
		case value.Operator(v) == "$meta":
			return nil, code.Unsupported("sorting by $meta")
		case direction != 1 && direction != -1:
			return nil, code.Code(15975).Errorf("the order of %.80q is 1 for ascending or -1 for descending", name)
		case len(s) == mostSortFields:
			return nil, code.BadValue.Errorf("a sort has up to %d fields", mostSortFields)
		default:
			f.Reverse = direction < 0
		}
		if string(name) != "$natural" {
			if f.Path, err = Path(string(name)); err != nil {
				return nil, err
			}
		}
		s = append(s, f)
	}
	return s, nil
}

// ranked is a Row with bytes that compare as it sorts. The first lead of them are of the first field.
type ranked struct {
	*Row
	rank []byte
	lead int
}

func (r ranked) size() int { return r.Size() + len(r.rank) }

func (s Sort) rank(row *Row) (r ranked, err error) {
	r.Row = row
	for i, f := range s {
		ordered := binary.BigEndian.AppendUint64(nil, row.Created)
		if f.Path != nil {
			if ordered, err = index.SortValue(&pb.Record{Document: true, Body: row.Doc}, f.Path, f.Reverse); err != nil {
				return r, code.BadValue.Errorf("a document cannot be sorted by %.80q: %v", f.Name(), err)
			}
		}
		// No value's bytes begin another's, so their complements sort the other way.
		for _, b := range ordered {
			if f.Reverse {
				b = ^b
			}
			r.rank = append(r.rank, b)
		}
		if i == 0 {
			r.lead = len(r.rank)
		}
	}
	return r, nil
}

// Sorting is a Sort of one Stream.
type Sorting struct {
	Sort
	// Most is how many rows are wanted; 0 for all.
	Most int64
	// Led, if set, reports whether the rows come in the order of the first field. It is asked after one has come.
	Led func() bool
	// Rereads is set if the rows are records as they are stored, which Run.Current can read again.
	Rereads bool
}

// Open returns the rows in order. Those that are equal keep theirs.
func (s Sorting) Open(in Stream, run Run) Stream {
	if len(s.Sort) == 0 {
		return in
	}
	h := &heap{Sorting: s, memory: run.Memory}
	var sorted []ranked
	var next *Row
	ended := false
	return run.Current(func(ctx context.Context) (_ *Row, err error) {
		for len(sorted) == 0 {
			if next == nil && !ended {
				next, err = in(ctx)
			}
			if row := next; row == nil || err != nil || s.led() && len(s.Sort) == 1 {
				next, ended = nil, row == nil
				return row, err
			}
			if next, err = h.fill(ctx, next, in); err != nil {
				return nil, err
			}
			h.cut()
			sorted, ended, h.rows, h.size = h.rows, next == nil, nil, 0
		}
		first := sorted[0]
		sorted[0], sorted = ranked{}, sorted[1:]
		run.Memory.Give(first.size())
		return first.Row, nil
	})
}

func (s Sorting) led() bool { return s.Led != nil && s.Led() }

// heap holds the rows that have to be seen together before the first of them is known.
type heap struct {
	Sorting
	memory *Account
	rows   []ranked
	size   int
}

// fill takes rows up to the end, or to one that is known to follow them all, which it returns.
func (h *heap) fill(ctx context.Context, row *Row, in Stream) (_ *Row, err error) {
	for ; row != nil && err == nil; row, err = in(ctx) {
		r, err := h.rank(row)
		if err != nil {
			return nil, err
		}
		if len(h.rows) > 0 && h.led() && !bytes.HasPrefix(h.rows[0].rank, r.rank[:r.lead]) {
			return row, nil
		}
		if h.Most > 0 && int64(len(h.rows))/2 >= h.Most {
			h.cut()
		}
		if h.Rereads && h.size > keptDocuments && h.Most != 1 {
			row.Doc = nil
		}
		h.rows, h.size = append(h.rows, r), h.size+r.size()
		if err := h.memory.Take(r.size()); err != nil {
			return nil, err
		}
	}
	return nil, err
}

// cut sorts the rows, and lets go of those beyond the most that are wanted.
func (h *heap) cut() {
	slices.SortStableFunc(h.rows, func(a, b ranked) int { return bytes.Compare(a.rank, b.rank) })
	if h.Most > 0 && int64(len(h.rows)) > h.Most {
		for _, r := range h.rows[h.Most:] {
			h.size -= r.size()
			h.memory.Give(r.size())
		}
		h.rows = slices.Delete(h.rows, int(h.Most), len(h.rows))
	}
}
