package batch

import (
	"context"
	"slices"

	"github.com/lapse/lapse/fsm/query"
	"github.com/lapse/lapse/model/errcode"
	"github.com/lapse/lapse/model/limit"
	"github.com/lapse/lapse/model/pb"
	"github.com/lapse/lapse/node"
	"github.com/lapse/lapse/rpc/mongodb"
	"github.com/lapse/lapse/rpc/redis/command"
	"github.com/lapse/lapse/rpc/redis/keyspace"
)

const (
	// replyBytes is the size of the replies after which a round takes no further step.
	replyBytes = 1 << 20
	// stepsPerPace is how many steps run between two offers of the processor to other requests.
	stepsPerPace = 128
	// attemptsAtFullSize is how often a round is planned before each further conflict halves it. A long pipeline that
	// reads busy keys might otherwise never apply.
	attemptsAtFullSize = 3
)

// round is some steps that are run on one read of the state, and share one write.
type round struct {
	*Runner
	ctx context.Context
	// steps is cut short whenever one of them proves to need another round.
	steps []*command.Step
	// keys and results are those of the latest plan. There may be fewer results than steps.
	keys    *keyspace.Keyspace
	results []Result
}

// write evaluates the round. If it fails, the results only say how many steps the last attempt had.
func (r *round) write() ([]Result, error) {
	attempts, failedAlone := 0, false
	_, err := r.node.Evaluate(r.ctx, node.Evaluation{
		Keys: r.namedKeys(), OnlyGets: !slices.ContainsFunc(r.steps, (*command.Step).NeedsLeader), MayEndUnknown: true,
		Plan: func(reader *query.Reader) (*pb.Command, []byte, error) {
			if attempts++; attempts > attemptsAtFullSize {
				r.steps = r.steps[:max(len(r.steps)/2, 1)]
			}
			write, err := r.plan(reader)
			return write, nil, err
		},
		Refused: func(refusal error) error {
			if failedAlone = !r.cutBefore(r.keys.FirstStepOf(refusal), refusal); failedAlone {
				return refusal
			}
			return nil
		},
	})
	if failedAlone {
		err = nil
	}
	return r.results, err
}

// namedKeys returns the keys that the steps name, up to as many as one write can have.
func (r *round) namedKeys() (names []*pb.Name) {
	for _, step := range r.steps {
		for _, call := range step.Calls {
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

// plan runs as many of the steps as fit into one write, sets their results, and returns that write or nil.
func (r *round) plan(reader *query.Reader) (*pb.Command, error) {
	for {
		write, failed, err := r.runSteps(reader)
		switch {
		case err == nil:
			return write, nil
		case reader.MeterErr() != nil:
			return nil, reader.MeterErr()
		case !r.cutBefore(failed, err):
			return nil, nil
		}
	}
}

// runSteps is one attempt of plan. If it fails, it returns the first step that may be the cause.
func (r *round) runSteps(reader *query.Reader) (write *pb.Command, failed int, _ error) {
	r.keys, r.results = keyspace.New(reader), make([]Result, 0, len(r.steps))
	for i, size := 0, 0; i < len(r.steps) && size < replyBytes; i++ {
		result := r.steps[i].Run(r.ctx, r.keys, r.member)
		if r.results, size = append(r.results, Result{Result: result}), size+result.Reply.Size(); (i+1)%stepsPerPace == 0 {
			r.keys.Pace()
		}
		if r.keys.Err() != nil {
			return nil, i, r.keys.Err()
		}
	}
	write = r.keys.Command()
	for i, op := range write.GetWrite().GetOperations() {
		if err := mongodb.CheckWrite(reader, op); err != nil {
			return nil, r.keys.FirstStepOf(errcode.At(i, err)), err
		}
	}
	return write, 0, r.keys.Err()
}

// cutBefore is called when the latest plan has failed, and no step before a given one is the cause. It leaves the round only the
// steps before that, or else its first. If the plan had no other step than the first, it makes the failure that step's result,
// and reports false.
func (r *round) cutBefore(step int, failure error) (tryAgain bool) {
	if len(r.results) == 1 {
		r.results[0] = Result{Err: failure}
		return false
	}
	r.steps = r.steps[:max(step, 1)]
	return true
}
