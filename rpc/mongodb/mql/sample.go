package mql

import (
	"context"
	"math/rand/v2"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/lapse/lapse/model/document"
	"github.com/lapse/lapse/rpc/mongodb/code"
	"github.com/lapse/lapse/rpc/mongodb/expr"
)

func parseSample(v bson.RawValue) (Pipeline, error) {
	given, err := expr.Arguments("$sample", v, 1, "size")
	if err != nil {
		return nil, err
	}
	size, _, isNumber := document.Integer(given[0])
	if !isNumber || size < 0 {
		return nil, code.Code(28747).Errorf("the size of $sample is a number from 0")
	}
	return func(in Stream, run Run) Stream {
		return run.Current(Deferred(func(ctx context.Context) (Stream, error) {
			rows, err := sampleRows(ctx, in, size, run.Memory)
			return Rows(rows), err
		}))
	}, nil
}

// sampleRows reads all the rows, and returns up to size of them in a random order. It uses reservoir
// sampling, so each row is equally likely to be chosen.
func sampleRows(ctx context.Context, in Stream, size int64, memory *Account) (rows []*Row, _ error) {
	var seen int64
	err := in.Each(ctx, func(row *Row) error {
		seen++
		switch place := rand.Int64N(seen); {
		case seen <= size:
			rows = append(rows, row)
			rows[place], rows[seen-1] = row, rows[place]
		case place < size:
			memory.Give(rows[place].Size())
			rows[place] = row
		default:
			return nil
		}
		return memory.Take(row.Size())
	})
	return rows, err
}
