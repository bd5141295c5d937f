package fsm

import (
	"google.golang.org/protobuf/proto"

	"github.com/lapse/lapse/model/limit"
	"github.com/lapse/lapse/model/pb"
)

// Weight is what it will take to apply a command, going by a state that may be a little old.
type Weight struct {
	// Sent is the size of the command.
	Sent int
	// Stored is the size of the records that it names. A small command can read, rewrite and return large ones.
	Stored int
}

// Weigh looks up the records that a command names, except those that it only
// overwrites: each of those was paid for by the write that made it.
func (v *View) Weigh(command *pb.Command) Weight {
	w := Weight{Sent: proto.Size(command)}
	add := func(collection string, key []byte) {
		c := v.catalog.byName[collection]
		if c == nil || w.Stored > limit.BatchBytes {
			return
		}
		// A failure is left for apply to meet.
		if value, closer, err := v.snapshot.Get(recordKey(c.Id, key)); err == nil {
			w.Stored += len(value)
			_ = closer.Close()
		}
	}
	for _, op := range command.GetWrite().GetOperations() {
		if op.GetPut() == nil || op.Condition != nil {
			add(op.Collection, op.Key)
		}
	}
	for _, key := range command.GetDeleteMatching().GetKeys() {
		add(command.GetDeleteMatching().Collection, key)
	}
	return w
}
