package estimate

import (
	"google.golang.org/protobuf/proto"

	"github.com/lapse/lapse/fsm/keys"
	"github.com/lapse/lapse/fsm/kinds"
	"github.com/lapse/lapse/fsm/state"
	"github.com/lapse/lapse/internal/base/diskspace"
	"github.com/lapse/lapse/model/limit"
	"github.com/lapse/lapse/model/pb"
)

const (
	// changeOverhead is about what a change of a record writes beside its body and its key: the record's other
	// fields, its event, its entry in the expiry index and its stored reply.
	changeOverhead = 4 * state.RecordOverhead
	// keyCopies is how many times the key is written: in the record, the event, the expiry index and the reply.
	keyCopies = 4
	// maxSettingBytes is the size up to which a change of settings may use the last of the disk's reserve.
	maxSettingBytes = 16 << 10
)

// Estimator says how much commands would add to the disk if they were applied to one view. That differs from their
// size: a touch of a few bytes writes its whole record again, and perhaps to the feed too.
type Estimator struct {
	View *state.View
	// ReadsRecords makes the Estimator look up the records that a command names. Otherwise it assumes that they
	// are absent.
	ReadsRecords bool
}

// Cost estimates what a command adds to the log and to the state, and says how much of the disk's reserve it may
// use.
func (e Estimator) Cost(command *pb.Command) diskspace.Cost {
	use := kinds.OfCommand(command).Disk(command)
	cost := diskspace.Cost{Class: use.Class, Log: uint64(proto.Size(command)), State: state.RecordOverhead + uint64(len(command.DoorReply.GetReply()))}
	if use.StoresCommand {
		cost.State += cost.Log
	}
	if use.WalksRecords {
		cost.State += state.MaxWalkBytes
	}
	if e.View.Settings(use.SettingsOf) != nil && cost.Log <= maxSettingBytes {
		cost.Class = diskspace.Removal
	}
	e.addOperations(&cost, kinds.Operations(command))
	for _, batch := range command.GetSweep().GetBatches() {
		cost.State += e.sweepBytes(batch)
	}
	for _, chained := range command.Chain {
		more := e.Cost(chained.Command())
		if cost.State += more.State; more.Class != cost.Class {
			cost.Class = diskspace.NewData
		}
	}
	return cost
}

// addOperations adds what some operations write to a cost. It sets the cost's class to NewData if any of them writes a
// body, and to Removal if they are sure to delete a record and write none.
func (e Estimator) addOperations(cost *diskspace.Cost, operations []*pb.Operation) {
	adds, rewrites, removes := false, false, false
	for _, op := range operations {
		c := e.View.Catalog.ByName[op.Collection]
		keepsOld := c != nil && (state.KeepsImages(c, state.OldImages) || state.ActionsNeedImages(c))
		kind := kinds.OfOperation(op)
		var stored *pb.StoredRecord
		if kind.Target == kinds.RecordByKey && (kind.Effect != kinds.ReplacesBody || keepsOld) {
			stored = e.lookUp(c, op.Key)
		}
		before, after := uint64(state.ContentSize(stored)), uint64(kind.PayloadBytes(op))
		if kind.Effect.CopiesBody() {
			after += before
		}
		adds = adds || kind.Effect == kinds.ReplacesBody || kind.Effect == kinds.EditsBody
		rewrites = rewrites || kind.Effect == kinds.KeepsBody
		removes = removes || kind.Effect == kinds.Removes && stored != nil && conditionSurelyHolds(op.Condition, stored)
		cost.State += changeOverhead + keyCopies*uint64(len(op.Key)) + uint64(len(op.Notifications)) + after + e.indexBytes(c, op.Key, max(before, after))
		if keepsOld {
			cost.State += before
		}
		if state.KeepsNewImages(c) {
			cost.State += after
		}
		if op.ReturnBody {
			cost.State += max(before, after)
		}
	}
	if adds {
		cost.Class = diskspace.NewData
	} else if removes && !rewrites {
		cost.Class = diskspace.Removal
	}
}

// conditionSurelyHolds reports whether a condition is sure to hold for a stored record, as long as the record
// does not change. It does not run a filter.
func conditionSurelyHolds(condition *pb.Condition, stored *pb.StoredRecord) bool {
	return condition == nil || !condition.Absent && len(condition.Filter) == 0 && (condition.Revision == nil || *condition.Revision == stored.Revision)
}

// lookUp returns a stored record, or nil. It also returns nil if the record cannot be read: applying the command
// will report that.
func (e Estimator) lookUp(c *pb.Collection, key []byte) *pb.StoredRecord {
	if c == nil || !e.ReadsRecords {
		return nil
	}
	record, _ := state.LoadRecord(e.View.Snapshot, c.Id, key)
	return record
}

// indexBytes returns the most that a record with a body of some size can take in its collection's secondary
// indexes.
func (Estimator) indexBytes(c *pb.Collection, key []byte, body uint64) (sum uint64) {
	const smallestElement = 8 // of an array, in BSON
	entry := uint64(keys.IndexPrefixLen + len(key))
	for _, x := range c.GetIndexes() {
		if state.IsMultivalued(x) {
			sum += min(body+min(body/smallestElement+1, limit.IndexEntries)*entry, limit.IndexBytes)
		} else {
			sum += entry + min(body, limit.IndexValue)
		}
	}
	return sum
}

// sweepBytes estimates what one collection's share of a round adds to the state.
func (e Estimator) sweepBytes(batch *pb.Sweep_Batch) uint64 {
	c := e.View.Catalog.ByID[batch.CollectionId]
	if c == nil {
		return 0
	}
	sum := uint64(len(batch.Candidates)+int(batch.Cascade)) * changeOverhead
	if batch.Upkeep > 0 {
		sum += state.MaxWalkBytes
	}
	keepsOld := state.KeepsImages(c, state.OldImages) || state.ActionsNeedImages(c)
	if keepsOld && batch.Cascade > 0 {
		sum += state.MaxWalkBytes
	}
	if !keepsOld && c.Notice == 0 && !e.mayUnsetFields(c) {
		return sum
	}
	for _, candidate := range batch.Candidates {
		r := e.lookUp(c, candidate.Key)
		// The body counts once for each copy that may be written: as the old image, as the record that an early entry
		// stores again, and as the new image of that change.
		for _, copied := range [...]bool{keepsOld, r.GetEarlySlot() != 0, r.GetEarlySlot() != 0 && state.KeepsNewImages(c)} {
			if copied {
				sum += uint64(state.ContentSize(r))
			}
		}
	}
	return sum
}

// mayUnsetFields reports whether fields of a collection's records may have deadlines, from a rule or of their own.
func (e Estimator) mayUnsetFields(c *pb.Collection) bool {
	if e.View.Catalog.Policies[c.Id].UnsetsAfter(0) {
		return true
	}
	stats, err := e.View.LoadStats(c.Name)
	return err != nil || stats.WithOwnFieldDeadlines > 0
}
