package query

import (
	"bytes"
	"cmp"
	"context"

	"github.com/lapse/lapse/fsm/state"
	"github.com/lapse/lapse/fsm/storage"
	"github.com/lapse/lapse/model/limit"
	"github.com/lapse/lapse/model/pb"
)

// These bound one page of a scan: the bytes that it returns, and the records and bytes that it examines. A page of
// several records stays well below the 4 MiB that gRPC clients accept by default.
const (
	PageBytes         = 1 << 20
	PageExamined      = 20_000
	pageExaminedBytes = 32 << 20
)

// Scan asks for one page of a Selection, in byte order of the key unless it says otherwise.
type Scan struct {
	Selection
	// Sort is the path of a field to order by.
	Sort string
	// ByDeadline orders the records by their effective deadlines. It needs ExpiringWithin.
	ByDeadline bool
	// AnyOrder lets the scan use whichever order costs least.
	AnyOrder bool
	Reverse  bool
	// Limit is the most records wanted; 0 for as many as a page holds.
	Limit int
	// After is a cursor from the previous page, or empty for the first page.
	After []byte
}

func (s Scan) pageLimit() int { return min(cmp.Or(s.Limit, limit.PageRecords), limit.PageRecords) }

// Page is part of a Scan. It may be short, or even empty, and still have a Cursor.
type Page struct {
	Records []*pb.Record
	// Cursors has, for each of the records, a cursor that continues after it.
	Cursors [][]byte
	// Cursor continues after everything that this page has examined. It is nil after the last page.
	Cursor []byte
}

// Scan returns one page.
func (r *Reader) Scan(ctx context.Context, s Scan) (Page, error) {
	c := r.catalog.ByName[s.Collection]
	if c == nil {
		return Page{}, nil
	}
	p, err := r.plan(c, s)
	if err != nil {
		return Page{}, err
	}
	var (
		page                      Page
		last                      []byte
		size, examined, workLimit int
	)
	keptBefore := r.metered.kept
	more, err := p.walkInOrder(ctx, func(position, key []byte, record *pb.StoredRecord) error {
		if examined == 0 {
			workLimit = r.resolver.Work + pageExaminedBytes
		}
		if examined >= PageExamined || r.resolver.Work >= workLimit {
			page.Cursor = last
			return storage.ErrStop
		}
		if record != nil {
			eff, selected, err := r.selects(c, s.Selection, key, record)
			if err != nil {
				return err
			}
			if r.resolver.Work += len(record.Body); selected {
				size += 2*len(position) + state.RecordSize(key, record) + len(record.Parent.GetKey()) + len(eff.Ancestor.GetKey()) + state.RecordOverhead + detailBytes(record, eff)
				if len(page.Records) == s.pageLimit() || len(page.Records) > 0 && size > PageBytes {
					page.Cursor = last
					return storage.ErrStop
				}
				page.Records, page.Cursors = append(page.Records, r.clientRecord(c, bytes.Clone(key), record, eff)), append(page.Cursors, p.cursor(nil, position))
			}
		}
		last, examined = p.cursor(last[:0], position), examined+1
		return nil
	})
	if err != nil {
		r.metered.kept = keptBefore
		return Page{}, err
	}
	if more {
		page.Cursor = last
	}
	return page, nil
}

// Count counts the records of a Selection.
func (r *Reader) Count(ctx context.Context, s Selection) (count uint64, err error) {
	c := r.catalog.ByName[s.Collection]
	if c == nil {
		return 0, nil
	}
	if len(s.Prefix)+len(s.From)+len(s.To) == 0 && s.Filter == nil && s.Match == nil && s.Scope == Live && s.ExpiringWithin == 0 {
		summary, err := r.Collection(ctx, s.Collection)
		return summary.Records, err
	}
	p, err := r.plan(c, Scan{Selection: s, AnyOrder: true})
	if err != nil {
		return 0, err
	}
	err = p.walkSelected(ctx, func([]byte, *pb.StoredRecord, state.EffectiveDeadline) error {
		count++
		return nil
	})
	return count, err
}

// Export passes all the records of a Selection to send, a page at a time and in byte order of the key. Any page
// may be empty. The first always is.
func (r *Reader) Export(ctx context.Context, s Selection, send func([]*pb.Record) error) error {
	if r.catalog.ByName[s.Collection] == nil {
		return state.CollectionNotFound(s.Collection)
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
		r.metered.kept = 0 // The caller has let go of the page.
		if scan.After = page.Cursor; scan.After == nil {
			break
		}
	}
	return err
}
