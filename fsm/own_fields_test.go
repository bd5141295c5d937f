package fsm

import (
	"strconv"
	"strings"
	"testing"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/lapse/lapse/fsm/kinds"
	"github.com/lapse/lapse/fsm/query"
	"github.com/lapse/lapse/fsm/state"
	"github.com/lapse/lapse/model/limit"
	"github.com/lapse/lapse/model/pb"
)

// putWithFieldDeadlines writes c/h with some fields, of which the one at position i is due i+1 milliseconds after origin.
func putWithFieldDeadlines(t *testing.T, prefix string, fields int) *pb.Command {
	put, doc := &pb.Put{Document: true}, bson.D{}
	for i := range fields {
		name := prefix + strconv.Itoa(i)
		doc = append(doc, bson.E{Key: name, Value: "v"})
		put.FieldDeadlines = append(put.FieldDeadlines, &pb.OwnFieldDeadline{Name: name, Deadline: int64(origin) + int64(i) + 1})
	}
	var err error
	put.Body, err = bson.Marshal(doc)
	check(t, err)
	return writeOf(&pb.Operation{Collection: "c", Key: []byte("h"), Kind: &pb.Operation_Put{Put: put}})
}

func TestARecordWithTheMostFieldDeadlines(t *testing.T) {
	t.Parallel()
	const most, due = limit.OwnFieldDeadlines, limit.OwnFieldDeadlines / 2
	same(t, "too many are refused", kinds.Validate(putWithFieldDeadlines(t, "f", most+1)) != nil, true)
	same(t, "long names are refused", kinds.Validate(putWithFieldDeadlines(t, strings.Repeat("f", limit.OwnFieldNameBytes/2), 2)) != nil, true)

	r, put := newestReplica(t), putWithFieldDeadlines(t, "f", most)
	check(t, kinds.Validate(put))
	r.apply(origin, put)
	r.apply(origin+due, r.offered("c", origin+due, 1))
	r.hash()
	r.read(func(v *state.View) {
		record, err := query.At(v, 0).Get("c", []byte("h"))
		check(t, err)
		same(t, "the deadlines left", len(record.OwnFieldDeadlines), most-due)
		same(t, "the record's deadline", record.Deadline, int64(origin+most))
		events, err := readFeed(v, "c", 0)
		check(t, err)
		same(t, "the events", len(events), 2)
		same(t, "the fields that were unset", len(events[1].Fields), due)
	})
}
