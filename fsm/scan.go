package fsm

import (
	"bytes"
	"cmp"
	"context"

	"github.com/lapse/lapse/model/limit"
	"github.com/lapse/lapse/model/pb"
)

// Bounds on one page of a scan. A page of several records stays well below the
// 4 MiB that gRPC clients accept by default.
const (
	pageBytes         = 1 << 20
	pageExamined      = 20_000
	pageExaminedBytes = 32 << 20
)

// Scan asks for one page of a Selection, in byte order of the key unless it says otherwise.
type Scan struct {
	Selection
	// Sort is the path of a field to order by.
	Sort string
	// AnyOrder takes whichever costs least.
	AnyOrder bool
	Reverse  bool
	// Limit is the most records wanted; 0 for as many as a page holds.
	Limit int
	// After is a cursor of the page before.
	After []byte
}

func (s Scan) most() int { return min(cmp.Or(s.Limit, limit.PageRecords), limit.PageRecords) }

// Page is part of a Scan. It may be short, even empty, and have a Cursor.
type Page struct {
	Records []*pb.Record
	// Cursors continues behind each of the records.
	Cursors [][]byte
	// Cursor continues behind all that was examined; nil if nothing follows.
	Cursor []byte
}

// Scan returns one page.
func (r *Reader) Scan(ctx context.Context, s Scan) (Page, error) {
	c := r.catalog.byName[s.Collection]
	if c == nil {
		return Page{}, nil
	}
	w, err := r.plan(c, s)
	if err != nil {
		return Page{}, err
	}
	var (
		page                         Page
		last                         []byte
		size, kept, examined, enough int
	)
	more, err := w.visit(ctx, func(position, key []byte, record *pb.Record) error {
		if examined == 0 {
			enough = r.work + pageExaminedBytes
		}
		if examined >= pageExamined || r.work >= enough {
			page.Cursor = last
			return errEnough
		}
		if record != nil {
			f, selected, err := r.pick(c, s.Selection, key, record)
			if err != nil {
				return err
			}
			if r.work += len(record.Body); selected {
				size += 2*len(position) + recordSize(key, record) + len(record.Parent.GetKey()) + len(f.ancestor.GetKey()) + recordOverhead
				if len(page.Records) == s.most() || len(page.Records) > 0 && size > pageBytes {
					page.Cursor = last
					return errEnough
				}
				page.Records, page.Cursors = append(page.Records, r.present(c, bytes.Clone(key), record, f)), append(page.Cursors, w.cursor(nil, position))
				kept += keptSize(key, record)
			}
		}
		last, examined = w.cursor(last[:0], position), examined+1
		return nil
	})
	if err != nil {
		r.keep(-kept)
		return Page{}, err
	}
	if more {
		page.Cursor = last
	}
	return page, nil
}

// Count counts the records of a Selection.
func (r *Reader) Count(ctx context.Context, s Selection) (count uint64, err error) {
	c := r.catalog.byName[s.Collection]
	if c == nil {
		return 0, nil
	}
	if len(s.Prefix)+len(s.From)+len(s.To) == 0 && s.Filter == nil && s.Match == nil && s.Scope == Live {
		summary, err := r.Collection(ctx, s.Collection)
		return summary.Records, err
	}
	w, err := r.plan(c, Scan{Selection: s, AnyOrder: true})
	if err != nil {
		return 0, err
	}
	err = w.selected(ctx, func([]byte, *pb.Record) error {
		count++
		return nil
	})
	return count, err
}

// Export gives the records of a Selection to send, a page at a time and in byte
// order of the key. A page may be empty, and the first is.
func (r *Reader) Export(ctx context.Context, s Selection, send func([]*pb.Record) error) error {
	if r.catalog.byName[s.Collection] == nil {
		return collectionNotFound(s.Collection)
	}
	err := send(nil)
	for scan := (Scan{Selection: s}); err == nil; {
		var page Page
		if page, err = r.Scan(ctx, scan); err == nil {
			err = ctx.Err()
		}
		if err == nil {
			err = send(page.Records)
		}
		r.forgetKept()
		if scan.After = page.Cursor; scan.After == nil {
			break
		}
	}
	return err
}
