package node

import (
	"fmt"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/lapse/lapse/fsm/query"
	"github.com/lapse/lapse/model/errcode"
	"github.com/lapse/lapse/model/pb"
)

func counting(id string) Evaluation {
	op := putOp("hot", nil, nil)
	return Evaluation{
		ID: []byte(id), Keys: []*pb.Name{{Collection: op.Collection, Key: op.Key}}, OnlyGets: true,
		Subjects: func([]byte) []*pb.Name { return nil },
		Plan: func(r *query.Reader) (*pb.Command, []byte, error) {
			record, err := r.Get(op.Collection, op.Key)
			if err != nil && !errcode.Is(err, errcode.NotFound) {
				return nil, nil, err
			}
			sum, _ := strconv.Atoi(string(record.GetBody()))
			next := putOp("hot", []byte(strconv.Itoa(sum+1)), nil)
			next.Condition = query.Assume(record)
			return writeOf(next), next.GetPut().Body, nil
		},
	}
}

func TestEvaluationsOfAHotKeyEachApplyOnceThroughAnyMember(t *testing.T) {
	t.Parallel()
	const workers, each = 9, 15
	r := startTestCluster(t, 3, longElectionTimeout)
	var replies sync.Map
	var running sync.WaitGroup
	for worker := range workers {
		running.Go(func() {
			for i := range each {
				id := fmt.Sprint(worker, "/", i)
				first, err := r.members[worker%3].Evaluate(within(t, time.Minute), counting(id))
				again, retryErr := r.members[(worker+1)%3].Evaluate(within(t, time.Minute), counting(id))
				if _, twice := replies.LoadOrStore(string(first), true); err != nil || retryErr != nil || twice || string(again) != string(first) {
					t.Errorf("%s was told %s (%v; as another was: %v), and its retry %s (%v)", id, first, err, twice, again, retryErr)
				}
			}
		})
	}
	running.Wait()
	if sum := string(r.members[0].get("hot").Body); sum != strconv.Itoa(workers*each) {
		t.Errorf("%d increments came to %s", workers*each, sum)
	}
}

func TestAnEvaluationThatChangedNothingIsNotTriedAgain(t *testing.T) {
	t.Parallel()
	s := startTestCluster(t, 1).members[0]
	declining := counting("id")
	declining.Plan = func(*query.Reader) (*pb.Command, []byte, error) { return nil, []byte("declined"), nil }
	for _, e := range []Evaluation{declining, counting("id")} {
		if reply, err := s.Evaluate(within(t, time.Minute), e); err != nil || string(reply) != "declined" {
			t.Errorf("the reply is %q, %v", reply, err)
		}
	}
}

func TestAnEvaluationAppliesThroughAMemberWhoseClockIsAhead(t *testing.T) {
	t.Parallel()
	r := startTestCluster(t, 3, longElectionTimeout)
	follower := r.others(r.leader())[0]
	follower.get("hot") // It has now caught up, and so can plan from its own copy.
	follower.wall.Set(time.Hour)
	for i, onlyGets := range []bool{true, false} {
		e := counting("")
		e.ID, e.OnlyGets = nil, onlyGets
		if sum, err := follower.Evaluate(within(t, time.Minute), e); err != nil || string(sum) != strconv.Itoa(i+1) {
			t.Errorf("with OnlyGets %v the sum is %q, %v", onlyGets, sum, err)
		}
	}
}
