package apply

import (
	"testing"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/lapse/lapse/fsm/state"
	"github.com/lapse/lapse/model/errcode"
	"github.com/lapse/lapse/model/pb"
)

func TestStoreRecordRefusesAProtectedRecordWhateverItsCallerChecked(t *testing.T) {
	key := []byte("k")
	put := func(key []byte) *pb.Operation {
		return &pb.Operation{Collection: "c", Key: key, Kind: &pb.Operation_Put{Put: &pb.Put{Body: []byte("body")}}}
	}
	everything, _ := bson.Marshal(bson.D{})
	for how, protect := range map[string]*pb.Command{
		"a hold on the key":   writeOf(&pb.Operation{Collection: "c", Key: key, Kind: &pb.Operation_Hold{Hold: &pb.Hold{}}}),
		"a hold by filter":    {Kind: &pb.Command_HoldMatching{HoldMatching: &pb.HoldMatching{Collection: "c", Filter: everything}}},
		"a minimum retention": {Kind: &pb.Command_SetCollection{SetCollection: &pb.SetCollection{Name: "c", MinRetention: new(int64(1000))}}},
	} {
		// With one inline record, the rebuild has not reached the key.
		for _, inlineRecords := range []int{1, DefaultInlineRecords} {
			v := stateAfter(t, inlineRecords, writeOf(put([]byte("a")), put(key)), protect)
			for what, change := range map[string]func(*Txn, *pb.StoredRecord){
				"a removal": func(txn *Txn, old *pb.StoredRecord) {
					txn.remove(v.Catalog.ByID[1], key, old, state.EffectiveDeadline{}, pb.Cause_CAUSE_EXPIRED)
				},
				"another body": func(txn *Txn, old *pb.StoredRecord) {
					next := state.CopyRecord(old)
					next.Body = []byte("other")
					txn.storeRecord(1, key, old, next)
				},
			} {
				txn := newDryRun(v)
				old, err := txn.record(1, key)
				if err != nil {
					t.Fatal(err)
				}
				change(txn, old)
				changed := len(txn.pending)
				result, err := txn.execute(&pb.Command{Kind: &pb.Command_Tick{Tick: &pb.Tick{}}})
				if changed > 0 || err != nil || errcode.Code(result.Failure.GetCode()) != errcode.ConditionFailed {
					t.Errorf("%s under %s, with %d inline records, changed %d records, and gave %v, %v", what, how, inlineRecords, changed, result, err)
				}
			}
		}
	}
}
