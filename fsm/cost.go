package fsm

import (
	"google.golang.org/protobuf/proto"

	"github.com/lapse/lapse/internal/base/diskspace"
	"github.com/lapse/lapse/model/limit"
	"github.com/lapse/lapse/model/pb"
)

const (
	// changeOverhead is about what the change of a record writes beside its body and its
	// key: the record's other fields, its event, its entry in the expiry index and its answer.
	changeOverhead = 4 * recordOverhead
	// keyCopies is how many of those hold the key.
	keyCopies = 4
	// largestSetting is the size above which a change of settings is not let into the last of the reserve.
	largestSetting = 16 << 10
)

// Estimator says what commands would add to the disk if they applied to one view. That
// is not their size: a touch of a few bytes writes its record again, and perhaps to the feed too.
// An estimate decides only whether a command is proposed, so it may differ between releases.
type Estimator struct {
	View *View
	// ReadsRecords has it look up the records that a command names. Without that, it takes each for absent.
	ReadsRecords bool
}

// Cost estimates a command.
func (e Estimator) Cost(command *pb.Command) diskspace.Cost {
	cost := diskspace.Cost{Class: diskspace.Update, Log: uint64(proto.Size(command))}
	cost.State = recordOverhead + uint64(len(command.Receipt.GetReply()))
	changesSettingsOf := func(collection string) {
		if cost.State += cost.Log; e.View.catalog.byName[collection] != nil && cost.Log <= largestSetting {
			cost.Class = diskspace.Removal
		}
	}
	switch c := command.Kind.(type) {
	case *pb.Command_Write:
		e.addOperations(&cost, c.Write.Operations)
	case *pb.Command_Import:
		e.addOperations(&cost, c.Import.Rows)
	case *pb.Command_DeleteMatching:
		for _, key := range c.DeleteMatching.Keys {
			e.addOperations(&cost, []*pb.Operation{{Collection: c.DeleteMatching.Collection, Key: key, Kind: &pb.Operation_Delete{}}})
		}
	case *pb.Command_Sweep:
		cost.Class = diskspace.Removal
		for _, batch := range c.Sweep.Batches {
			cost.State += e.sweepBytes(batch)
		}
	case *pb.Command_CreateIndex:
		cost.Class, cost.State = diskspace.NewData, cost.State+stepBytes
	case *pb.Command_Rescue:
		cost.State += stepBytes
	case *pb.Command_Define:
		if changesSettingsOf(c.Define.Collection); len(c.Define.CreateIndexes) > 0 {
			cost.Class, cost.State = diskspace.NewData, cost.State+stepBytes
		}
	case *pb.Command_SetCollection:
		changesSettingsOf(c.SetCollection.Name)
	case *pb.Command_ChangePolicy:
		changesSettingsOf(c.ChangePolicy.Collection)
	case *pb.Command_DropCollection:
		changesSettingsOf(c.DropCollection.Name)
	case *pb.Command_DropIndex:
		changesSettingsOf(c.DropIndex.Collection)
	case *pb.Command_ChangeConsumer:
		if c.ChangeConsumer.GetRemove() {
			cost.Class = diskspace.Removal
		}
	case *pb.Command_RevokeToken, *pb.Command_SetStanding:
		cost.Class = diskspace.Removal
	default:
		cost.State += cost.Log
	}
	return cost
}

// addOperations makes the cost a removal only if the operations delete a record and write none.
func (e Estimator) addOperations(cost *diskspace.Cost, operations []*pb.Operation) {
	adds, rewrites, removes := false, false, false
	for _, op := range operations {
		c := e.View.catalog.byName[op.Collection]
		keepsOld := c != nil && keepsImages(c, oldImages)
		var stored *pb.Record
		if op.GetAdd() == nil && op.GetAcknowledge() == nil && (op.GetPut() == nil || keepsOld) {
			stored = e.lookUp(c, op.Key)
		}
		before, after := uint64(len(stored.GetBody())), uint64(0)
		switch kind := op.Kind.(type) {
		case *pb.Operation_Put:
			adds, after = true, uint64(len(kind.Put.GetBody()))
		case *pb.Operation_Add:
			adds, after = true, uint64(len(kind.Add.GetBody()))
		case *pb.Operation_Patch, *pb.Operation_Increment:
			adds, after = true, before+uint64(len(op.GetPatch().GetMerge())+len(op.GetIncrement().GetField()))
		case *pb.Operation_Touch, *pb.Operation_Hold:
			rewrites, after = true, before
		case *pb.Operation_Delete:
			removes = removes || stored != nil && surelyHolds(op.Condition, stored)
		}
		cost.State += changeOverhead + keyCopies*uint64(len(op.Key)) + after + e.indexBytes(c, op.Key, max(before, after))
		if keepsOld {
			cost.State += before
		}
		if KeepsNewImages(c) {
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

// surelyHolds reports whether a condition is sure to hold for a stored record, unless that changes. It does not run a filter.
func surelyHolds(condition *pb.Condition, stored *pb.Record) bool {
	return condition == nil || !condition.Absent && len(condition.Filter) == 0 && (condition.Revision == nil || *condition.Revision == stored.Revision)
}

// lookUp returns nil for a record that cannot be read too. The entry that reads it will report that.
func (e Estimator) lookUp(c *pb.Collection, key []byte) *pb.Record {
	if c == nil || !e.ReadsRecords {
		return nil
	}
	record, _ := loadRecord(e.View.snapshot, c.Id, key)
	return record
}

// indexBytes bounds the entries of a record of some size in its collection's secondary indexes.
func (Estimator) indexBytes(c *pb.Collection, key []byte, body uint64) (sum uint64) {
	const smallestElement = 8 // of an array, in BSON
	entry := uint64(indexPrefix + len(key))
	for _, x := range c.GetIndexes() {
		if isMultivalued(x) {
			sum += min(body+min(body/smallestElement+1, limit.IndexEntries)*entry, limit.IndexBytes)
		} else {
			sum += entry + min(body, limit.IndexValue)
		}
	}
	return sum
}

func (e Estimator) sweepBytes(batch *pb.Sweep_Batch) uint64 {
	c := e.View.catalog.byID[batch.CollectionId]
	if c == nil {
		return 0
	}
	sum := uint64(len(batch.Candidates)+int(batch.Cascade)) * changeOverhead
	if batch.Upkeep > 0 {
		sum += stepBytes
	}
	if keepsImages(c, oldImages) {
		for _, candidate := range batch.Candidates {
			sum += uint64(len(e.lookUp(c, candidate.Key).GetBody()))
		}
		if batch.Cascade > 0 {
			sum += stepBytes
		}
	}
	return sum
}

// OnlyBuildsIndexes reports whether a collection's only upkeep is the build of secondary
// indexes. No deadline depends on that, so it can wait for room on the disk.
func (m *Machine) OnlyBuildsIndexes(collection uint64) bool {
	v, err := m.View()
	if err != nil {
		return false
	}
	defer v.Release()
	c := v.catalog.byID[collection]
	if c == nil || c.Rebuilding || !Building(c) {
		return false
	}
	tally, err := loadTally(v.snapshot, v.meta, c.Name)
	return err == nil && !waiting(tally.Rescues) && !waiting(tally.Holds)
}
