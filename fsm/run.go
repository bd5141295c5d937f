package fsm

import (
	"cmp"
	"context"
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/lapse/lapse/model/errcode"
	"github.com/lapse/lapse/model/pb"
)

// Run is adjacent records of a collection, or entries of one of its indexes, for
// a door that plans for itself. A position is a record's key, after its entry's value if it has one.
type Run struct {
	Collection string
	// Index is empty for the records.
	Index string
	// From is included and To is not. Either may be nil.
	From, To []byte
	Reverse  bool
}

// Walk gives visit each live record of a Run, until it returns false. Those that
// are due are passed over, however many. The key is valid only during the call.
// visit may keep about a page of the records.
func (r *Reader) Walk(ctx context.Context, run Run, visit func(key []byte, record *pb.Record) (more bool)) error {
	c := r.catalog.byName[run.Collection]
	if c == nil {
		return collectionNotFound(run.Collection)
	}
	prefix := recordKey(c.Id, nil)
	if run.Index != "" {
		i := slices.IndexFunc(c.Indexes, indexNamed(run.Index))
		if i < 0 || c.Indexes[i].State != pb.Index_STATE_READY {
			return errcode.New(errcode.NotFound, "%s has no index %.80q that is ready", c.Name, run.Index)
		}
		prefix = entryKey(c.Id, c.Indexes[i].Id, nil, nil)
	}
	direction, kept := walk, 0
	if run.Reverse {
		direction = walkBack
	}
	return direction(r.view.snapshot, Selection{From: run.From, To: run.To}.under(prefix), func(k, v []byte) (err error) {
		key, record := k[recordPrefix:], &pb.Record{}
		if run.Index == "" {
			err = proto.Unmarshal(v, record)
		} else {
			_, key = parseEntry(k, v)
			record, err = r.load(c.Id, key)
		}
		if err != nil || record == nil {
			return err
		}
		f, err := r.fate(c.Id, record)
		if err != nil || r.hides(f.due) {
			return cmp.Or(err, ctx.Err())
		}
		if size := recordSize(key, record); kept < pageBytes {
			r.keep(size)
			kept += size
		}
		if !visit(key, record) {
			return errEnough
		}
		return ctx.Err()
	})
}

// Events is View.Feed.
func (r *Reader) Events(q FeedQuery, after uint64) (FeedPage, error) {
	page, err := r.view.Feed(q, after)
	r.keep(page.Bytes)
	return page, err
}

// EventsAfter is View.FeedStart.
func (r *Reader) EventsAfter(collection string) (uint64, error) { return r.view.FeedStart(collection) }
