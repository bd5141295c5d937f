package batch

import (
	"context"
	"slices"
	"time"

	"github.com/lapse/lapse/fsm/query"
	"github.com/lapse/lapse/model/errcode"
	"github.com/lapse/lapse/model/limit"
	"github.com/lapse/lapse/model/pb"
	"github.com/lapse/lapse/node"
	"github.com/lapse/lapse/rpc/mongodb/validator"
	"github.com/lapse/lapse/rpc/redis/command"
	"github.com/lapse/lapse/rpc/redis/keyspace"
)

const (
	// A round takes no further unit once its replies come to replyBytes, or once it has computed for roundTime.
	replyBytes, roundTime = 1 << 20, 10 * time.Millisecond
	// unitsPerPace is how many units run between two calls of Keyspace.Pace, which lets other requests have the
	// processor.
	unitsPerPace = 128
	// attemptsAtFullSize is how many times a round is planned with all its units. After that, each conflict halves the
	// round. A long pipeline that reads keys under contention might otherwise never apply.
	attemptsAtFullSize = 3
)

// round is a list of units that run on one read of the state, and share one write.
type round struct {
	*Runner
	ctx context.Context
	// units is truncated whenever one of them turns out to need a later round.
	units []*command.Unit
	// keys and results are those of the latest plan. There may be fewer results than units.
	keys    *keyspace.Keyspace
	results []Result
}

// write plans and commits the round. If it returns an error, the results are meaningless, except that their number is
// that of the units in the last attempt.
func (r *round) write() ([]Result, error) {
	attempts, failedAlone := 0, false
	_, err := r.node.Evaluate(r.ctx, node.Evaluation{
		Keys: r.namedKeys(), OnlyGets: !slices.ContainsFunc(r.units, (*command.Unit).Linearizable), MayEndUnknown: true,
		Plan: func(reader *query.Reader) (*pb.Command, []byte, error) {
			if attempts++; attempts > attemptsAtFullSize {
				r.units = r.units[:max(len(r.units)/2, 1)]
			}
			write, err := r.plan(reader)
			return write, nil, err
		},
		Refused: func(refusal error) error {
			if failedAlone = !r.truncateBeforeFailure(r.keys.FirstUnitOf(refusal), refusal); failedAlone {
				return refusal
			}
			return nil
		},
	})
	switch {
	case failedAlone:
		err = nil
	case errcode.Is(err, errcode.Overloaded) && len(r.units) > 1:
		r.units = r.units[:1] // Retry with only the first unit. It may be a later unit that needs more memory or time than the member has.
		return r.write()
	case errcode.Is(err, errcode.Overloaded):
		return []Result{{Err: err}}, nil
	}
	return r.results, err
}

// namedKeys returns the keys that the units name, up to as many as one write can have.
func (r *round) namedKeys() (names []*pb.Name) {
	for _, unit := range r.units {
		for _, call := range unit.Calls {
			for _, key := range call.NamedKeys() {
				if len(names) == limit.BatchOperations {
					return names
				}
				names = append(names, &pb.Name{Collection: call.Database.Collection(), Key: []byte(key)})
			}
		}
	}
	return names
}

// plan runs as many of the units as fit into one write, sets their results, and returns that write, or nil if they
// change nothing.
func (r *round) plan(reader *query.Reader) (*pb.Command, error) {
	for {
		write, failed, err := r.runUnits(reader)
		switch {
		case err == nil:
			return write, nil
		case reader.MeterErr() != nil:
			return nil, reader.MeterErr()
		case !r.truncateBeforeFailure(failed, err):
			return nil, nil
		}
	}
}

// runUnits is one attempt of plan. If it fails, it returns the index of the first unit that may be the cause.
func (r *round) runUnits(reader *query.Reader) (write *pb.Command, failed int, _ error) {
	r.keys, r.results = keyspace.New(reader), make([]Result, 0, len(r.units))
	began := time.Now()
	for i, size := 0, 0; i == 0 || i < len(r.units) && size < replyBytes && time.Since(began) < roundTime && !r.keys.MayHaveEndedChildren(); i++ {
		result := r.units[i].Run(r.ctx, r.keys, r.member)
		if r.results, size = append(r.results, Result{Result: result}), size+result.Reply.Size(); (i+1)%unitsPerPace == 0 {
			r.keys.Pace()
		}
		if r.keys.Err() != nil {
			return nil, i, r.keys.Err()
		}
	}
	write = r.keys.Command()
	for i, op := range write.GetWrite().GetOperations() {
		if err := validator.CheckWrite(reader, op); err != nil {
			return nil, r.keys.FirstUnitOf(errcode.At(i, err)), err
		}
	}
	return write, 0, r.keys.Err()
}

// truncateBeforeFailure shortens the round after its latest plan has failed. unit is the index of the first unit that
// may be the cause. The round keeps only the units before that index, but at least its first unit. If the failed plan
// had only one unit, it instead makes failure that unit's result, and reports false.
func (r *round) truncateBeforeFailure(unit int, failure error) (tryAgain bool) {
	if len(r.results) == 1 {
		r.results[0] = Result{Err: failure}
		return false
	}
	r.units = r.units[:max(unit, 1)]
	return true
}
