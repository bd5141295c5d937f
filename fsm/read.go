package fsm

import (
	"bytes"
	"context"
	"maps"
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/lapse/lapse/internal/fault"
	"github.com/lapse/lapse/internal/filter"
	"github.com/lapse/lapse/internal/limit"
	"github.com/lapse/lapse/internal/pb"
	"github.com/lapse/lapse/ttl"
)

// Bounds on one page of a scan. A page of several records stays well below the
// 4 MiB that gRPC clients accept by default.
const (
	pageBytes         = 1 << 20
	pageExamined      = 20_000
	pageExaminedBytes = 32 << 20
)

// Reader reads a View as it stands at some time: a due record is absent.
type Reader struct {
	view   *View
	now    ttl.Time
	outran bool
}

// At returns a Reader at now, or at the view's own clock if that is later.
func (v *View) At(now ttl.Time) *Reader { return &Reader{view: v, now: max(now, v.Clock())} }

// Now is the time by which the Reader judges.
func (r *Reader) Now() ttl.Time { return r.now }

// Revision is the last revision in the view.
func (r *Reader) Revision() uint64 { return r.view.Revision() }

// Outran reports whether the Reader has hidden a record that the replicated
// clock has yet to reach. A leader with a slower clock could still show that
// record, so such a read is not linearizable.
func (r *Reader) Outran() bool { return r.outran }

func (r *Reader) hides(deadline ttl.Time) bool {
	due := ttl.Due(deadline, r.now)
	r.outran = r.outran || due && !ttl.Due(deadline, r.view.Clock())
	return due
}

// Get returns a live record.
func (r *Reader) Get(collection string, key []byte) (*pb.Record, error) {
	if c := r.view.catalog.byName[collection]; c != nil {
		record := &pb.Record{}
		found, err := load(r.view.snapshot, recordKey(c.Id, key), record)
		if err != nil {
			return nil, err
		}
		if found && !r.hides(ttl.Time(record.Deadline)) {
			record.Key = key
			return record, nil
		}
	}
	return nil, recordNotFound(collection, key)
}

// Selection picks records of one collection. Its empty parts do not narrow it.
type Selection struct {
	Collection string
	// From is included and To is not.
	Prefix, From, To []byte
	Filter           *filter.Filter
}

func (s Selection) span(id uint64) span {
	start := recordKey(id, s.Prefix)
	keys := span{start, pastPrefix(start)}
	keys.start = higher(keys.start, recordKey(id, s.From))
	if len(s.To) > 0 {
		keys.end = lower(keys.end, recordKey(id, s.To))
	}
	return keys
}

func higher(a, b []byte) []byte { return slices.MaxFunc([][]byte{a, b}, bytes.Compare) }
func lower(a, b []byte) []byte  { return slices.MinFunc([][]byte{a, b}, bytes.Compare) }

// pick decodes a stored record, and returns it if it is live and selected.
func (r *Reader) pick(s Selection, k, value []byte) (record *pb.Record, work filter.Work, err error) {
	record = &pb.Record{}
	if err := proto.Unmarshal(value, record); err != nil || ttl.Due(ttl.Time(record.Deadline), r.view.Clock()) {
		return nil, 0, err
	}
	if s.Filter != nil {
		if matched, err := matches(s.Filter, record, &work); err != nil {
			return nil, work, invalid("%s: %v", fault.Name(s.Collection, k[recordPrefix:]), err)
		} else if !matched {
			return nil, work, nil
		}
	}
	if r.hides(ttl.Time(record.Deadline)) {
		return nil, work, nil
	}
	return record, work, nil
}

// Scan asks for one page of a Selection.
type Scan struct {
	Selection
	Reverse bool
	// Limit is the most records wanted; 0 for as many as a page holds.
	Limit int
	// After is the Cursor of the page before.
	After []byte
}

// Page is part of a Scan. It may be short, even empty, and have a Cursor.
type Page struct {
	Records []*pb.Record
	// Cursor is the last key examined; nil if no key follows.
	Cursor []byte
}

// Scan returns one page.
func (r *Reader) Scan(s Scan) (Page, error) {
	c := r.view.catalog.byName[s.Collection]
	if c == nil {
		return Page{}, nil
	}
	keys, visit := s.span(c.Id), walk
	if s.Reverse {
		visit = walkBack
	}
	if after := recordKey(c.Id, s.After); len(s.After) > 0 && s.Reverse {
		keys.end = lower(keys.end, after)
	} else if len(s.After) > 0 {
		keys.start = higher(keys.start, append(after, 0))
	}
	most := limit.PageRecords
	if s.Limit > 0 {
		most = min(most, s.Limit)
	}
	var (
		page                          Page
		last                          []byte
		size, examined, examinedBytes int
	)
	err := visit(r.view.snapshot, keys, func(k, value []byte) error {
		record, work, err := r.pick(s.Selection, k, value)
		if err != nil {
			return err
		}
		full := len(page.Records) == most || len(page.Records) > 0 && size+len(k)+len(value) > pageBytes
		if record != nil && full || examined >= pageExamined || examinedBytes >= pageExaminedBytes {
			page.Cursor = last
			return errEnough
		}
		last = append(last[:0], k[recordPrefix:]...)
		examined, examinedBytes = examined+1, examinedBytes+len(value)+int(work)
		if record != nil {
			record.Key = bytes.Clone(last)
			page.Records, size = append(page.Records, record), size+len(k)+len(value)
		}
		return nil
	})
	return page, err
}

// Count counts the live records of a Selection.
func (r *Reader) Count(ctx context.Context, s Selection) (count uint64, err error) {
	c := r.view.catalog.byName[s.Collection]
	if c == nil {
		return 0, nil
	}
	if len(s.Prefix)+len(s.From)+len(s.To) == 0 && s.Filter == nil {
		summary, err := r.Collection(ctx, s.Collection)
		return summary.Records, err
	}
	err = walk(r.view.snapshot, s.span(c.Id), func(k, value []byte) error {
		record, _, err := r.pick(s, k, value)
		if err != nil {
			return err
		}
		if record != nil {
			count++
		}
		return ctx.Err()
	})
	return count, err
}

// Summary describes a collection.
type Summary struct {
	Settings *pb.Collection
	// Records are live. Those in Backlog are due, and not yet swept.
	Records, Backlog uint64
	// BacklogSince is when the oldest of the backlog fell due; ttl.Never if there is none.
	BacklogSince     ttl.Time
	Bytes, FeedBytes uint64
	FeedAfter        uint64
}

// Collection describes one collection.
func (r *Reader) Collection(ctx context.Context, name string) (Summary, error) {
	c := r.view.catalog.byName[name]
	if c == nil {
		return Summary{}, collectionNotFound(name)
	}
	tally, err := loadTally(r.view.snapshot, r.view.meta, name)
	if err != nil {
		return Summary{}, err
	}
	s := Summary{
		Settings: c, BacklogSince: ttl.Never,
		Bytes: tally.Bytes, FeedBytes: tally.FeedEnd - tally.FeedStart, FeedAfter: tally.FeedAfter,
	}
	err = walk(r.view.snapshot, expirySpan(c.Id, r.now), func(k, _ []byte) error {
		if _, slot, _ := parseExpiryKey(k); r.hides(slot) {
			s.Backlog, s.BacklogSince = s.Backlog+1, min(s.BacklogSince, slot)
		}
		return ctx.Err()
	})
	s.Records = tally.Records - s.Backlog
	return s, err
}

// Collections describes every collection, in order of name.
func (r *Reader) Collections(ctx context.Context) ([]Summary, error) {
	var all []Summary
	for _, name := range slices.Sorted(maps.Keys(r.view.catalog.byName)) {
		summary, err := r.Collection(ctx, name)
		if err != nil {
			return nil, err
		}
		all = append(all, summary)
	}
	return all, nil
}
