package apply

import (
	"github.com/lapse/lapse/fsm/kinds"
	"github.com/lapse/lapse/fsm/state"
	"github.com/lapse/lapse/model/filter"
	"github.com/lapse/lapse/model/pb"
)

// A delete or a touch by filter names its keys. The proposer finds them, because the plan of a scan may differ between
// releases, and what an entry does may not.

// eachMatching calls change for each operation of such a command whose key holds a live record that matches the filter.
// It stops after state.MaxWalkBytes of work, and returns how many keys it has examined.
func (t *Txn) eachMatching(command *pb.Command, collection string, query []byte, change func(*recordOp) error) (examined uint32, err error) {
	var where *filter.Filter
	if len(query) > 0 {
		if where, err = filter.Parse(query); err != nil {
			return 0, invalid("%s: %v", collection, err)
		}
	}
	workLimit := t.Work + state.MaxWalkBytes
	for _, op := range kinds.Operations(command) {
		if t.Work > workLimit {
			break
		}
		o, err := t.newRecordOp(op)
		if err != nil {
			return 0, err
		}
		if examined++; o.live == nil {
			continue
		}
		matched, work, err := state.MatchRecord(where, collection, o.key, o.live)
		if t.Work += int(work); matched && err == nil {
			err = change(&o)
		}
		if err != nil {
			return 0, err
		}
	}
	return examined, nil
}

// deleteMatching removes the matching records that are not protected.
func (t *Txn) deleteMatching(command *pb.Command) (_ *pb.Deleted, err error) {
	d, outcome := command.GetDeleteMatching(), &pb.Deleted{}
	outcome.Examined, err = t.eachMatching(command, d.Collection, d.Filter, func(o *recordOp) error {
		if o.before.Protects(t.now()) {
			outcome.Held++
			return nil
		}
		outcome.Deleted++
		t.remove(o.collection, o.key, o.live, o.before, pb.Cause_CAUSE_DELETED)
		return nil
	})
	return outcome, err
}

// touchMatching touches the matching records. It fails if any of the touches does.
func (t *Txn) touchMatching(command *pb.Command) (_ *pb.Touched, err error) {
	m, outcome := command.GetTouchMatching(), &pb.Touched{}
	outcome.Examined, err = t.eachMatching(command, m.Collection, m.Filter, func(o *recordOp) error {
		outcome.Touched++
		_, err := o.touch(o.op.GetTouch())
		return err
	})
	return outcome, err
}
