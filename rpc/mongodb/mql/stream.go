package mql

import (
	"context"

	"go.mongodb.org/mongo-driver/v2/bson"
)

// Row is a document on its way to a reply.
type Row struct {
	// Doc is nil if a sort has let go of it, until Run.Current reads it again.
	Doc bson.Raw
	// Key and Created name one life of the record that it comes from; Key is nil if that is not one.
	Key     []byte
	Created uint64
	// Batch numbers the reply for which that record was last seen alive.
	Batch int
}

// rowOverhead is about what holding a Row costs, beside its bytes.
const rowOverhead = 128

// Size is about the memory that it takes.
func (r *Row) Size() int { return len(r.Doc) + len(r.Key) + rowOverhead }

// Stream returns the next Row, or nil at the end. It is not called after an error.
type Stream func(context.Context) (*Row, error)

// Rows is the Stream of a slice, which it empties.
func Rows(rows []*Row) Stream {
	return func(context.Context) (row *Row, _ error) {
		if len(rows) > 0 {
			row, rows[0] = rows[0], nil
			rows = rows[1:]
		}
		return row, nil
	}
}

// Each visits the rest of a Stream.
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

// deferred opens a Stream when its first Row is asked for.
func deferred(open func(context.Context) (Stream, error)) Stream {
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

// Map gives each Row another document, or leaves it out if that is nil.
func (s Stream) Map(f func(bson.Raw) (bson.Raw, error)) Stream {
	return func(ctx context.Context) (*Row, error) {
		for ctx.Err() == nil {
			row, err := s(ctx)
			if row == nil || err != nil {
				return nil, err
			}
			if row.Doc, err = f(row.Doc); row.Doc != nil || err != nil {
				return row, err
			}
		}
		return nil, ctx.Err()
	}
}

// Window skips some rows, and ends after a limit unless that is 0.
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

// Run is what the stages of one query have in common.
type Run struct {
	Memory *Account
	// Current follows each stage that holds rows back. It leaves out those whose records have gone since.
	Current func(Stream) Stream
}
