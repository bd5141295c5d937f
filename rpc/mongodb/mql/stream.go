package mql

import (
	"context"

	"go.mongodb.org/mongo-driver/v2/bson"
)

// Row is one document as it passes through the stages of a query.
type Row struct {
	// Doc is nil if a sort has dropped it to save memory, until Run.Current reads it again.
	Doc bson.Raw
	// Key and Created are the key and the creation revision of the row's record. Key is nil if the row does not
	// come from a single record.
	Key     []byte
	Created uint64
	// Batch says when that record was last seen to be live, as the number of replies that the cursor had sent
	// by then.
	Batch int
	// Expiring has the paths of that record's fields which had a deadline when it was read.
	Expiring []string
	// Joined has the records that $lookup or $unionWith has put into Doc. Several rows may share the slice.
	Joined []JoinedRecord
	// lookup is not nil if the last stage that changed Doc was a $lookup.
	lookup *lookupResult
	// Derived is set once a stage has tested or changed the document, after which the document cannot be
	// replaced by a fresh read of its record.
	Derived bool
}

// rowOverhead is the approximate memory of a Row, in addition to the bytes of its document and key.
const rowOverhead = 128

// Size estimates the row's memory.
func (r *Row) Size() int { return len(r.Doc) + len(r.Key) + rowOverhead + joinedSize(r.Joined) }

// Stream returns the next Row, or nil at the end. It is not called after an error.
type Stream func(context.Context) (*Row, error)

// Rows returns a Stream of the rows of a slice. It clears each element that it returns.
func Rows(rows []*Row) Stream {
	return func(context.Context) (row *Row, _ error) {
		if len(rows) > 0 {
			row, rows[0] = rows[0], nil
			rows = rows[1:]
		}
		return row, nil
	}
}

// Each calls visit for each remaining row of the Stream, and stops at the first error.
func (s Stream) Each(ctx context.Context, visit func(*Row) error) error {
	for {
		row, err := s(ctx)
		if row == nil || err != nil {
			return err
		}
		if err := visit(row); err != nil {
			return err
		}
		if err := ctx.Err(); err != nil {
			return err
		}
	}
}

// Deferred opens a Stream when its first Row is asked for.
func Deferred(open func(context.Context) (Stream, error)) Stream {
	var opened Stream
	return func(ctx context.Context) (_ *Row, err error) {
		if opened == nil {
			if opened, err = open(ctx); err != nil {
				return nil, err
			}
		}
		return opened(ctx)
	}
}

// Map replaces each Row's document with the result of f, and leaves the Row out if that is nil.
func (s Stream) Map(f func(bson.Raw) (bson.Raw, error)) Stream {
	return func(ctx context.Context) (*Row, error) {
		for ctx.Err() == nil {
			row, err := s(ctx)
			if row == nil || err != nil {
				return nil, err
			}
			row.Derived, row.lookup = true, nil
			if row.Doc, err = f(row.Doc); row.Doc != nil || err != nil {
				return row, err
			}
		}
		return nil, ctx.Err()
	}
}

// Window returns a Stream that skips the first skip rows, and then ends after limit rows. A limit of 0 means
// no limit.
func (s Stream) Window(skip, limit int64) Stream {
	var given int64
	return func(ctx context.Context) (*Row, error) {
		for ; skip > 0; skip-- {
			if row, err := s(ctx); row == nil || err != nil {
				return nil, err
			}
		}
		if given++; limit > 0 && given > limit {
			return nil, nil
		}
		return s(ctx)
	}
}

// Run is the state that the stages of one running query share.
type Run struct {
	Memory *Account
	// Current wraps the output of each stage that buffers rows. It leaves out the rows whose records have gone
	// since they were read.
	Current func(Stream) Stream
}

// withoutRecords returns the Run of a pipeline whose rows never have to be looked up again.
func withoutRecords(memory *Account) Run {
	return Run{Memory: memory, Current: func(s Stream) Stream { return s }}
}
