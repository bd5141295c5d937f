package query

import (
	"cmp"
	"context"
	"slices"

	"github.com/lapse/lapse/fsm/keys"
	"github.com/lapse/lapse/fsm/storage"
	"github.com/lapse/lapse/model/pb"
)

// stepsBeforeSeek is how many positions of an unwanted group WalkShare steps over before it seeks past the rest. A
// seek costs about as much as that many steps.
const stepsBeforeSeek = 32

// PositionFilter picks a part of a Range by position alone, so that several readers can divide the Range among them. It
// reports whether a position is wanted. If it is not, and group is above 0, then group is the length of a prefix of the
// position, and no other position with that prefix is wanted either. stored is the number of bytes that are stored at
// the position.
type PositionFilter func(position []byte, stored int) (wanted bool, group int)

// WalkShare is like a forward Walk that visits only the records that a PositionFilter wants. It neither loads nor
// decodes any other record, and it seeks past large groups of them.
func (r *Reader) WalkShare(ctx context.Context, within Range, share PositionFilter, visit func(key []byte, record *pb.StoredRecord) (more bool)) error {
	prefix, load, err := r.openRange(within, visit)
	if err != nil {
		return err
	}
	span := Selection{From: within.From, To: within.To}.spanUnder(prefix)
	for {
		var group, seekTo []byte
		steps := 0
		err := storage.Walk(r.view.Snapshot, span, func(k, v []byte) error {
			wanted, length := share(k[len(prefix):], len(k)+len(v))
			if wanted {
				return cmp.Or(load(k, v), ctx.Err())
			}
			if next := k[:len(prefix)+length]; length == 0 || !slices.Equal(next, group) {
				group, steps = append(group[:0], next...), 0
			} else if steps++; steps == stepsBeforeSeek {
				seekTo = keys.PrefixSpan(group).End
				return storage.ErrStop
			}
			return ctx.Err()
		})
		if err != nil || seekTo == nil || slices.Compare(seekTo, span.End) >= 0 {
			return err
		}
		span.Start = seekTo
	}
}
