package mql

import (
	"bytes"
	"context"
	"encoding/binary"
	"slices"
	"strings"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/lapse/lapse/model/collation"
	"github.com/lapse/lapse/model/document"
	"github.com/lapse/lapse/model/index"
	"github.com/lapse/lapse/model/pb"
	"github.com/lapse/lapse/rpc/mongodb/code"
	"github.com/lapse/lapse/rpc/mongodb/expr"
	"github.com/lapse/lapse/rpc/mongodb/value"
)

// maxBufferedDocumentBytes is how many bytes of rows a sort buffers together with their documents. Beyond that it keeps
// further rows without their documents, if the documents can be read again (Sorting.Rereads) and more than one row is
// wanted.
const maxBufferedDocumentBytes = 8 << 20

// Sort is a list of fields to sort by. An empty Sort allows any order.
type Sort []SortField

// SortField is one field of a Sort.
type SortField struct {
	// Path is nil for $natural, which is the order in which the records were created.
	Path    []string
	Reverse bool
	// Collation is how its strings are compared. An index gives the order only if this is nil.
	Collation *collation.Collation
}

// Name is the dotted path.
func (f SortField) Name() string { return strings.Join(f.Path, ".") }

// ParseSort parses a sort specification such as {"age": -1}. A nil doc gives an empty Sort.
func ParseSort(doc bson.Raw) (s Sort, err error) {
	for name, v := range document.Fields(doc) {
		var f SortField
		switch direction, _ := value.Whole(v); {
		case value.Operator(v) == "$meta":
			return nil, code.Unsupported("sorting by $meta")
		case direction != 1 && direction != -1:
			return nil, code.Code(15975).Errorf("the order of %.80q is 1 for ascending or -1 for descending", name)
		case len(s) == expr.MaxSortFields:
			return nil, code.BadValue.Errorf("a sort has up to %d fields", expr.MaxSortFields)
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

// Sort is ParseSort under the statement's collation.
func (p *Parser) Sort(doc bson.Raw) (Sort, error) {
	s, err := ParseSort(doc)
	for i := range s {
		if s[i].Path != nil {
			s[i].Collation = p.Collation
		}
	}
	return s, err
}

// ranked is a Row with its sort key, rank, which compares bytewise. The first lead bytes of rank encode the first
// field.
type ranked struct {
	*Row
	rank []byte
	lead int
}

func (r ranked) size() int { return r.Size() + len(r.rank) }

// keysOf returns a document to take the field's sort value from. Under a collation, it has the field's strings
// replaced by the collation's sort keys.
func (f SortField) keysOf(doc bson.Raw) bson.Raw {
	if f.Collation == nil {
		return doc
	}
	return value.With(f.Path[0], f.Collation.Key(document.Field(doc, f.Path[0]))).Raw()
}

func (s Sort) rank(row *Row) (r ranked, err error) {
	r.Row = row
	for i, f := range s {
		ordered := binary.BigEndian.AppendUint64(nil, row.Created)
		if f.Path != nil {
			if ordered, err = index.SortValue(&pb.StoredRecord{Document: true, Body: f.keysOf(row.Doc)}, f.Path, f.Reverse); err != nil {
				return r, code.BadValue.Errorf("a document cannot be sorted by %.80q: %v", f.Name(), err)
			}
		}
		// No encoded value is a prefix of another, so complementing the bytes reverses the order.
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

// Sorting is a Sort with the options for applying it to one Stream.
type Sorting struct {
	Sort
	// MaxRows is how many rows are wanted; 0 for all.
	MaxRows int64
	// Presorted, if set, reports whether the rows already come in the order of the first field. It is called after
	// the first row has been read.
	Presorted func() bool
	// Rereads is set if the rows are unmodified stored records, which Run.Current can read again.
	Rereads bool
}

// Open returns the rows in order. The sort is stable.
func (s Sorting) Open(in Stream, run Run) Stream {
	if len(s.Sort) == 0 {
		return in
	}
	h := &sortBuffer{Sorting: s, memory: run.Memory}
	var sorted []ranked
	var next *Row
	ended := false
	return run.Current(func(ctx context.Context) (_ *Row, err error) {
		for len(sorted) == 0 {
			if next == nil && !ended {
				next, err = in(ctx)
			}
			if row := next; row == nil || err != nil || s.presorted() && len(s.Sort) == 1 {
				next, ended = nil, row == nil
				return row, err
			}
			if next, err = h.fill(ctx, next, in); err != nil {
				return nil, err
			}
			h.sortAndTrim()
			sorted, ended, h.rows, h.size = h.rows, next == nil, nil, 0
		}
		first := sorted[0]
		sorted[0], sorted = ranked{}, sorted[1:]
		run.Memory.Give(first.size())
		return first.Row, nil
	})
}

func (s Sorting) presorted() bool { return s.Presorted != nil && s.Presorted() }

// sortBuffer holds the rows that have to be read before the first of them can be returned.
type sortBuffer struct {
	Sorting
	memory *Account
	rows   []ranked
	size   int
}

// fill reads rows into the buffer until the input ends, or until a row is known to sort after all of them. It
// returns that row, or nil at the end of the input. row is the first row to add.
func (h *sortBuffer) fill(ctx context.Context, row *Row, in Stream) (_ *Row, err error) {
	for ; row != nil && err == nil; row, err = in(ctx) {
		r, err := h.rank(row)
		if err != nil {
			return nil, err
		}
		if len(h.rows) > 0 && h.presorted() && !bytes.HasPrefix(h.rows[0].rank, r.rank[:r.lead]) {
			return row, nil
		}
		// Trim only at twice MaxRows, so that the buffer is not sorted again for each row.
		if h.MaxRows > 0 && int64(len(h.rows))/2 >= h.MaxRows {
			h.sortAndTrim()
		}
		if h.Rereads && h.size > maxBufferedDocumentBytes && h.MaxRows != 1 {
			row.Doc = nil
		}
		h.rows, h.size = append(h.rows, r), h.size+r.size()
		if err := h.memory.Take(r.size()); err != nil {
			return nil, err
		}
	}
	return nil, err
}

// sortAndTrim sorts the rows, and drops those beyond MaxRows.
func (h *sortBuffer) sortAndTrim() {
	slices.SortStableFunc(h.rows, func(a, b ranked) int { return bytes.Compare(a.rank, b.rank) })
	if h.MaxRows > 0 && int64(len(h.rows)) > h.MaxRows {
		for _, r := range h.rows[h.MaxRows:] {
			h.size -= r.size()
			h.memory.Give(r.size())
		}
		h.rows = slices.Delete(h.rows, int(h.MaxRows), len(h.rows))
	}
}
