package fsm

import (
	"maps"

	"google.golang.org/protobuf/proto"

	"github.com/lapse/lapse/model/pb"
	"github.com/lapse/lapse/ttl"
)

// While a leader doubts a forward step of its clock, there are two readings of the
// time: without the step, and with it. Reads and writes go by the first. This file
// finds out whether the second would have given another result.

// Doubt tells the Reader that the time may be later by step milliseconds. Get then
// fails with refusal for a record that would be due by the later reading.
func (r *Reader) Doubt(step int64, refusal error) {
	r.latest, r.refusal = min(r.now+ttl.Time(step), ttl.Never-1), refusal
}

// DependsOnDoubt reports whether a read other than Get has counted a record as live that is due by the later reading.
func (r *Reader) DependsOnDoubt() bool { return r.dependsOnDoubt }

// DependsOnDoubt reports whether a valid command, as the next entry, would have another
// outcome or leave other deadlines if the time were step milliseconds later than now.
func (v *View) DependsOnDoubt(command *pb.Command, now ttl.Time, step int64) (bool, error) {
	early, err := v.try(command, now)
	if err != nil {
		return false, err
	}
	late, err := v.try(command, min(now+ttl.Time(step), ttl.Never-1))
	return !proto.Equal(early.result, late.result) || !maps.Equal(early.deadlines, late.deadlines), err
}

// trialOutcome is what a command would do, without the times that only say when it ran.
type trialOutcome struct {
	result *pb.Result
	// deadlines has the Pebble key of each record that it would change, and 0 for one that it would remove.
	deadlines map[string]int64
}

func (v *View) try(command *pb.Command, now ttl.Time) (trialOutcome, error) {
	t := v.At(now).trialTxn()
	result, err := t.execute(command)
	for _, r := range result.GetRecords() {
		r.CreatedAt, r.UpdatedAt = 0, 0
	}
	if policy := result.GetPolicy(); policy != nil {
		result.Policy = &pb.Policy{Version: policy.Version}
	}
	outcome := trialOutcome{result, map[string]int64{}}
	for key, c := range t.cells {
		outcome.deadlines[key] = c.record.GetDeadline()
	}
	return outcome, err
}
